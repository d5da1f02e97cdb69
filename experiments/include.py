"""Packs three trained parts as the included model, less all that their bases on the hub have.

python -m experiments.include --generator=FOLDER --emobert=FOLDER --epitome=FOLDER
"""

import contextlib
import dataclasses
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from absl import flags

from red_jax import cli
from red_jax.checkpoints import parts, saved_model, store
from red_jax.corpora import seen
from red_jax.inference import prompted
from red_jax.models import lora
from red_jax.pipeline import card
from red_jax.system import storage

# At full strength the generator's adapters invent feelings and details. Part of the way back to the
# prompted base (Wortsman et al. 2022), it keeps their brevity and controls, and reads better.
STRENGTH = 0.35
PROMPT = {"system_prompt": prompted.SYSTEM_PROMPT, "context_length": 640, "response_length": 128}
_TERMS = {
    "emobert": "the labels of Welivita and Pu (2020) for EmpatheticDialogues (Rashkin et al. "
    "2019). It is for non-commercial use (CC BY-NC 4.0).",
    "epitome": "the Reddit pairs that the annotators of Sharma et al. (2020) labelled, and on "
    "model-written, model-labelled ones. It is for non-commercial research.",
    "generator": "model-written, model-labelled dialogues. Its base is under Apache 2.0.",
}


def pack(
    models: Mapping[str, saved_model.SavedModel],
    target: pathlib.Path,
    strength: float = 1.0,
    **data: Any,
) -> None:
    """`strength` scales the generator's adapters, and `data` replaces keys of its prompt."""
    origins = {
        kind: model.provenance["parts"][kind] | {"licence": _TERMS[kind]}
        for kind, model in models.items()
    }
    if earlier := origins["generator"].get("start_origin"):
        origins["generator"]["start_origin"] = earlier | {"licence": _TERMS["generator"]}
    origins["generator"]["licence"] += f" Its adapters were then scaled by {strength}."
    generator = models["generator"]
    lent = {"trained": saved_model.INCLUDED}
    config = generator.config | {k: generator.config[k] | lent for k in ("emobert", "epitome")}
    config["data"] = config["data"] | data
    with storage.atomic_replace(target) as new:
        for kind, model in models.items():
            changes = (strength, data) if kind == "generator" else (1.0, {})
            _pack_part(model.part(kind), _base(origins[kind]), new / kind, *changes)
        if (prompts := seen.read(generator.folder)) is not None:
            seen.write(new, prompts)
        facts = generator.provenance | {"parts": origins}
        saved = saved_model.SavedModel(new, config, tuple(models), facts)
        saved.write_manifest()
        storage.write_text(new / saved_model.CARD, card.write(saved))


def _base(origin: Mapping[str, Any]) -> str:
    if "start_origin" in origin:
        return _base(origin["start_origin"])
    return f"{origin['start'].partition('@')[0]}@{origin['start_commit']}"


def _pack_part(
    source: pathlib.Path, base: str, target: pathlib.Path, strength: float, data: Mapping[str, Any]
) -> None:
    part, step = parts.read(source), parts.best_step(source)
    module = part.module()
    shapes = {name: x for name, x in module.param_shapes().items() if name not in module.frozen}
    trained = parts.read_arrays(step.resolve(), shapes, partial=True)
    for adapter in trained[lora.NAME].values() if part.is_decoder else ():
        adapter["up"] = strength * adapter["up"]
    halved = jax.tree.map(lambda x: x.astype(np.float16), trained)
    spec = part.spec.replace(base=base, features=part.spec.features.replace(**data))
    dataclasses.replace(part, spec=spec).save(target, dict)
    with contextlib.closing(store.BackgroundWriter()) as writer:
        weights = store.CheckpointStore(target / parts.WEIGHTS, writer)
        weights.save(int(step.name), halved, parts.read_report(source))
        writer.wait()


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    models = {kind: saved_model.find(str(flags.FLAGS[kind].value)) for kind in _TERMS}
    pack(models, saved_model.INCLUDED_FOLDER, STRENGTH, **PROMPT)


if __name__ == "__main__":
    for name in _TERMS:
        flags.DEFINE_string(name, None, f"The saved model with the {name}.", required=True)
    cli.run(main)
