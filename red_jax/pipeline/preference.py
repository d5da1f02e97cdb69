"""What preference training takes from the saved model that it starts from."""

import dataclasses
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from red_jax import defaults, errors
from red_jax.checkpoints import parts, pretrained, saved_model
from red_jax.config import recipes, settings, user_functions
from red_jax.features import packing
from red_jax.features.examples import Examples
from red_jax.inference import contexts
from red_jax.inference.network import Network
from red_jax.models.architecture import DecoderConfig
from red_jax.models.inputs import Params
from red_jax.pipeline import cache, resolved
from red_jax.pipeline.corpus import Corpus
from red_jax.pipeline.labelling import Dialogues
from red_jax.pipeline.plans import Plan
from red_jax.records import Dialogue
from red_jax.runtime.hardware import Hardware
from red_jax.system import progress, streams
from red_jax.tasks.preference import PreferenceTask
from red_jax.training import validation

_CHUNK = 256
_OWN_KEYS = ("model.init_from", "model.dropout", "data.source", "data.columns.", "data.split_by")


def is_wanted(config: settings.AnyRun) -> bool:
    return isinstance(config, settings.GeneratorRun) and config.loss.dpo_beta > 0


def inherit(config: settings.AnyRun) -> settings.AnyRun:
    """Takes the saved model's prompts, its other parts and, unless it is set, its decoding."""
    assert isinstance(config, settings.GeneratorRun)
    if not (name := config.model.init_from):
        raise errors.UserError(
            "Preference training goes on from a saved generator. Name it with "
            "--config.model.init_from."
        )
    saved = saved_model.find(name)
    saved.part("generator")
    ours, theirs = resolved.flat(config), resolved.flat(settings.from_config(saved.config))
    usual = resolved.flat(settings.from_config(defaults.generator(config.size).to_dict()))
    taken = {f"{kind}.trained": name for kind in saved.parts if kind != "generator"}
    taken["predictor.enabled"] = theirs["predictor.enabled"]
    for key in ours:
        if not key.startswith(("model.", "data.", "decoding.")) or key.startswith(_OWN_KEYS):
            continue
        if ours[key] == usual[key]:
            taken[key] = theirs[key]
        elif ours[key] != theirs[key] and not key.startswith(("decoding.", "data.relabel")):
            raise errors.UserError(
                f"config.{key} cannot change in preference training. {name} has {theirs[key]!r}."
            )
    return resolved.update(config, taken)


def plan(config: settings.GeneratorRun, corpus: Corpus) -> Plan:
    name, rank = config.model.init_from, config.model.lora_rank
    start = pretrained.find(name, "generator", rank)
    spec = parts.read(saved_model.find(name).part("generator")).spec
    if not corpus.counts["train dialogues"]:
        raise errors.UserError(f"The training split of {corpus.source} has no pair. Add some.")
    sizes = start.architecture.replace(dropout=config.model.dropout or 0.0)
    is_decoder = isinstance(sizes, DecoderConfig)
    sizes = sizes.replace(lora_rank=rank) if is_decoder else sizes.replace(attention_dropout=0.0)
    part = parts.Part(spec.replace(architecture=sizes), start.tokenizer)
    recipe, functions = recipes.for_preferences(sizes.width, rank), user_functions.load(config.loss)
    made = Plan(part, start, corpus, config.train, recipe, config.loss, functions=functions)
    made.check_functions()
    return made


def with_intents(dialogues: Dialogues, model: pathlib.Path, own: Plan, here: Hardware) -> Dialogues:
    """No labeller knows a corpus's own intents, so the model's predictor fills them in."""
    if not (own.part.spec.features.own_intents and parts.is_complete(model / "predictor")):
        return dialogues

    def read() -> Iterator[Dialogue]:
        kinds = "emobert", "epitome", "predictor"
        reader = contexts.ContextReader({kind: Network.load(model / kind, here) for kind in kinds})
        for chunk in streams.chunks(dialogues.read(), _CHUNK):
            yield from reader.with_intents(chunk)

    fingerprint = f"{dialogues.fingerprint} {parts.fingerprint(model / 'predictor')}"
    return dataclasses.replace(dialogues, fingerprint=fingerprint, read=read)


def references(
    own: Plan,
    dialogues: Dialogues,
    splits: Sequence[Examples],
    starting_params: Callable[[], Params],
    hardware: Hardware,
) -> list[np.ndarray]:
    """Returns how much likelier the starting model finds each chosen reply than its rival."""

    def build(folder: pathlib.Path) -> None:
        network = Network.place(own.part, starting_params(), hardware.local())
        task = cast(PreferenceTask, own.task(here := network.hardware))
        task = task.with_module(gaps=True) if own.part.is_decoder else task
        gaps = here.data_parallel(task.gaps)
        layout = validation.layout_of(task, np.concatenate([x.entries for x in splits]), here)
        with progress.meter("reference", sum(one.size for one in splits), "pairs") as shown:
            for number, examples in enumerate(splits):
                gap_N = np.zeros(examples.size)
                for batch in packing.microbatches(examples, np.arange(examples.size), layout):
                    gap_BE, filled_BE = np.asarray(gaps(network.params, batch)), batch.slots.filled
                    gap_N[batch.slots.example[filled_BE]] = gap_BE[filled_BE]
                    shown.update(int(filled_BE.sum()))
                np.save(folder / f"{number}.npy", gap_N)

    inputs = own.inputs() | {"dialogues": dialogues.fingerprint, "dtype": str(hardware.dtype)}
    folder = cache.stage("reference", inputs, build)
    return [np.load(folder / f"{number}.npy") for number in range(len(splits))]
