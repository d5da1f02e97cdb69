"""Keeps results in the cache as they come, so that a stopped evaluation resumes."""

import logging
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import pydantic_core

from red_jax.system import code, paths, progress, storage, streams

_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")

Store = Callable[[Mapping[str, Any]], None]  # Takes results by their items' keys.


def fill(
    name: str,
    folder: pathlib.Path,
    keyed: Sequence[tuple[str, _T]],
    compute: Callable[[Mapping[str, _T], Store], None],
) -> list[Any]:
    """Returns each item's result, as JSON. `compute` gets the items that are still waiting."""
    found: dict[str, Any] = {}
    for path in sorted(folder.rglob("[!.]*.json")):
        stored = storage.read_json(path)
        # Earlier releases named the file of an endpoint's reply by its key.
        found |= {path.stem: stored["completion"]} if "completion" in stored else stored
    waiting = {key: item for key, item in keyed if key not in found}
    if kept := sum(key in found for key, _ in keyed):
        _LOG.info(f"{name}: reusing {kept:,} results. To compute them again, delete {folder}")

    def store(results: Mapping[str, Any]) -> None:
        found.update(new := _as_json(results))
        storage.write_json(folder / f"{storage.fingerprint([*new])}.json", new)
        for key in new:
            del waiting[key]
        shown.update(len(new))

    if waiting:
        with progress.meter(name, len(waiting), "results") as shown:
            compute(waiting, store)
    return [found[key] for key, _ in keyed]


def each(
    name: str,
    settings: Any,
    items: Sequence[_T],
    compute: Callable[[list[_T]], Sequence[Any]],
    chunk_size: int,
) -> list[Any]:
    """Returns `compute`'s result for each item. Its code, `settings` and the item decide it."""

    def in_chunks(waiting: Mapping[str, _T], store: Store) -> None:
        for keys in streams.chunks(list(waiting), chunk_size):
            store(dict(zip(keys, compute([waiting[key] for key in keys]), strict=True)))

    identity = storage.fingerprint([code.digest(compute.__module__), name, settings])
    keyed = [(storage.fingerprint(_as_json(item)), item) for item in items]
    return fill(name, paths.cache() / "evaluations" / identity, keyed, in_chunks)


def _as_json(value: Any) -> Any:
    return pydantic_core.to_jsonable_python(value, fallback=lambda array: array.tolist())
