"""Draws the paper's Figures 2 and 3 from a corpus's statistics, as vector files."""

import collections
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from red_jax import labels
from red_jax.evaluation.analysis import flow, report
from red_jax.evaluation.reports import charts
from red_jax.system import extras

FILES = tuple(f"figure_{number}.{suffix}" for number in (2, 3) for suffix in ("pdf", "svg"))
_NODE_WIDTH, _GAP = 0.04, 0.03  # As shares of a step, and of the first turn's dialogues.


def library() -> Any:
    return extras.require("matplotlib.figure", "report")


def write(statistics: Mapping[str, Any], folder: pathlib.Path) -> None:
    for number, draw, height in (2, _labels, 3.5), (3, _flow, 5.5):
        figure = library().Figure(figsize=(10, height), layout="constrained")
        draw(figure.subplots(), statistics)
        for suffix in "pdf", "svg":
            figure.savefig(folder / f"figure_{number}.{suffix}")


def _labels(axes: Any, statistics: Mapping[str, Any]) -> None:
    places_C = np.arange(len(labels.LABELS))
    for side, (role, counts) in enumerate(statistics["labels"].items()):
        shares_C = 100 * np.array([*counts.values()]) / max(sum(counts.values()), 1)
        axes.bar(places_C + 0.4 * side - 0.2, shares_C, 0.4, label=role, color=charts.COLOURS[side])
    axes.set_xticks(places_C, labels.LABELS, rotation=90)
    axes.set_ylabel("% of the role's turns")
    axes.margins(x=0.01)
    axes.legend(frameon=False)


def _flow(axes: Any, statistics: Mapping[str, Any]) -> None:
    """Each turn is a column of labels, and a band's width is its number of dialogues."""
    links = report.frequent_links(statistics["flow"])
    leaving, arriving = collections.Counter[report.Node](), collections.Counter[report.Node]()
    for (start, end), count in links.items():
        leaving[start] += count
        arriving[end] += count
    gap = _GAP * sum(count for (turn, _), count in leaving.items() if turn == 1)
    tops, filled = {}, collections.defaultdict[int, float](float)
    for (turn, label), size in (leaving | arriving).most_common():
        tops[turn, label] = top = filled[turn]
        filled[turn] += size + gap
        axes.bar(turn, size, _NODE_WIDTH, top, color=_colour(label), zorder=2)
        axes.text(turn + _NODE_WIDTH, top + size / 2, label, va="center", fontsize=8)
    along_X, sent, received = np.linspace(0, 1, 20), dict(tops), dict(tops)
    for start, end in sorted(links, key=lambda link: (tops[link[0]], tops[link[1]])):
        count = links[start, end]
        top_X = sent[start] + (received[end] - sent[start]) * along_X**2 * (3 - 2 * along_X)
        style = {"color": _colour(start[1]), "alpha": 0.25, "linewidth": 0}
        axes.fill_between(start[0] + along_X, top_X, top_X + count, **style)
        sent[start] += count
        received[end] += count
    turns = sorted(filled)
    axes.set_xticks(turns, [f"Turn {n}: {'speaker' if n % 2 else 'listener'}" for n in turns])
    axes.set(yticks=[], frame_on=False, xlim=(0.9, min(turns[-1], flow.TURNS) + 0.4))
    axes.invert_yaxis()


def _colour(label: str) -> np.ndarray:
    return np.array(report.colour(label)) / 255
