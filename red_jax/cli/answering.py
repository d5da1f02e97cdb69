"""Shares the work on a source between the hosts, of which the first writes the results."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from red_jax import cli
from red_jax.records import Dialogue
from red_jax.runtime import hosts
from red_jax.system import storage

Json = dict[str, Any]


def answers(
    answer: Callable[[list[Dialogue]], list[Json]], chunks: Iterable[list[Dialogue]]
) -> Iterator[Json]:
    """Yields a record for each dialogue, in order."""
    for _, records in hosts.map_across_hosts(answer, chunks):
        yield from records


def write(records: Iterable[Json], path: str | None, check: storage.Check | None = None) -> None:
    """Host 0 writes the records to `path` or to standard output."""
    cli.write_records(records, path if hosts.is_leader() else os.devnull, check)
