"""Packs several examples into each row of a few fixed shapes, so that little work is padding."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from red_jax.features.examples import Examples
from red_jax.models.inputs import Batch, Slots, Tokens

_POOL = 2048  # Examples packed together outside training. The cost grows with its square.
_GUARD = 1 << 19
_CANDIDATES = 48  # Examples among which `place_tightly` looks for a pair.


class Layout(NamedTuple):
    """The shape of a microbatch."""

    rows: int
    context: int
    response: int  # 0 for a model that reads no response.
    slots: int
    # Whether each context is followed by a gap as long as its response. A decoder-only model fills
    # the gaps and reads that side alone, so padding on the other side costs it nothing.
    gaps: bool = False


class Placement(NamedTuple):
    """Where each example goes."""

    row: np.ndarray
    slot: np.ndarray
    context_start: np.ndarray
    response_start: np.ndarray

    @property
    def rows(self) -> int:
        return int(self.row.max(initial=-1)) + 1

    def where(self, wanted: np.ndarray) -> "Placement":
        return Placement(*(column[wanted] for column in self))


Packer = Callable[[np.ndarray, Layout], Placement]


def round_up(number: float, multiple: int) -> int:
    return int(-(-number // multiple) * multiple)


def row_for(entries: np.ndarray, align: int, *, with_response: bool, gaps: bool = False) -> Layout:
    """Returns the shortest row that holds any example, and fills on both sides at the same rate."""
    contexts, responses = entries["context_length"], entries["response_length"]
    contexts = contexts + responses * gaps
    per_row, response = contexts.max() / contexts.mean(), 0
    if gaps:  # The response's side costs nothing, so it gets ample room.
        response = min(max(2 * per_row * responses.mean(), responses.max()), contexts.max())
    elif with_response:
        per_row = max(per_row, responses.max() / responses.mean())
        # One very long text must not stretch the other side without bound.
        longest = 2.5 * max(contexts.max(), responses.max())
        per_row = min(per_row, longest / max(contexts.mean(), responses.mean()))
        response = max(round(per_row * responses.mean()), responses.max())
    context = round_up(max(round(per_row * contexts.mean()), contexts.max()), align)
    slots = round_up(3 * context / contexts.mean(), 8)
    return Layout(1, context, round_up(response, align), slots, gaps)


def sides(entries: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Returns the room that each example takes on the context's side and on the response's."""
    responses = entries["response_length"].astype(np.int64) * (layout.response > 0)
    return entries["context_length"] + responses * layout.gaps, responses


def fits(entries: np.ndarray, layout: Layout) -> np.ndarray:
    """Marks the examples that an empty row can hold."""
    contexts, responses = sides(entries, layout)
    return (contexts <= layout.context) & (responses <= layout.response)


def place(entries: np.ndarray, layout: Layout) -> Placement:
    """Puts each example, the largest first, in the first row where both of its sides fit."""
    contexts, responses = _checked_sides(entries, layout)
    order = np.argsort(
        -contexts / layout.context - responses / max(layout.response, 1), stable=True
    )
    # A row's three kinds of room share one integer, 20 bits each, the top one a guard that a
    # borrow clears. One subtraction then tests every row, and `argmax` finds the first that fits.
    guards = _pack(_GUARD, _GUARD, _GUARD)
    empty = guards + _pack(layout.context, layout.response, layout.slots)
    needs = _pack(contexts, responses, 1)
    room = np.full(len(entries), empty, np.int64)
    rows, before = np.zeros((2, len(entries)), np.int64)
    candidates = 1  # The rows in use, and an empty one.
    for index, need in zip(order.tolist(), needs[order].tolist(), strict=True):
        row = int(((room[:candidates] - need) & guards).argmax())
        rows[index], before[index] = row, room[row]
        room[row] -= need
        candidates = max(candidates, row + 2)
    used = empty - before
    return Placement(rows, used % _GUARD, used >> 40, (used >> 20) % _GUARD)


def place_tightly(entries: np.ndarray, layout: Layout) -> Placement:
    """Fills one row at a time, looking two examples ahead. It is meant for a CPU.

    It leaves about half the padding that `place` does, but is too slow to feed an accelerator.
    """
    contexts, responses = _checked_sides(entries, layout)
    needs_N3 = np.stack([contexts, responses, np.ones_like(contexts)], axis=1)
    whole_3 = np.array([layout.context, layout.response, layout.slots])
    shares_N3 = needs_N3 / np.maximum(whole_3, 1)
    left = np.argsort(-shares_N3[:, :2].sum(axis=1), stable=True)
    rows, used_N3 = np.zeros(len(entries), np.int64), np.zeros_like(needs_N3)
    row = 0
    while len(left):
        # What counts is filling the side that will run out first.
        demand_3 = shares_N3[left].sum(axis=0)
        worth_N = shares_N3 @ (demand_3 / demand_3.max()) ** 8
        room_3, fitting = whole_3, left[:1]
        while len(fitting):
            some = fitting[:: -(-len(fitting) // _CANDIDATES)]
            index = some[_first_of_best_pair(needs_N3[some], worth_N[some], room_3)]
            rows[index], used_N3[index] = row, whole_3 - room_3
            room_3, left = room_3 - needs_N3[index], left[left != index]
            fitting = left[(needs_N3[left] <= room_3).all(axis=1)]
        row += 1
    return Placement(rows, used_N3[:, 2], used_N3[:, 0], used_N3[:, 1])


def fill(
    examples: Examples, chosen: np.ndarray, placement: Placement, layout: Layout, rows: int
) -> Batch:
    """Returns `rows` rows that hold the chosen examples where `placement` puts them."""
    entries = examples.entries[chosen]

    def side(starts: np.ndarray, lengths: np.ndarray, columns: np.ndarray, width: int) -> Tokens:
        owner = np.repeat(np.arange(len(chosen)), lengths)
        position = np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]
        stored = examples.tokens.take(starts[owner] + position)
        places = (placement.row * width + columns)[owner] + position
        values = {name: stored[name] for name in stored.dtype.names or ()} | {
            "position": position.astype(np.int32),
            "slot": (placement.slot + 1).astype(np.int16)[owner],
            "example": chosen.astype(np.int32)[owner],
        }
        return Tokens(**{name: _scatter(x, places, rows, width) for name, x in values.items()})

    starts, contexts = entries["start"], entries["context_length"]
    responses = entries["response_length"] * (layout.response > 0)
    facts = [np.ones(len(chosen), bool), chosen.astype(np.int32)]
    facts += [entries[name] for name in Slots._fields[len(facts) :]]
    places = placement.row * layout.slots + placement.slot
    return Batch(
        side(starts, contexts, placement.context_start, layout.context),
        side(starts + contexts, responses, placement.response_start, layout.response),
        Slots(*(_scatter(fact, places, rows, layout.slots) for fact in facts)),
    )


def microbatches(
    examples: Examples,
    chosen: np.ndarray,
    layout: Layout,
    packer: Packer = place,
    remainder: Layout | None = None,
) -> Iterator[Batch]:
    """Yields microbatches that hold each chosen example exactly once.

    A last microbatch whose padding would be much of the whole work goes into `remainder` instead.
    """
    for start in range(0, len(chosen), _POOL):
        pool = chosen[start : start + _POOL]
        placement = packer(examples.entries[pool], layout)
        rows = round_up(placement.rows, layout.rows)
        if remainder and rows - placement.rows > max(layout.rows / 2, rows / 10):
            rows -= layout.rows
        kept = placement.row < rows
        batch = fill(examples, pool[kept], placement.where(kept), layout, rows)
        for row in range(0, rows, layout.rows):
            yield jax.tree.map(lambda x, row=row: x[row : row + layout.rows], batch)
        if remainder:
            yield from microbatches(examples, pool[~kept], remainder, packer)


def one_to_a_row(examples: Examples, length: int) -> Tokens:
    """Returns the contexts, padded and in order, as decoding needs them."""
    chosen = np.arange(examples.size)
    placement = Placement(chosen, *np.zeros((3, examples.size), np.int64))
    return fill(examples, chosen, placement, Layout(1, length, 0, 1), examples.size).context


def _checked_sides(entries: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    if not fits(entries, layout).all():
        raise ValueError(f"An example is longer than the rows of {layout}.")
    return sides(entries, layout)


def _first_of_best_pair(needs_N3: np.ndarray, worth_N: np.ndarray, room_3: np.ndarray) -> int:
    """Returns the example that is worth the most, alone or with a later one that fits beside it."""
    both_NN = np.triu((needs_N3[:, None] + needs_N3 <= room_3).all(axis=-1), 1)
    return int((worth_N + (both_NN * worth_N).max(axis=1)).argmax())


def _pack(context: Any, response: Any, slots: int) -> Any:
    return context << 40 | response << 20 | slots


def _scatter(values: np.ndarray, places: np.ndarray, rows: int, width: int) -> np.ndarray:
    array = np.zeros((rows * width, *values.shape[1:]), values.dtype)
    array[places] = values
    return array.reshape(rows, width, *values.shape[1:])
