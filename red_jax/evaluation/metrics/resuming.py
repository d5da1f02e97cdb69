"""Keeps a model's results in the cache as they come, so that a stopped evaluation resumes."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from red_jax.system import code, paths, progress, storage, streams

_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")


def each(
    name: str,
    settings: Any,
    keyed: Sequence[tuple[str, _T]],
    compute: Callable[[list[_T]], Sequence[Any]],
    chunk_size: int,
) -> list[Any]:
    """Returns `compute`'s result for each item. Its code, `settings` and the key decide it."""
    identity = storage.fingerprint([code.digest(compute.__module__), name, settings])
    folder = paths.cache() / "evaluations" / identity
    found: dict[str, Any] = {}
    for path in sorted(folder.glob("[!.]*.json")):
        found |= storage.read_json(path)
    waiting = {key: item for key, item in keyed if key not in found}
    if kept := sum(key in found for key, _ in keyed):
        _LOG.info(f"{name}: reusing {kept:,} results. To compute them again, delete {folder}")
    with progress.bar(name, 0, len(waiting), "prompts") as advance:
        for keys in streams.chunks(waiting, chunk_size):
            new = dict(zip(keys, compute([waiting[key] for key in keys]), strict=True))
            storage.write_json(folder / f"{storage.fingerprint(keys)}.json", new)
            found |= new
            advance(len(keys), "")
    return [found[key] for key, _ in keyed]
