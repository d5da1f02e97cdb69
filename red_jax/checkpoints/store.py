"""Asynchronous Orbax checkpoints: a folder for each step, with `arrays` and JSON `facts`.

Host 0 writes whole arrays. Of sharded arrays, each host writes its own shards, with their padding.
Either kind opens on any mesh.

Orbax's `CheckpointManager` would take a step that it cannot reach for one that is absent, and in a
bucket would ignore our sharded steps. `tests/checkpoints/test_store.py` shows where it differs.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import os
import pathlib
import shutil
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from red_jax import errors
from red_jax.checkpoints import parts
from red_jax.runtime import hosts
from red_jax.system import folders, storage

T = TypeVar("T")

_LOG = logging.getLogger(__name__)
_KEPT = 2
_UNFINISHED = ".orbax-checkpoint-tmp"
_SHARDED_SAVES = itertools.count()


class _DamageError(Exception):
    """A checkpoint's files can be read, but they do not hold a checkpoint."""


class BackgroundWriter:
    """Writes one thing at a time while training goes on. Nothing is written after a failure."""

    def __init__(self, publish: Callable[[], None] = lambda: None) -> None:
        self._publish = publish
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._running: concurrent.futures.Future[None] | None = None

    def start(self, write: Callable[[], None]) -> None:
        def write_and_publish() -> None:
            write()
            if hosts.is_leader():
                self._publish()

        self.wait()
        self._running = self._thread.submit(write_and_publish)

    def wait(self) -> None:
        if self._running:
            self._running.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()


class CheckpointStore:
    """Keeps the two newest steps. A step's folder gets its name only once it is complete."""

    def __init__(
        self,
        folder: pathlib.Path,
        background: BackgroundWriter | None = None,
        shared: folders.Folder | None = None,
    ) -> None:
        """`shared` is the folder's parent, through which the hosts pass each other their files."""
        self._folder, self._background = folder.resolve(), background or BackgroundWriter()
        self._shared = shared or folders.Folder(folder.parent)
        if hosts.is_leader():
            self._folder.mkdir(parents=True, exist_ok=True)
            for unfinished in self._folder.glob(f"*{_UNFINISHED}*"):
                shutil.rmtree(unfinished)

    def save(self, step: int, arrays: Any, facts: dict[str, Any]) -> None:
        """Returns as soon as host 0 has copied the arrays, and writes them in the background."""
        if not hosts.is_leader():
            return
        self._background.wait()
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(jax.tree.map(np.array, arrays)),
            facts=ocp.args.JsonSave(facts),
        )

        def write() -> None:
            with self._saving(step), _checkpointer() as checkpointer:
                checkpointer.save(self._folder / str(step), items, force=True)
                for marker in (self._folder / str(step)).rglob(parts.COMMIT_MARKER):
                    marker.write_bytes(b"")
                self._prune()

        self._background.start(write)

    def save_shards(self, step: int, arrays: Any, facts: dict[str, Any]) -> None:
        """Does what `save` does, with every host writing the shards that it holds."""
        self._background.wait()
        hosts.all_gather(None)  # Reports any host's failure to write the step before.
        new, name = self._folder / f"{step}{_UNFINISHED}", f"shards_{next(_SHARDED_SAVES)}"
        handler = _shard_handler()
        with self._saving(step):
            (new / "arrays").mkdir(parents=True, exist_ok=True)
            target = folders.any_path(str(new / "arrays"))
            pending = asyncio.run(handler.async_save(target, args=ocp.args.PyTreeSave(arrays)))

        def write_own() -> None:
            for future in pending or ():
                future.result()
            if not hosts.is_leader():
                self._shared.send(new, f"{self._folder.name}/{step}")
                self._shared.evict(new)

        def write() -> None:
            with self._saving(step):
                if hosts.all_succeed(name, write_own) and hosts.is_leader():
                    if not isinstance(self._shared, folders.Mirror):  # It has every host's files.
                        handler.finalize(target)
                    storage.write_json(new / "facts" / "metadata", facts)
                    handlers = {
                        "arrays": handler.typestr(),
                        "facts": ocp.JsonCheckpointHandler.typestr(),
                    }
                    storage.write_json(new / folders.STEP_MARKER, {"item_handlers": handlers})
                    new.rename(self._folder / str(step))
                    self._prune()

        self._background.start(write)

    def newest_facts(self) -> dict[str, Any] | None:
        def read(step: int) -> dict[str, Any]:
            return storage.read_json(self._folder / str(step) / "facts" / "metadata")

        return hosts.from_leader(lambda: self._newest(read)[1])

    def newest_arrays(self, shapes: Any) -> Any | None:
        """Gives every host the arrays of the newest step that is intact, in its own memory."""
        step, arrays = None, None
        if hosts.is_leader():
            step, arrays = self._newest(lambda step: self._restore(step, shapes))
        step = hosts.all_gather(step)[0]
        if step is not None and not hosts.is_leader():
            self._shared.pull(f"{self._folder.name}/{step}")
            arrays = self._restore(step, shapes)
            self._shared.evict(self._folder / str(step))
        hosts.all_gather(None)
        return arrays

    def drop_newest(self) -> None:
        """Goes back to the step before, if there is one."""
        if hosts.is_leader() and len(steps := self._steps()) > 1:
            self._remove(steps[-1])

    def _steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.iterdir() if path.name.isdigit())

    def _prune(self) -> None:
        for step in self._steps()[:-_KEPT]:
            self._remove(step)

    def _remove(self, step: int) -> None:
        """Renames the step first, so that a kill leaves no half of it."""
        shutil.rmtree((self._folder / str(step)).rename(self._folder / f"{step}{_UNFINISHED}"))

    @contextlib.contextmanager
    def _saving(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise errors.UserError(
                f"Step {step} could not be saved in {self._folder} ({errors.system_cause(error)}). "
                "The checkpoints before it are intact, and the same command resumes from them."
            ) from error

    def _restore(self, step: int, shapes: Any) -> Any:
        return parts.read_arrays(self._folder / str(step), shapes)

    def _newest(self, read: Callable[[int], T]) -> tuple[int, T] | tuple[None, None]:
        """Reads the newest intact step, and sets aside any damaged ones after it."""
        damaged: dict[int, str] = {}
        for step in reversed(self._steps()):
            try:
                value = self._read_twice(step, read)
            except _DamageError as error:
                damaged[step] = str(error)
                continue
            for newer, cause in damaged.items():
                aside = self._folder / f"{newer}.damaged-{uuid.uuid4().hex[:8]}"
                (self._folder / str(newer)).rename(aside)
                _LOG.warning(
                    "Checkpoint %d is damaged (%s), so it is set aside as %s. Using %d.",
                    *(newer, cause, aside.name, step),
                )
            return step, value
        if damaged:
            raise errors.UserError(
                f"No checkpoint in {self._folder} can be read ({damaged[max(damaged)]}). "
                "Restore the folder from a copy, or choose another --workdir."
            )
        return None, None

    def _read_twice(self, step: int, read: Callable[[int], T]) -> T:
        """A step is damaged only if it fails again after every byte of it has been read."""
        with contextlib.suppress(Exception):
            return read(step)
        try:
            for root, _, files in os.walk(self._folder / str(step), onerror=folders.raise_error):
                storage.fingerprint_files(*(pathlib.Path(root, file) for file in files))
            try:
                return read(step)
            except MemoryError:
                raise
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                raise _DamageError(errors.first_line(error)) from error
        except (OSError, MemoryError) as error:
            raise errors.UserError(
                f"Checkpoint {step} in {self._folder} cannot be read for now ({error!r}). "
                "Nothing was changed. Remove the cause, and run the same command again."
            ) from error


def _checkpointer() -> ocp.Checkpointer:
    alone = parts.on_this_host()
    options = ocp.CompositeOptions(multiprocessing_options=alone)
    handler = ocp.CompositeCheckpointHandler(composite_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _shard_handler() -> ocp.PyTreeCheckpointHandler:
    """Each shard is written by one device. Dividing it further would compile for single devices."""
    arrays = ocp.type_handlers.ArrayHandler(use_replica_parallel=False)
    registry = ocp.type_handlers.create_type_handler_registry((jax.Array, arrays))
    return ocp.PyTreeCheckpointHandler(type_handler_registry=registry)
