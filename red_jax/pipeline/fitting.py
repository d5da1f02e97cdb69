"""Carries out a plan: tokenises its dialogues once, and trains on them."""

import collections
import contextlib
import dataclasses
import logging
import pathlib
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from red_jax import errors, memory, records
from red_jax.checkpoints import embeddings, encoder_weights, parts
from red_jax.config import recipes, settings
from red_jax.features import chat_format, examples
from red_jax.features.featuriser import Featuriser
from red_jax.models.inputs import Params
from red_jax.pipeline import cache, calibration, migration, preference
from red_jax.pipeline.labelling import Dialogues
from red_jax.pipeline.plans import Plan
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import hosts
from red_jax.runtime.hardware import Hardware
from red_jax.system import folders, storage, streams
from red_jax.training import loop
from red_jax.training.job import Job

_LOG = logging.getLogger(__name__)
_CHUNK = 1024
_SCHEDULE = "schedule.json"
_SPLITS: tuple[records.Split, ...] = ("train", "validation")


def examples_of(
    plan: Plan,
    featuriser: Featuriser,
    dialogues: Sequence[records.Dialogue],
    counts: collections.Counter[str],
) -> Iterator[examples.Example]:
    """Yields what the network learns from."""
    own = {"emobert": featuriser.labelled_turns, "epitome": featuriser.rated_pairs}
    return own.get(
        plan.part.spec.kind, featuriser.pairs if plan.corpus.pairs else featuriser.responses
    )(dialogues, counts)


def tokenise(plan: Plan, dialogues: Dialogues) -> list[examples.Examples]:
    """Returns the training and validation examples, mapped from the cache."""
    part, kind = plan.part, plan.part.spec.kind
    featuriser = part.featuriser(dialogues.rank)
    controls = {}
    if isinstance(featuriser, chat_format.ChatFeaturiser):  # Its controls are among the tokens.
        controls = {"controls": featuriser.controls_text("intent", "level")}

    def build(folder: pathlib.Path) -> None:
        counts: collections.Counter[str] = collections.Counter()
        with contextlib.ExitStack() as stack:
            write = {s: stack.enter_context(examples.writer(folder / s)) for s in _SPLITS}
            for chunk in streams.chunks(dialogues.read(), _CHUNK):
                for split in _SPLITS:
                    own = [dialogue for dialogue in chunk if dialogue.split == split]
                    write[split]([*examples_of(plan, featuriser, own, counts)])
        storage.write_json(folder / "counts.json", counts)

    inputs = {
        "dialogues": dialogues.fingerprint,
        "tokenizer": part.tokenizer.fingerprint,
        "features": part.spec.features.model_dump(),
        "examples": kind if kind in settings.PUBLIC_SETS else "replies",
        **controls,
    }
    folder = cache.stage("examples", inputs, build, quiet=True)
    splits = [examples.read(folder / split) for split in _SPLITS]
    sizes = {f"{split} examples": own.size for split, own in zip(_SPLITS, splits, strict=True)}
    _LOG.info(
        "%s: %s",
        part.spec.kind,
        streams.describe(sizes | storage.read_json(folder / "counts.json")),
    )
    return splits


def fit(
    plan: Plan,
    dialogues: Dialogues,
    hardware: Hardware,
    mesh: settings.Mesh,
    folder: folders.Folder,
    part_folder: pathlib.Path,
    record: Callable[[recipes.Schedule], None],
    *,
    profile: bool = False,
) -> None:
    """Trains or resumes in `folder`, and keeps the best part so far in `part_folder`.

    Every host calls `record` with the schedule, before training starts.
    """
    if memory.is_large(plan.part.module()):
        hardware_lib.return_freed_memory()
    starting_params = plan.start.read_params if plan.start else dict
    hosts.from_leader(lambda: plan.part.save(part_folder, starting_params))
    plan = dataclasses.replace(plan, part=migration.as_begun(plan.part, folder, part_folder))
    kind, task = plan.part.spec.kind, plan.task(hardware)
    training, validation = tokenise(plan, dialogues)
    if training.size == 0:
        raise errors.UserError(
            "Every response is over config.data.response_length. Raise it, or set "
            "config.data.long_responses=cut, in a new --workdir."
        )
    if not task.has_loss(training.entries).any():
        raise errors.UserError(
            "No training response has a rationale, so with config.loss.floor=0 there is nothing "
            "to learn. Set config.loss.floor=1, or config.data.relabel=True, in a new --workdir."
        )
    if not task.has_loss(validation.entries).any():
        _LOG.warning(
            "%s: no validation example has a loss, so it is validated on the training examples.",
            kind,
        )
        validation = training

    def initial_params() -> Params:
        fresh = task.module.initial_params(plan.train.seed)
        if plan.part.is_decoder:
            params = fresh | starting_params()
            if task.module.frozen_base:
                return params
            return jax.tree.map(lambda x: x.astype(np.float32), params)
        if plan.embeddings:
            embeddings.warm_start(plan.embeddings, plan.part, fresh)
        if plan.start is None:
            return task.adapt(fresh, training)
        return encoder_weights.overlay(fresh, plan.start.read_params(), plan.start.name)

    schedule = recipes.complete(plan.train, plan.recipe, training.size)
    record(schedule)
    size = memory.parameter_count(task.module)
    _LOG.info(
        "%s: %.1fM parameters, up to %d updates of %d examples, peak learning rate %g.",
        *(kind, size / 1e6, schedule.max_steps, schedule.batch_size, schedule.learning_rate),
    )
    lengths = (
        own.entries["context_length"] + own.entries["response_length"]
        for own in (training, validation)
    )
    schedule, own, _ = plan.fit(schedule, hardware, mesh, int(max(map(np.max, lengths))))
    places = folder.path, part_folder / parts.WEIGHTS
    job = Job(kind, plan.task(own), initial_params, training, validation, schedule, own, *places)
    if plan.corpus.pairs:
        gaps = preference.references(plan, dialogues, (training, validation), initial_params, own)
        first, second = (dataclasses.replace(job.task, reference_N=gap_N) for gap_N in gaps)  # type: ignore[type-var]
        job = dataclasses.replace(job, task=first, validation_task=second)
    loop.train(dataclasses.replace(job, profile=profile, shared=folder))
    if plan.calibrate:
        hosts.from_leader(lambda: calibration.calibrate(part_folder, dialogues, hardware.local()))


def fit_once(
    plan: Plan, dialogues: Dialogues, hardware: Hardware, mesh: settings.Mesh
) -> tuple[pathlib.Path, recipes.Schedule]:
    """Returns the trained part's folder, which runs with the same plan share, and its schedule."""

    def build(folder: folders.Folder) -> None:
        def record(schedule: recipes.Schedule) -> None:
            path = folder.path / _SCHEDULE
            hosts.from_leader(lambda: storage.write_json(path, schedule.model_dump()))

        fit(plan, dialogues, hardware, mesh, folder, folder.path / "part", record)

    inputs = plan.identity() | {
        "dialogues": dialogues.fingerprint,
        "dtype": np.dtype(hardware.dtype).name,
    }
    stage = cache.joint_stage(plan.part.spec.kind, inputs, build)
    stored = hosts.from_leader(lambda: storage.read_json(stage / _SCHEDULE))
    # The run that trained it may have differed in these.
    own = plan.train.model_dump(include=set(settings.NEUTRAL_KEYS), exclude_none=True)
    return stage / "part", recipes.Schedule.model_validate(stored | {"microbatch_rows": None} | own)
