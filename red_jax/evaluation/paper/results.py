"""Lays out a corpus's statistics and an evaluation's scores as the paper's tables."""

import pathlib
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from red_jax.evaluation.metrics import plan, seeds
from red_jax.evaluation.reports.tables import Table

GENERATORS = {
    "EmoPrepend": "emoprepend",
    "MEED": "meed",
    "EPIMEED": "epimeed",
    "EPIMEED+": "epimeed_plus",
}  # Each one's config.
_PUBLISHED = pathlib.Path(__file__).with_name("published.toml")

_Figures = Mapping[str, Any]


def tables(
    statistics: _Figures, scores: Mapping[str, _Figures], trials: Mapping[str, Sequence[str]]
) -> list[Table]:
    """`scores` is an evaluation's metrics.json, and `trials` has each generator's systems in it."""
    runs = {name: [scores[system] for system in own] for name, own in trials.items()}
    replies = runs | {name: [scores[name]] for name in plan.CONTROLS}
    sizes = {**statistics["subreddits"], "All": statistics}
    ours = {
        "corpus": {name: [own] for name, own in sizes.items()},
        "predictor": {"Without": runs["MEED"], "With": runs["EPIMEED"]},
        "metrics": replies,
        "empathy": replies,
    }
    published = tomllib.loads(_PUBLISHED.read_text("utf-8"))
    return [_table(own, **published[name]) for name, own in ours.items()]


def _table(
    ours: Mapping[str, Sequence[_Figures]],
    caption: str,
    columns: Mapping[str, str],
    rows: Mapping[str, Sequence[str]],
) -> Table:
    body = []
    for name, runs in ours.items():
        body.append([name, *(seeds.cell([run.get(key) for run in runs]) for key in columns)])
        if name in rows:
            body.append([f"{name}, published for RED", *rows[name]])
    if (count := max(map(len, ours.values()))) > 1:
        caption += f" Ours are the mean and standard deviation of {count} seeds."
    return Table(caption, ["", *columns.values()], body)
