"""Finished stages, shared by every run on the machine."""

import logging
import pathlib
import time
from collections.abc import Callable, Mapping
from typing import Any

import filelock

import red_jax
from red_jax import paths, storage

_LOG = logging.getLogger(__name__)
_DONE = "done.json"


def stage(
    name: str,
    inputs: Mapping[str, Any],
    build: Callable[[pathlib.Path], None],
    *,
    quiet: bool = False,
) -> pathlib.Path:
    """Returns the stage's folder, after calling `build` on it unless that has been done.

    An interrupted `build` is called again on what it left, and may carry on from there.
    """
    inputs = {"red_jax": red_jax.__version__, **inputs}
    folder = paths.cache() / "stages" / f"{name}-{storage.fingerprint(inputs)}"
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        _LOG.info("%s: waiting for another run, which is doing the same.", name)
        lock.acquire()
    try:
        if (folder / _DONE).exists():
            outcome = "reusing"
        else:
            started = time.monotonic()
            build(folder)
            seconds = round(time.monotonic() - started, 1)
            storage.write_json(folder / _DONE, {"inputs": inputs, "seconds": seconds})
            outcome = f"done in {seconds:,.0f} s, and kept in"
    finally:
        lock.release()
    if not quiet:
        _LOG.info("%s: %s %s", name, outcome, folder)
    return folder
