"""Caches that last only for one piece of work, so that no user's words outlive it."""

import collections
import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Memo = dict[Hashable, Any]  # By the name of a cache.

_OPEN = contextvars.ContextVar[Sequence[Memo]]("memos", default=())


@contextlib.contextmanager
def scope(*memos: Memo) -> Iterator[None]:
    """Adds results to the first memo, and reads them from all.

    With no memos, it continues the scope around it, or else starts an empty one.
    """
    token = _OPEN.set(memos or _OPEN.get() or [{}])
    try:
        yield
    finally:
        _OPEN.reset(token)


def own(name: Hashable, make: Callable[[], V]) -> V:
    """Returns the first memo's object of that name. Outside a scope, it is new each time."""
    first, *_ = _OPEN.get() or [{}]
    if name not in first:
        first[name] = make()
    return first[name]


def each(name: Hashable, work: Callable[[list[K]], Sequence[V]], items: Sequence[K]) -> list[V]:
    """Returns each item's result. `work` is called at most once, on the different new items."""
    known: Any = own(name, dict)
    if others := [memo[name] for memo in _OPEN.get()[1:] if name in memo]:
        known = collections.ChainMap(known, *others)
    if new := [item for item in dict.fromkeys(items) if item not in known]:
        known.update(zip(new, work(new), strict=True))
    return [known[item] for item in items]


def cached(function: Callable[[K], V]) -> Callable[[K], V]:
    """Keeps the results of a function of one argument for the length of the scope."""

    @functools.wraps(function)
    def look_up(item: K) -> V:
        return each(function, lambda _: [function(item)], [item])[0]

    return look_up
