"""The metrics by name, with each one's implementation and settings."""

import contextlib
import functools
import importlib.metadata
import pathlib
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from red_jax import errors
from red_jax.evaluation.metrics.bootstrap import Scores

_LIBRARIES = ("sacrebleu", "pycocoevalcap", "nltk", "regex")


class Group(NamedTuple):
    title: str
    note: str
    plots: list[str]
    metrics: dict[str, str]
    headline: Sequence[str] = ()  # The metrics that a report's summary shows.
    basis: str = ""  # What the figures depend on, which every table of them states.


def names(title: str) -> list[str]:
    """Returns the metrics of one group."""
    return next(list(group.metrics) for group in _groups() if group.title == title)


def describe(facts: Mapping[str, str]) -> list[Group]:
    """Returns the groups, with the libraries' versions and a run's own facts filled in."""
    installed = versions()
    known = {name: f"{name} {installed.get(name, '(not installed)')}" for name in _LIBRARIES}
    known |= facts
    return [
        group._replace(
            note=group.note.format_map(known),
            basis=group.basis.format_map(known),
            metrics={name: text.format_map(known) for name, text in group.metrics.items()},
        )
        for group in _groups()
    ]


def versions() -> dict[str, str]:
    """Returns the version of each installed library that a metric uses."""
    found = {}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


def attempt(metrics: Iterable[str], compute: Callable[..., Any], *arguments: Any) -> Scores:
    """Returns the scores, or the one score, that `compute(*arguments)` gives.

    The metrics are missing if an argument is, or if it raises a `UserError`.
    """
    try:
        lacking = [one for one in arguments if isinstance(one, errors.Missing)]
        found = lacking[0] if lacking else compute(*arguments)
    except errors.UserError as error:
        found = errors.Missing(str(error))
    return found if isinstance(found, dict) else dict.fromkeys(metrics, found)


@functools.cache
def _groups() -> list[Group]:
    text = pathlib.Path(__file__).with_suffix(".toml").read_text("utf-8")
    return [Group(**fields) for fields in tomllib.loads(text)["groups"]]
