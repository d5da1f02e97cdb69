"""A progress bar on a terminal, and an occasional line in a log file."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import tqdm

_LOG = logging.getLogger(__name__)
_Item = TypeVar("_Item")


class _Log:
    """Stands in for the terminal, and makes a log line of each update."""

    def write(self, text: str) -> None:
        if text.strip():
            _LOG.info("%s", text.strip())


def meter(name: str, total: int, unit: str, **options: Any) -> tqdm.tqdm:
    """Returns a bar that goes away when it is closed."""
    if not sys.stderr.isatty():
        options |= {"file": _Log(), "ncols": 0, "position": 0, "delay": 30, "mininterval": 30}
    return tqdm.tqdm(desc=name, total=total, unit=f" {unit}", leave=False, miniters=1, **options)


def track(name: str, total: int, unit: str, items: Iterable[_Item]) -> Iterator[_Item]:
    """Yields the items, with a bar from when the first is asked for."""
    yield from meter(name, total, unit, iterable=items)


@contextlib.contextmanager
def bar(name: str, done: int, total: int, unit: str) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes how many more units are done, and a note to show."""
    with meter(name, total, unit, initial=done) as shown:

        def advance(count: int, note: str) -> None:
            shown.set_postfix_str(note, refresh=False)
            shown.update(count)

        yield advance
