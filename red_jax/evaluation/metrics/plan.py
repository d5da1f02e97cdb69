"""Resolves the systems and the test sample, so that mistakes are found before the slow work."""

import collections
import contextlib
import dataclasses
import pathlib
from collections.abc import Mapping, Sequence

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.config import settings
from red_jax.corpora import sources
from red_jax.evaluation.metrics import endpoints as endpoints_lib
from red_jax.evaluation.metrics import sample
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies

CONSTANT, REFERENCES = CONTROLS = "control: constant", "control: references"
DEFAULT_SIZE = 2000
_RESPONSE_TASKS = ("predictor", "generator")


@dataclasses.dataclass(frozen=True)
class Plan:
    models: Mapping[str, saved_model.SavedModel]
    endpoints: Mapping[str, endpoints_lib.Endpoint]
    files: Sequence[pathlib.Path]  # Of replies.
    sampler: sample.Sampler
    chosen: settings.Source | None  # The user's source, which replaces each model's own.
    source: settings.Source | None  # Of the prompts. `None` if files have the only ones, or none.
    outside: replies.Replies  # The prompts, and the replies that were given in files.
    paired: int  # The prompts that every file answers, before any are sampled.

    def labeller_test(
        self, model: saved_model.SavedModel, kind: str
    ) -> tuple[settings.Source, sample.Sampler]:
        """Returns what to test a labeller on. Inside a larger model, it keeps its own source."""
        if kind == model.config["task"]:
            return self.chosen or _labeller_data(model, kind), self.sampler
        held_out = "validation" if self.sampler.split == "validation" else "test"
        return _labeller_data(model, kind), dataclasses.replace(self.sampler, split=held_out)

    def trained_on(self, model: saved_model.SavedModel) -> int | None:
        """Counts the prompts in the model's training split. `None` if that cannot be read."""
        data = settings.from_config(model.config).data
        with contextlib.suppress(errors.UserError):
            known = {one.key for one in sample.Sampler("train", 0).draw(data)}
            return sum(
                any(
                    Prompt.of("", [turn.text for turn in one.context], text).key in known
                    for text in one.references
                )
                for one in self.outside.prompts
            )
        return None


def make(
    folders: Sequence[str],
    files: Sequence[str],
    chosen: settings.Source | None,
    split: str,
    size: int | None,
    endpoint_files: Sequence[str] = (),
    file_columns: Mapping[str, str] | None = None,
) -> Plan:
    """With files of replies, the prompts are those that they all answer, or `size` of them."""
    models = dict(zip(_names(folders), map(saved_model.find, folders), strict=True))
    paths, served = ([pathlib.Path(f).expanduser() for f in own] for own in (files, endpoint_files))
    endpoints = {path.stem: endpoints_lib.read(path) for path in served}
    answers = replies.read_answers(*paths, columns=file_columns)
    names = collections.Counter([*models, *(path.stem for path in served), *answers, *CONTROLS])
    if clash := [name for name, count in names.items() if count > 1]:
        raise errors.UserError(
            f"Two systems are named {clash[0]!r}. Rename its file, or the system within the file."
        )
    responders = {name: m for name, m in models.items() if m.config["task"] in _RESPONSE_TASKS}
    outside = replies.pair(answers) if answers else replies.Replies([], {})
    sampler = sample.Sampler(
        split, (len(outside.prompts) or DEFAULT_SIZE) if size is None else size
    )
    source, paired = None, len(outside.prompts)
    if answers:
        source, outside = _from_files(answers, outside, chosen, responders, sampler)
    elif responders or (chosen and (endpoints or not models)):
        source = chosen or _common_source(responders)
        outside = replies.Replies(sampler.draw(source), {})
    elif endpoints:
        raise errors.UserError("--endpoint needs prompts. Give --source, --model or --replies.")
    outside.warn_of_unpaired()
    return Plan(models, endpoints, paths, sampler, chosen, source, outside, paired)


def _from_files(
    answers: replies.Answers,
    paired: replies.Replies,
    chosen: settings.Source | None,
    responders: Mapping[str, saved_model.SavedModel],
    sampler: sample.Sampler,
) -> tuple[settings.Source | None, replies.Replies]:
    """Takes the prompts' ids, order and labels from a source, where one has them."""
    if chosen:
        return chosen, sampler.draw_answered(chosen, answers)
    if responders:
        with contextlib.suppress(errors.UserError):
            own = _common_source(responders)
            found = sampler.draw_answered(own, answers)
            if found.unpaired == paired.unpaired:  # The split has every one of the prompts.
                return own, found
    return None, sampler.draw_from(paired)


def _labeller_data(model: saved_model.SavedModel, kind: str) -> settings.Source:
    """Returns what one of a model's labellers was trained on."""
    run = settings.from_config(model.config)
    if not isinstance(run, settings.PredictorRun):
        return run.data
    if not (trained := getattr(run, kind).trained):
        return run.labeller_data(kind)
    with contextlib.suppress(errors.UserError):
        if (origin := saved_model.find(trained)).config != model.config:
            return _labeller_data(origin, kind)
    raise errors.UserError(f"The {kind} came from {trained}, whose config is no longer there.")


def _names(folders: Sequence[str]) -> list[str]:
    """Names each model after its run, or where two would share a name, after its whole path."""
    paths = [pathlib.Path(folder).expanduser().resolve() for folder in folders]
    if twice := [path for path, count in collections.Counter(paths).items() if count > 1]:
        raise errors.UserError(f"--model names {twice[0]} twice. Name each model once.")
    within_run = saved_model.BEST, saved_model.FINAL
    short = [path.parent.name if path.name in within_run else path.name for path in paths]
    return [n if n and short.count(n) == 1 else f for n, f in zip(short, folders, strict=True)]


def _common_source(models: Mapping[str, saved_model.SavedModel]) -> settings.Source:
    found = {}
    for name, model in models.items():
        data = settings.from_config(model.config).data
        try:
            found[sources.fingerprint(data.source, data.columns.model_dump())] = name, data
        except errors.UserError:
            raise errors.UserError(
                f"{name} was trained on {data.source}, which is not there now. "
                "Name it, or another source, with --source."
            ) from None
    if len(found) > 1:
        listed = ", ".join(f"{name} on {data.source}" for name, data in found.values())
        raise errors.UserError(
            f"The models were trained on different sources ({listed}), so they would be given "
            "different prompts. Choose one for them all with --source."
        )
    return data
