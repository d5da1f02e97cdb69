"""Helpers for working through a stream of records."""

import array
import io
import itertools
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from red_jax import errors

T = TypeVar("T")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields lists of `size` items, and then the rest."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yields each item once the next one is made, so that work which that one starts goes on."""
    waiting: list[T] = []
    for item in items:
        yield from waiting
        waiting = [item]
    yield from waiting


def spill(value: Any, file: io.BufferedRandom) -> None:
    """Adds a value to a temporary file, for `unpickled`."""
    try:
        pickle.dump(value, file)
    except RecursionError:
        raise errors.UserError("A field is nested too deeply. Remove or flatten it.") from None


def unpickled(file: io.BufferedReader | io.BufferedRandom) -> Iterator[Any]:
    """Yields the values that this process pickled into a temporary file, one after another."""
    while file.peek(1):
        yield pickle.load(file)


class Sorter:
    """Sorts values that wait in a temporary file. Those with the same key keep their order."""

    def __init__(self, file: io.BufferedRandom) -> None:
        self._file, self._keys, self._starts = file, array.array("q"), array.array("q")

    def add(self, key: int, value: Any) -> None:
        self._keys.append(key)
        self._starts.append(self._file.tell())
        spill(value, self._file)

    def __iter__(self) -> Iterator[Any]:
        for place in sorted(range(len(self._keys)), key=self._keys.__getitem__):
            self._file.seek(self._starts[place])
            yield pickle.load(self._file)


def describe(counts: Mapping[str, int]) -> str:
    """Lists counts for a log line."""
    return "; ".join(f"{reason}: {count:,}" for reason, count in counts.items() if count)
