"""Resolves the systems and the test sample, so that mistakes are found before the slow work."""

import collections
import contextlib
import dataclasses
import logging
import pathlib
from collections.abc import Mapping, Sequence

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.config import settings
from red_jax.corpora import seen, sources
from red_jax.evaluation.metrics import endpoints as endpoints_lib
from red_jax.evaluation.metrics import sample
from red_jax.evaluation.prompts import lacking_references
from red_jax.evaluation.reports import replies
from red_jax.system import folders as folders_lib

_LOG = logging.getLogger(__name__)
CONSTANT, REFERENCES = CONTROLS = "control: constant", "control: references"
CONSTANT_REPLY = "I'm so sorry to hear that. I understand how you feel. What happened?"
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
    unchecked: Sequence[str] = ()  # The models whose training prompts are not known.
    untuned: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Chat models' addresses.

    def controls(self) -> dict[str, list[str]]:
        prompts = self.outside.prompts
        people = {} if lacking_references(prompts) else {REFERENCES: [p.reference for p in prompts]}
        return {CONSTANT: [CONSTANT_REPLY] * len(prompts), **people}

    def labeller_test(
        self, model: saved_model.SavedModel, kind: str
    ) -> tuple[settings.Source, sample.Sampler]:
        """Returns what to test a labeller on. Inside a larger model, it keeps its own source."""
        if kind == model.config["task"]:
            return self.chosen or _labeller_data(model, kind), self.sampler
        held_out = "validation" if self.sampler.split == "validation" else "test"
        return _labeller_data(model, kind), dataclasses.replace(self.sampler, split=held_out)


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
    models, untuned = {}, {}
    folders = [one for address in folders for one in _trials(address)]
    for name, address in zip(_names(folders), folders, strict=True):
        try:
            models[name] = saved_model.find(address)
        except saved_model.NotSavedError:
            untuned[name] = address
    paths, served = ([pathlib.Path(f).expanduser() for f in own] for own in (files, endpoint_files))
    endpoints = {path.stem: endpoints_lib.read(path, endpoints_lib.Endpoint) for path in served}
    answers = replies.read_answers(*paths, columns=file_columns)
    names = collections.Counter([*models, *untuned, *(p.stem for p in served), *answers, *CONTROLS])
    if clash := [name for name, count in names.items() if count > 1]:
        raise errors.UserError(
            f"Two systems are named {clash[0]!r}. Rename its file, or the system within the file."
        )
    responders = {name: m for name, m in models.items() if m.config["task"] in _RESPONSE_TASKS}
    outside = replies.pair(answers) if answers else replies.Replies([], {})
    if chosen and split == "test":  # A file that is named for validation has no other split.
        split = sources.held_out(chosen.source) or split
    source, paired = None, len(outside.prompts)
    if answers:
        source = chosen or _source_with_all(answers, outside, responders, split)
    elif responders or (chosen and (endpoints or untuned or not models)):
        source = chosen or _common_source(responders)
    elif endpoints or untuned:
        kind = "--endpoint" if endpoints else "An untuned model"
        raise errors.UserError(f"{kind} needs prompts. Give --source, --model or --replies.")
    wants_training_data = split == "train" or (split == "all" and not (chosen or answers))
    trained = {
        name: _to_leave_out(name, model, source, split)
        for name, model in responders.items()
        if not wants_training_data
    }
    size = (paired or DEFAULT_SIZE) if size is None else size
    sampler = sample.Sampler(split, size, frozenset().union(*filter(None, trained.values())))
    if answers:
        outside = sampler.draw_answered(source, answers) if source else sampler.draw_from(outside)
    elif source:
        outside = replies.Replies(sampler.draw(source), {})
    outside.warn_of_unpaired()
    unchecked = [name for name, known in trained.items() if known is None]
    return Plan(
        models, endpoints, paths, sampler, chosen, source, outside, paired, unchecked, untuned
    )


def _source_with_all(
    answers: replies.Answers,
    paired: replies.Replies,
    responders: Mapping[str, saved_model.SavedModel],
    split: str,
) -> settings.Source | None:
    """Returns the models' source if its split has all the files' prompts, for their labels."""
    if responders:
        with contextlib.suppress(errors.UserError):
            own = _common_source(responders)
            if sample.Sampler(split, 0).draw_answered(own, answers).unpaired == paired.unpaired:
                return own
    return None


def _to_leave_out(
    name: str, model: saved_model.SavedModel, tested: settings.Source | None, split: str
) -> set[int] | None:
    """Returns hashes of the prompts that a model was trained on, or `None` if they are unknown."""
    own, known = settings.from_config(model.config).data, model.training_prompts()
    if known is None and tested == own:
        raise errors.UserError(
            f"{own.source} has changed since {name} was trained on it, so its test split may now "
            "hold training data. Name the file as it was, or one of new prompts, with --source."
        )
    if not (known and tested and {own.source, tested.source} <= set(sources.NAMES)):
        return known
    if split == "all" or len({sources.fingerprint(**one.reading()) for one in (own, tested)}) > 1:
        return known
    # A named corpus's own test split is scored whole, greetings and all, as papers score it. What
    # is left is what a model learned from another corpus before.
    return known - seen.in_training(sources.read(**own.reading()))


def _labeller_data(model: saved_model.SavedModel, kind: str) -> settings.Source:
    """Returns what one of a model's labellers was trained on."""
    run = settings.from_config(model.config)
    if kind == run.task or not (trained := getattr(run, kind).trained):
        return settings.source_of(run, kind)
    if trained == saved_model.INCLUDED:
        return settings.Source(source=settings.PUBLIC_SETS[kind])
    with contextlib.suppress(errors.UserError):
        if (origin := saved_model.find(trained)).config != model.config:
            return _labeller_data(origin, kind)
    raise errors.UserError(f"The {kind} came from {trained}, whose config is no longer there.")


def _trials(address: str) -> list[str]:
    """Returns the finished trials of a sweep's folder, or else the address itself."""
    root = folders_lib.at(address)
    if address == saved_model.INCLUDED or root.has(saved_model.RUN) or not root.place.is_dir():
        return [address]
    names = sorted(one.name for one in root.place.iterdir())
    trials = [name for name in names if root.has(f"{name}/{saved_model.RUN}")]
    manifest = f"{saved_model.FINAL}/{saved_model.MANIFEST}"
    if unfinished := [name for name in trials if not root.has(f"{name}/{manifest}")]:
        _LOG.warning(
            "%s: these trials are unfinished, and left out: %s", root, " ".join(unfinished)
        )
    return [str(root.place / name) for name in trials if name not in unfinished] or [address]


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
            found[sources.fingerprint(**data.reading())] = name, data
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
