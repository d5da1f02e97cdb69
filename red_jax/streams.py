"""Streams a source through a command: checked whole first, then worked on a chunk at a time."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from red_jax import errors, progress, records
from red_jax.corpora import sources

COLUMNS_HELP = "A table's unusual headings, such as prompt=Question,response=Answer."

_LOG = logging.getLogger(__name__)
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Checked:
    size: int
    read: Callable[[], Iterable[records.Dialogue]]

    @classmethod
    def of(cls, dialogues: Sequence[records.Dialogue]) -> "Checked":
        return cls(len(dialogues), lambda: dialogues)

    def chunks(self, name: str, size: int) -> Iterator[list[records.Dialogue]]:
        """Yields the dialogues in order, and shows progress if there is more than one chunk."""
        if self.size <= size:
            yield list(self.read())
            return
        with progress.bar(name, 0, self.size, "dialogues") as advance:
            for chunk in chunks(self.read(), size):
                yield chunk
                advance(len(chunk), "")


def check(source: str, columns: Sequence[str], *, to_answer: bool = False) -> Checked:
    """Reads the source through, so that a bad last line costs no work and no partial output."""
    named = headings(columns)
    counts: collections.Counter[str] = collections.Counter()
    size = 0
    for dialogue in sources.read(source, named, counts):
        size += 1
        if to_answer:
            records.up_to_speaker(dialogue)
    if any(counts.values()):
        _LOG.info("%s: %s", source, describe(counts))
    return Checked(size, lambda: sources.read(source, named))


def headings(pairs: Sequence[str]) -> dict[str, str]:
    """Reads the --columns flag."""
    if not all("=" in pair for pair in pairs):
        raise errors.UserError(
            "Write --columns as KEY=HEADING, as in --columns=text=Body,role=Who."
        )
    return dict(pair.split("=", 1) for pair in pairs)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields lists of `size` items, and then the rest."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def describe(counts: Mapping[str, int]) -> str:
    """Lists counts for a log line."""
    return "; ".join(f"{reason}: {count:,}" for reason, count in counts.items() if count)
