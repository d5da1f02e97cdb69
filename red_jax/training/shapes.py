"""The one or two shapes of a run's microbatches, and which of them each example goes in."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from red_jax.features import packing
from red_jax.features.packing import Layout, Placement
from red_jax.models.decoder import Decoder
from red_jax.runtime.hardware import Hardware
from red_jax.tasks import base

_OVERHEAD_TOKENS = 200  # Starting a microbatch costs about as much as this many tokens.
_COMPILATION_TOKENS = 100_000  # A second shape must save this many, at width 300, to be compiled.
_ATTENTION_TOKENS = 1500  # In a row of this length, attention would cost as much as all else.
_USUAL_SHARE = 0.99
_STRETCHES = 1, 4 / 3  # A longer row packs better, and its attention costs more.
_STANDARD_DEVIATIONS = 4


@dataclasses.dataclass(frozen=True)
class Shapes:
    """Layouts of one device's rows.

    `overflow` is a single row that any example fits. It takes the few longest responses, so that
    `main` can have short rows, where attention is cheap. It also takes an update's last examples,
    which would leave a `main` microbatch mostly padding.
    """

    devices: int
    main: Layout
    overflow: Layout | None = None
    microbatches: int = 1  # With static shapes, every update is padded to so many.

    @property
    def layouts(self) -> list[Layout]:
        """Those of whole microbatches, over all devices."""
        own = filter(None, (self.main, self.overflow))
        return [layout._replace(rows=layout.rows * self.devices) for layout in own]

    def assign(self, entries: np.ndarray) -> list[tuple[np.ndarray, Placement]]:
        """Returns, for each layout, which of the entries it holds and where."""
        if not self.overflow:
            return [(np.arange(len(entries)), packing.place(entries, self.main))]
        short = np.flatnonzero(packing.fits(entries, self.main))
        placement = packing.place_tightly(entries[short], self.main)
        count, _ = self._counts(placement.rows, 0)
        kept = placement.row < count * self.main.rows * self.devices
        rest = np.delete(np.arange(len(entries)), short[kept])
        return [
            (short[kept], placement.where(kept)),
            (rest, packing.place(entries[rest], self.overflow)),
        ]

    def cost(self, rows_U: np.ndarray, long_U: np.ndarray) -> float:
        """Estimates one device's tokens for an update of so many short rows and long examples."""
        main_U, overflow_U = self._counts(rows_U, long_U)
        return float(
            np.mean(main_U * _cost(self.main) + overflow_U * _cost(self.overflow or self.main))
        )

    def _counts(self, rows: Any, long: Any) -> tuple[Any, Any]:
        whole, left = np.divmod(-(-rows // self.devices), self.main.rows)
        if not self.overflow:
            return whole + (left > 0), 0
        overflow_rows = left * _length(self.main) / _length(self.overflow)
        overflows = np.ceil(overflow_rows) * _cost(self.overflow) < _cost(self.main)
        # A long example takes about half of an overflow row.
        return whole + ~overflows, np.ceil(overflow_rows * overflows + long / 2 / self.devices)


def one_row(task: base.Task, entries: np.ndarray, hardware: Hardware) -> Layout:
    """Returns a row that any of the examples fits."""
    module = task.module
    sides = {"with_response": module.reads_response, "gaps": isinstance(module, Decoder)}
    return packing.row_for(entries, hardware.align, **sides)


def cheapest(
    widest: Layout, samples: Sequence[np.ndarray], updates: int, width: int, hardware: Hardware
) -> Shapes:
    """Returns the shapes that waste the least on updates like the samples."""
    narrowness, budget = 300 / width, hardware.training_tokens(width)

    def costs(row: Layout, overflow: Layout | None) -> Iterator[tuple[float, Shapes]]:
        short = [entries[packing.fits(entries, row)] for entries in samples]
        packer = packing.place_tightly if overflow else packing.place
        rows_U = np.array([packer(entries, row).rows for entries in short])
        long_U = np.array([len(a) - len(b) for a, b in zip(samples, short, strict=True)])
        compilation = _COMPILATION_TOKENS * narrowness**2 / updates if overflow else 0
        for rows in range(1, max(budget // _length(row), 1) + 1):
            shapes = Shapes(hardware.devices, row._replace(rows=rows), overflow)
            yield shapes.cost(rows_U, long_U) + compilation, shapes

    choices = list(costs(widest, None))
    if len(entries := np.concatenate(samples)):
        contexts, responses = packing.sides(entries, widest)
        lengths = contexts if widest.gaps else responses
        usual = entries[lengths <= np.quantile(lengths, _USUAL_SHARE)]
        row = packing.row_for(
            usual, hardware.align, with_response=widest.response > 0, gaps=widest.gaps
        )
        for stretch in _STRETCHES:
            context, response, slots = (
                packing.round_up(stretch * size, hardware.align)
                for size in (row.context, row.response, row.slots)
            )
            choices += costs(Layout(1, context, response, slots, row.gaps), widest)
    return min(choices, key=lambda choice: choice[0])[1]


def static(
    row: Layout, samples: Sequence[np.ndarray], rows: int | None, width: int, hardware: Hardware
) -> Shapes:
    """Returns one shape and count of microbatches, with room for nearly every update.

    `rows` is the user's choice for each device. An update that needs more compiles another step.
    """
    needed_U = np.array([packing.place(entries, row).rows for entries in samples])
    ample = max(needed_U.max(), needed_U.mean() + _STANDARD_DEVIATIONS * needed_U.std(), 1)
    on_each = math.ceil(ample / hardware.devices)
    count = math.ceil(on_each / (rows or max(hardware.training_tokens(width) // _length(row), 1)))
    main = row._replace(rows=rows or math.ceil(on_each / count))
    return Shapes(hardware.devices, main, microbatches=count)


def _cost(layout: Layout) -> float:
    length = _length(layout)
    return layout.rows * length * (1 + length / _ATTENTION_TOKENS) + _OVERHEAD_TOKENS


def _length(layout: Layout) -> int:
    return layout.context + layout.response * (not layout.gaps)
