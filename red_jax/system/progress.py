"""A progress bar on a terminal, and an occasional line in a log file."""

import logging
import sys
from collections.abc import Iterable, Iterator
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
    """Returns a bar that goes away when it is closed. The options are tqdm's."""
    if not sys.stderr.isatty():
        options |= {"file": _Log(), "ncols": 0, "position": 0, "delay": 30, "mininterval": 30}
    return tqdm.tqdm(desc=name, total=total, unit=f" {unit}", leave=False, miniters=1, **options)


def track(name: str, total: int, unit: str, items: Iterable[_Item]) -> Iterator[_Item]:
    """Yields the items, with a bar from when the first is asked for."""
    yield from meter(name, total, unit, iterable=items)
