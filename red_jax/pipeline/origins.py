"""What each part of a model was trained on. It goes with a part that another run takes."""

import dataclasses
import pathlib
from collections.abc import Mapping
from typing import Any

from red_jax import records
from red_jax.checkpoints import hub, parts, saved_model
from red_jax.config import user_functions
from red_jax.corpora import sources
from red_jax.pipeline import migration
from red_jax.pipeline.plans import Plan
from red_jax.system import provenance, storage

Origin = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trained:
    """A labeller or a predictor that the config names instead of having it trained."""

    lender: saved_model.SavedModel
    kind: str

    @property
    def folder(self) -> pathlib.Path:
        return self.lender.part(self.kind)

    def inputs(self) -> dict[str, str | None]:
        return {"weights": parts.fingerprint(self.folder)}


def record(planned: Mapping[str, Plan | Trained], task: str, best: pathlib.Path) -> dict[str, Any]:
    """Returns a run's `provenance`. The manifest in `best` tells of the run's earlier starts."""
    each = {kind: _of_plan(plan) for kind, plan in planned.items()}
    facts = provenance.record(each[task]["seed"], each[task]["corpus"]) | {"parts": each}
    if not (best / saved_model.MANIFEST).exists():
        return facts
    now = provenance.environment()
    before = storage.read_json(best / saved_model.MANIFEST).get("provenance")
    if before is None:
        return facts | {"earlier_starts_unrecorded": True}
    later = before.get("later_starts", [])
    if now not in ({key: before.get(key) for key in now}, *later):
        return before | {"later_starts": [*later, now]}
    return before


def _of_plan(plan: Plan | Trained) -> Origin:
    if isinstance(plan, Trained):
        return _of_saved(plan.lender, plan.kind) | {"borrowed": True}
    corpus, start = plan.corpus, plan.start
    sizes = {str(split): corpus.counts[f"{split} dialogues"] for split in records.SPLITS}
    origin: Origin = {
        "start": start.name if start else None,
        "seed": plan.train.seed,
        "corpus": provenance.describe_corpus(corpus.source, corpus.fingerprint, sizes),
        "licence": sources.licence(corpus.source),
    }
    if plan.embeddings:
        origin["embeddings"] = plan.embeddings.name
    if plan.functions:
        origin["code"] = user_functions.fingerprints(plan.functions)
    if start and (commit := hub.commit(start.name)):
        origin["start_commit"] = commit
    if start and start.is_saved_model:
        earlier, kind = saved_model.find(start.name), plan.part.spec.kind
        origin["start_origin"] = _of_saved(earlier, kind if kind in earlier.parts else "generator")
        if getattr(start.architecture, "lora_rank", 0):
            origin["continues_adapters"] = True
    return origin


def _of_saved(saved: saved_model.SavedModel, kind: str) -> Origin:
    return saved.origin(kind) or migration.origin(saved, kind)
