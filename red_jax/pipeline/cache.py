"""Finished stages, shared by every run that has the same cache.

A stage is keyed by its inputs and by the code that builds it, and its files are checked before use.
"""

import contextlib
import contextvars
import logging
import pathlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from red_jax import errors
from red_jax.runtime import hosts
from red_jax.system import code, folders, paths, storage

_LOG = logging.getLogger(__name__)
_DONE = "done.json"
# The module that builds each stage. Any other stage is a network.
_BUILDERS = {"corpus": "corpus", "vocabulary": "plans", "labelling": "labelling"}
_NETWORKS = "fitting"
_BEGUN_WITH = contextvars.ContextVar[Mapping[str, str] | None]("begun_with", default=None)


def digests() -> dict[str, str]:
    """Returns the digest of each builder's code, which a work folder records."""
    return {name: code.digest(f"{__package__}.{name}") for name in (*_BUILDERS.values(), _NETWORKS)}


@contextlib.contextmanager
def resuming(begun_with: Mapping[str, str] | None) -> Iterator[None]:
    """Within this, stages are keyed by the `digests` that a run began with, and not by today's."""
    token = _BEGUN_WITH.set(begun_with)
    try:
        yield
    finally:
        _BEGUN_WITH.reset(token)


def stage(
    name: str,
    inputs: Mapping[str, Any],
    build: Callable[[pathlib.Path], None],
    *,
    quiet: bool = False,
) -> pathlib.Path:
    """Returns the stage's folder, after the leading host has built it unless that has been done."""
    return joint_stage(
        name, inputs, lambda folder: hosts.from_leader(lambda: build(folder.path)), quiet=quiet
    )


def joint_stage(
    name: str,
    inputs: Mapping[str, Any],
    build: Callable[[folders.Folder], None],
    *,
    quiet: bool = False,
) -> pathlib.Path:
    """Does what `stage` does, with `build` called on every host.

    An interrupted `build` is called again on what it had pushed, and may carry on from there.
    """
    inputs = _with_code(name, inputs)
    folder = _folder(name, inputs)

    def report_waiting() -> None:
        _LOG.info("%s: waiting for another run, which is doing the same.", name)

    with contextlib.ExitStack() as stack:

        def open_stage() -> bool:
            if folder.has(_DONE) and _is_whole(folder):
                return True
            stack.enter_context(folder.hold(report_waiting))
            if _is_whole(folder):  # Another run has built it meanwhile.
                return True
            if (folder.path / _DONE).exists():
                _LOG.warning("%s: %s is damaged or stale, so it is built again.", name, folder)
                _empty(folder)
            return False

        outcome = "reusing"
        if not hosts.from_leader(open_stage):
            started = time.monotonic()
            build(folder)
            seconds = round(time.monotonic() - started, 1)
            hosts.from_leader(lambda: _finish(folder, {"inputs": inputs, "seconds": seconds}))
            outcome = f"done in {seconds:,.0f} s, and kept in"
    if not hosts.is_leader():
        folder.pull()
    if not quiet:
        _LOG.info("%s: %s %s", name, outcome, folder)
    return folder.path


def is_done(name: str, inputs: Mapping[str, Any]) -> bool:
    """Tells whether the cache has a finished stage."""
    folder = _folder(name, _with_code(name, inputs))
    return hosts.from_leader(lambda: folder.has(_DONE))


def _with_code(name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {"red_jax": (_BEGUN_WITH.get() or digests())[_BUILDERS.get(name, _NETWORKS)], **inputs}


def _has_code_changed() -> bool:
    return _BEGUN_WITH.get() not in (None, digests())


def _folder(name: str, inputs: Mapping[str, Any]) -> folders.Folder:
    return folders.at(f"{paths.stages()}/{name}-{storage.fingerprint(inputs)}")


def _is_whole(folder: folders.Folder) -> bool:
    """Fetches the stage, and tells whether it is finished and has its files as they were then."""
    folder.pull()
    try:
        facts = storage.read_json(folder.path / _DONE)
        # What a resumed run finished with other code than its key says is only for such runs.
        if facts.get("other_code") and not _has_code_changed():
            return False
        files = facts.get("files", {})
        return all(storage.checksum(folder.path / name) == own for name, own in files.items())
    except (errors.UserError, FileNotFoundError):
        return False


def _empty(folder: folders.Folder) -> None:
    """Deletes all but the lock. The mark of a finished stage goes last, in case we are killed."""
    for path in sorted(folder.path.glob("[!.]*"), key=lambda path: path.name == _DONE):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    folder.push()


def _finish(folder: folders.Folder, facts: dict[str, Any]) -> None:
    names = (path.relative_to(folder.path) for path in folder.path.rglob("*") if path.is_file())
    files = {
        name.as_posix(): storage.checksum(folder.path / name)
        for name in sorted(names)
        if name.parts[0] != "checkpoints" and not any(part.startswith(".") for part in name.parts)
    }
    storage.write_json(
        folder.path / _DONE, facts | {"files": files, "other_code": _has_code_changed()}
    )
    shutil.rmtree(folder.path / "checkpoints", ignore_errors=True)  # Only resuming needed them.
    folder.push()
