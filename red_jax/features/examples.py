"""Tokenised examples as two flat arrays, which training reads through a memory map."""

import contextlib
import itertools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from red_jax import labels

_MECHANISMS = len(labels.MECHANISMS)

TOKEN = np.dtype([
    ("id", "<i4"),
    ("segment", "i1"),
    ("label", "i1"),
    ("communication", "i1"),
    ("rationale", "i1", _MECHANISMS),  # The level of each mechanism whose rationale holds it.
])  # fmt: skip
# An example's tokens lie side by side from `start`: first the context, then the response.
ENTRY = np.dtype([
    ("start", "<i8"),
    ("context_length", "<i4"),
    ("response_length", "<i4"),
    ("label", "i1"),
    ("communication", "i1"),
    ("levels", "i1", _MECHANISMS),
    ("has_rationale", "?", _MECHANISMS),
])  # fmt: skip
NO_TOKENS = np.zeros(0, TOKEN)


class Example(NamedTuple):
    """What a model reads, and the facts that it is asked to predict."""

    context: np.ndarray
    response: np.ndarray = NO_TOKENS
    label: int = 0
    communication: int = 0
    levels: tuple[int, ...] = (0,) * _MECHANISMS


class Examples(NamedTuple):
    entries: np.ndarray
    tokens: np.ndarray

    @property
    def size(self) -> int:
        return len(self.entries)


def join(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates tokens. NumPy's own function is slow on arrays with fields."""
    return np.frombuffer(b"".join([tokens.tobytes() for tokens in pieces]), TOKEN)


def stack(examples: Sequence[Example], start: int = 0) -> Examples:
    """Returns the examples as flat arrays, as if `start` tokens came before them."""
    entries = np.zeros(len(examples), ENTRY)
    if not examples:
        return Examples(entries, NO_TOKENS)
    contexts, responses, *facts = zip(*examples, strict=True)
    entries["label"], entries["communication"], entries["levels"] = facts
    sides = list(itertools.chain.from_iterable(zip(contexts, responses, strict=True)))
    tokens = join(sides)
    lengths_N2 = np.array([len(side) for side in sides]).reshape(-1, 2)
    entries["context_length"], entries["response_length"] = lengths_N2.T
    ends_N = np.cumsum(lengths_N2.sum(axis=1))
    entries["start"] = start + ends_N - lengths_N2.sum(axis=1)
    for mechanism, marked_T in enumerate(tokens["rationale"].T):
        before = np.searchsorted(np.flatnonzero(marked_T), [ends_N - lengths_N2[:, 1], ends_N])
        entries["has_rationale"][:, mechanism] = before[1] > before[0]
    return Examples(entries, tokens)


@contextlib.contextmanager
def writer(stem: pathlib.Path) -> Iterator[Callable[[Sequence[Example]], None]]:
    """Yields a function that stores a chunk of examples, so that memory does not grow."""
    with (
        stem.with_suffix(".entries").open("wb") as entries,
        stem.with_suffix(".tokens").open("wb") as tokens,
    ):

        def write(chunk: Sequence[Example]) -> None:
            stacked = stack(chunk, tokens.tell() // TOKEN.itemsize)
            entries.write(stacked.entries.tobytes())
            tokens.write(stacked.tokens.tobytes())

        yield write


def read(stem: pathlib.Path) -> Examples:
    """Maps the examples that `writer` stored."""
    return Examples(
        _map(stem.with_suffix(".entries"), ENTRY), _map(stem.with_suffix(".tokens"), TOKEN)
    )


def _map(path: pathlib.Path, dtype: np.dtype) -> np.ndarray:
    if path.stat().st_size == 0:  # An empty file cannot be mapped.
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(path, dtype, mode="r"))
