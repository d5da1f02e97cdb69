"""Resumes the work folders, and traces the models, that earlier releases left.

`checkpoints/format_2.py` opens their decoders.
"""

import contextlib
import dataclasses
import logging
import pathlib
from collections.abc import Collection, Mapping
from typing import Any

from red_jax import defaults, errors
from red_jax.checkpoints import format_2, parts, saved_model
from red_jax.config import settings
from red_jax.corpora import sources
from red_jax.pipeline import cache, corpus, resolved
from red_jax.runtime import hosts
from red_jax.system.folders import Folder

_LOG = logging.getLogger(__name__)
# Before stages were keyed by their code, this stood in its place.
UNDIGESTED = "0.1.0"
_SINCE_FORMAT_2 = (
    "data.split_by",
    "emobert.data.split_by",
    "epitome.data.split_by",
    "data.context_length",
    "data.response_length",
    "decoding.max_length",
    "decoding.encoder",
    *(f"{stage}train.remat" for stage in ("", "emobert.", "epitome.", "predictor.")),
)
_SINCE_FORMAT_1 = (
    *_SINCE_FORMAT_2,
    "data.keep_both_ends",
    "model.width",
    "model.hidden",
    "model.embeddings_from",
    "tokenizer.name",
    "tokenizer.size",
    "decoding.rerank",
)


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of a run.json with the keys that were added after it was written."""
    code = record.get("code") or dict.fromkeys(cache.digests(), UNDIGESTED)
    return {"given": record["config"], "began_with": record["format"], **record, "code": code}


def with_stored_defaults(
    record: Mapping[str, Any], config: settings.AnyRun, flagged: Collection[str]
) -> settings.AnyRun:
    """Takes the recorded run's value for each changed default that no flag or file has set."""
    if not record:
        return config
    usual = getattr(defaults, config.task)(config.size).to_dict()
    before, default = (resolved.flat(settings.from_config(x)) for x in (record["given"], usual))
    # Training on a model.json takes its splits, so a run of any format may have the earlier ones.
    began = record["began_with"]
    changed = {1: _SINCE_FORMAT_1, 2: _SINCE_FORMAT_2}.get(began, _SINCE_FORMAT_2[:3])
    now = resolved.flat(config)
    keys = now.keys() & before.keys() & set(changed) - set(flagged)
    config = resolved.update(config, {key: before[key] for key in keys if now[key] == default[key]})
    return settings.from_config(saved_model.upgraded_config(config.model_dump(), began))


def comparable_inputs(record: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recorded inputs. Format 2 fingerprinted a decoder's tokenizer in another way."""
    before = record["inputs"]
    if record["began_with"] < 3 and inputs.get("generator", {}).get("starting weights"):
        before["generator"]["tokenizer"] = inputs["generator"]["tokenizer"]
    return before


def prepare_corpus(
    data: settings.Source, begun_on: Collection[str], pairs: bool = False
) -> corpus.Corpus:
    """A run that began on an earlier reader's dialogues, by their fingerprints, keeps them."""

    def find_reader() -> tuple[int, str]:
        found = enumerate(sources.fingerprints(**data.reading()) if begun_on else ())
        return next(((age, one) for age, one in found if one in begun_on), (0, ""))

    age, fingerprint = hosts.from_leader(find_reader)
    if not age:
        return corpus.prepare(data, pairs)
    reader = sources.READER_VERSION - age
    key = {"source": fingerprint, **({"reader": reader} if reader > 1 else {})}
    outcome = "the cache no longer has its dialogues. They are reread, and may differ"
    if is_cached := cache.is_done("corpus", key):
        outcome = "it goes on with the dialogues that it read. A new --workdir rereads them"
    _LOG.warning("An earlier release read %s for this run, and %s.", data.source, outcome)
    prepared = corpus.prepare(data, pairs, key if is_cached else None)
    return dataclasses.replace(prepared, fingerprint=fingerprint)


def as_begun(part: parts.Part, work: Folder, folder: pathlib.Path) -> parts.Part:
    """A resumed run keeps the prompts and the start tokens that an earlier release gave it."""
    if hosts.from_leader((folder / format_2.MARKS).exists):
        hosts.from_leader(work.push)
        work.pull(folder.relative_to(work.path).as_posix())
        return dataclasses.replace(part, tokenizer=format_2.Tokenizer(folder))
    if part.is_decoder:
        return part
    stored = hosts.from_leader(lambda: parts.read(folder).spec.architecture.model_dump())
    return part.with_architecture(end_before_start=stored.get("end_before_start", False))


def origin(saved: saved_model.SavedModel, kind: str, seen: tuple[str, ...] = ()) -> dict[str, Any]:
    """Works out from its config what a part with no provenance was trained on. Empty if unknown."""
    run = settings.from_config(saved.config)
    stage: Any = run if kind == run.task else getattr(run, kind)
    if lender := getattr(stage, "trained", ""):
        with contextlib.suppress(errors.UserError):
            found = saved_model.find(lender)
            # Another model may be at that path by now.
            same = parts.fingerprint(found.part(kind)) == parts.fingerprint(saved.part(kind))
            if same and lender not in seen:
                return found.origin(kind) or origin(found, kind, (*seen, lender))
        return {}
    source = settings.source_of(run, kind).source
    return {
        "start": getattr(stage, "model", stage).init_from or None,
        "seed": stage.train.seed,
        "corpus": {"source": source},
        "licence": sources.licence(source),
    }
