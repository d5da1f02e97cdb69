"""Runs every stage that a config needs and that is not already done."""

import dataclasses
import functools
import logging
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from red_jax import defaults, errors
from red_jax.checkpoints import parts, saved_model
from red_jax.config import recipes, settings
from red_jax.corpora import seen, starter
from red_jax.features import chat_tokenizer
from red_jax.pipeline import (
    cache,
    card,
    fitting,
    labelling,
    lengths,
    migration,
    origins,
    plans,
    preference,
    preview,
    resolved,
    workdir,
)
from red_jax.pipeline import corpus as corpus_lib
from red_jax.pipeline.origins import Trained
from red_jax.pipeline.plans import Plan
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import hosts
from red_jax.system import storage
from red_jax.system.folders import Folder
from red_jax.training import validation

_LOG = logging.getLogger(__name__)
_DEMONSTRATION = (
    "The starter corpus is invented, model-written and model-labelled, so this model is only "
    "a demonstration. For real data, add --config.data.source=%s (or a file or folder of your "
    "own) and a new --workdir."
)


@dataclasses.dataclass
class _Record:
    """The run's config, which gains each network's values as they are chosen."""

    folder: Folder
    given: settings.AnyRun
    config: settings.AnyRun
    parts: tuple[str, ...]
    provenance: dict[str, Any]

    @property
    def best(self) -> saved_model.SavedModel:
        folder = self.folder.path / saved_model.BEST
        return saved_model.SavedModel(folder, self.config.model_dump(), self.parts, self.provenance)

    def add(self, plan: Plan, schedule: recipes.Schedule) -> None:
        kind, dropout = plan.part.spec.kind, plan.part.spec.architecture.dropout
        values = resolved.of_stage(self.config, kind, schedule, dropout)
        self.config = resolved.update(self.config, values)
        hosts.from_leader(lambda: workdir.store_values(self.folder, self.config))
        if kind == self.config.task:  # The other parts are in place by now.
            hosts.from_leader(lambda: self.best.write_manifest(self.given.model_dump()))


def run(config: settings.AnyRun, folder: Folder, *, profile: bool = False) -> str:
    """Trains or resumes in a work folder, and returns where the saved model is."""
    with cache.resuming(hosts.from_leader(lambda: workdir.read(folder).get("code"))):
        return _run(config, folder, profile)


def dry_run(config: settings.AnyRun, folder: Folder) -> str:
    """Describes what `run` would do. The work folder is left as it is."""
    with cache.resuming(hosts.from_leader(lambda: workdir.read(folder).get("code"))):
        hosts.from_leader(lambda: workdir.check(folder, config))
        _, planned, hardware = _prepare(config, folder)
        return preview.describe(planned, hardware, config.mesh)


def _prepare(
    given: settings.AnyRun, folder: Folder
) -> tuple[settings.AnyRun, dict[str, Plan | Trained], hardware_lib.Hardware]:
    """Returns the config with the values that are chosen before training, and its plans."""
    stored = hosts.from_leader(lambda: workdir.with_stored_values(folder, given).model_dump())
    hardware = hardware_lib.detect(stored["precision"], jax.devices(), given.mesh)
    # Every host must make the same choices.
    hardware = dataclasses.replace(hardware, memory=min(hosts.all_gather(hardware.memory)))
    config = settings.from_config(stored | {"precision": np.dtype(hardware.dtype).name})
    _LOG.info(
        "Training the %s at size %s, on %d %s device(s) of %d host(s), in %s.",
        *(config.task, config.size, hardware.devices, jax.default_backend(), hosts.count()),
        config.precision,
    )
    inputs = hosts.from_leader(lambda: workdir.read(folder).get("inputs", {}))
    begun_on = [part["corpus"] for part in inputs.values() if "corpus" in part]
    if pairs := preference.is_wanted(config):
        config = preference.inherit(config)
    config = _with_included_labellers(config, given, inputs)
    prepare = functools.cache(lambda data: migration.prepare_corpus(data, begun_on, pairs))
    config = lengths.complete(config, prepare(settings.Source(**config.data.reading())))
    return config, _plan(config, prepare), hardware


def _with_included_labellers(
    config: settings.AnyRun, given: settings.AnyRun, inputs: dict[str, Any]
) -> settings.AnyRun:
    """Real data gets them, unless the config sets a labeller's keys or the run began its own."""
    is_real = config.size != "tiny" and config.data.source not in starter.NAMES
    if not (is_real and isinstance(config, settings.PredictorRun)):
        return config
    usual = settings.from_config(defaults.generator(config.size).to_dict())
    lent = {
        f"{kind}.trained": saved_model.INCLUDED
        for kind in settings.PUBLIC_SETS
        if getattr(given, kind) == getattr(usual, kind) and not getattr(config, kind).trained
        if "corpus" not in inputs.get(kind, {})
    }
    return resolved.update(config, lent)


def _run(given: settings.AnyRun, folder: Folder, profile: bool) -> str:
    hosts.from_leader(lambda: workdir.check(folder, given))
    workdir.check_hosts(folder, given)
    config, planned, hardware = _prepare(given, folder)
    to_train = [plan for plan in planned.values() if isinstance(plan, Plan)]
    for plan in to_train:
        plan.fit(recipes.complete(plan.train, plan.recipe, 1), hardware, config.mesh)
    for plan in to_train:
        plan.verify()
    with workdir.hold(folder, given, {kind: plan.inputs() for kind, plan in planned.items()}):
        if config.data.source in starter.NAMES:
            _LOG.info(_DEMONSTRATION, settings.PUBLIC_SETS.get(config.task, "empathetic_dialogues"))
        best = folder.path / saved_model.BEST
        provenance = hosts.from_leader(lambda: origins.record(planned, config.task, best))
        record = _Record(folder, given, config, tuple(planned), provenance)
        own = planned[config.task]
        assert isinstance(own, Plan)
        hosts.from_leader(lambda: _note_prompts(planned, own, best))
        dialogues = _earlier_stages(record, planned, own.corpus, hardware)
        if own.corpus.pairs:
            dialogues = preference.with_intents(dialogues, best, own, hardware.local())
        part_folder, add = record.best.folder / config.task, functools.partial(record.add, own)
        fitting.fit(
            own, dialogues, hardware, config.mesh, folder, part_folder, add, profile=profile
        )
        hosts.from_leader(lambda: _export(record))
    return str(folder.place / saved_model.FINAL)


def _plan(
    config: settings.AnyRun, prepare: Callable[[settings.Source], corpus_lib.Corpus]
) -> dict[str, Plan | Trained]:
    """Reads every corpus and finds every checkpoint. The config's own task comes last."""
    corpus = prepare(settings.Source(**config.data.reading()))
    if not isinstance(config, settings.PredictorRun):
        return {config.task: plans.labeller(config, config.size, corpus)}

    later: dict[str, Plan | Trained] = {}
    if isinstance(config, settings.GeneratorRun):
        generator = (preference.plan if corpus.pairs else plans.generator)(config, corpus)
        switches = generator.part.spec.architecture
        takes_controls = switches.label_embedding or switches.takes_level
        if takes_controls and not config.predictor.enabled:
            if not isinstance(generator.part.tokenizer, chat_tokenizer.ChatTokenizer):
                raise errors.UserError(
                    "config.predictor.enabled=False needs a pretrained decoder with its chat "
                    "template, since no other generator can choose its own controls."
                )
        elif takes_controls and config.predictor.trained:
            lender = saved_model.find(config.predictor.trained)
            later["predictor"] = lent = Trained(lender, "predictor")
            plans.check_predictor(lent.folder, generator)
        elif takes_controls:
            later["predictor"] = plans.predictor(config, corpus)
        later["generator"] = generator
    else:
        later["predictor"] = plans.predictor(config, corpus)

    def labeller(kind: str) -> Plan | Trained:
        if (stage := getattr(config, kind)).trained:
            return Trained(saved_model.find(stage.trained), kind)
        return plans.labeller(stage, config.size, prepare(config.labeller_data(kind)))

    return {kind: labeller(kind) for kind in settings.PUBLIC_SETS} | later


def _earlier_stages(
    record: _Record,
    planned: dict[str, Plan | Trained],
    corpus: corpus_lib.Corpus,
    hardware: hardware_lib.Hardware,
) -> labelling.Dialogues:
    """Puts every part but the config's own in the best model; returns what that learns from."""
    config, folder = record.config, record.folder
    if not isinstance(config, settings.PredictorRun):
        return _as_given(corpus)

    model_folder = folder.path / saved_model.BEST

    def obtain(kind: str, dialogues: labelling.Dialogues | None = None) -> None:
        plan, target = planned[kind], model_folder / kind
        if not hosts.from_leader(lambda: parts.is_complete(target)):  # From before an interruption.
            if isinstance(plan, Trained):
                source = plan.folder
            else:
                own = dialogues or _as_given(plan.corpus)
                source, schedule = fitting.fit_once(plan, own, hardware, config.mesh)
                record.add(plan, schedule)
            hosts.from_leader(lambda: parts.copy(source, target))
            hosts.from_leader(folder.push)
        folder.pull(f"{saved_model.BEST}/{kind}")

    for kind in settings.PUBLIC_SETS:
        obtain(kind)
    models = labelling.Labellers(model_folder, hardware.local())
    dialogues = labelling.label(corpus, models, again=config.data.relabel)
    if "predictor" in planned and config.task != "predictor":
        obtain("predictor", dialogues)
    return dialogues


def _note_prompts(planned: dict[str, Plan | Trained], own: Plan, model: pathlib.Path) -> None:
    """Records the training prompts, with those of any of our models that this one builds on."""
    stored = seen.read(own.corpus.folder)
    if stored is None or own.part.spec.kind in settings.PUBLIC_SETS:
        return
    earlier: list[saved_model.SavedModel] = []
    for plan in (planned[kind] for kind in planned.keys() - settings.PUBLIC_SETS):
        if isinstance(plan, Trained):
            earlier.append(plan.lender)
        elif plan.start and plan.start.is_saved_model:
            earlier.append(saved_model.find(plan.start.name))
    seen.write(model, set(stored.tolist()).union(*(m.training_prompts() or () for m in earlier)))


def _as_given(corpus: corpus_lib.Corpus) -> labelling.Dialogues:
    return labelling.Dialogues(corpus.fingerprint, corpus.dialogues)


def _export(record: _Record) -> None:
    """Copies the best model, with its card. An older one stays until the new one is complete."""
    best, folder = record.best, record.folder
    with storage.atomic_replace(folder.path / saved_model.FINAL) as new:
        for kind in best.parts:
            parts.copy(best.part(kind), new / kind)
            report = parts.read_report(new / kind)
            figures = validation.describe(report["validation"])
            _LOG.info("%s: kept step %d, validation %s", kind, report["step"], figures)
        if (prompts := seen.read(best.folder)) is not None:
            seen.write(new, prompts)
        saved = dataclasses.replace(best, folder=new)
        saved.write_manifest(record.given.model_dump())
        storage.write_text(new / saved_model.CARD, card.write(saved))
    folder.push()
