"""Folders that runs and hosts share: on a file system, or in a bucket.

All other code works on local files. A bucket's folder has a local mirror, which is pulled and
pushed at the few points where that matters, so the bucket needs no locks, appends or renames.
"""

import concurrent.futures
import contextlib
import functools
import os
import pathlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import filelock

from red_jax import errors
from red_jax.system import leases, paths, permissions, scratch

# Each of these marks its folder as complete, so it is uploaded last and deleted first.
STEP_MARKER = "_CHECKPOINT_METADATA"
_MARKERS = (STEP_MARKER, "manifest.ocdbt", "part.json", "model.json", "done.json")
_TRANSFERS = 16


class Folder:
    """`path` is where to work, and `place` is where others see it. On a disk they are the same."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        self.place: Any = path

    def __str__(self) -> str:
        return str(self.place)

    def read(self, name: str) -> bytes | None:
        """Returns a small file as others see it now, if there is one."""
        with self._as_user_error(), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return bytes((self.place / name).read_bytes())
        return None

    def has(self, name: str) -> bool:
        """Whether others see a file or a folder. `exists` would take a failure for "no"."""
        with self._as_user_error(), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return bool((self.place / name).stat())
        return False

    def write(self, name: str, content: bytes) -> None:
        """Writes a small file straight to where others see it."""
        with self._as_user_error():
            self.path.mkdir(parents=True, exist_ok=True)
            (self.place / name).write_bytes(content)

    @contextlib.contextmanager
    def hold(self, on_busy: Callable[[], None]) -> Iterator[None]:
        """Makes the folder private, and locks it. If it is busy, calls `on_busy` and waits."""
        permissions.private_folder(self.path)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            on_busy()
            held = lock.acquire()
        with held:
            scratch.remove_abandoned(self.path)
            yield

    def delete(self) -> None:
        """Deletes the folder for everyone."""
        shutil.rmtree(self.path, ignore_errors=True)

    def pull(self, *names: str) -> None:
        """Fetches the files that `path` lacks: all, or those under the given names."""

    def push(self) -> None:
        """Shows others what has changed in `path`. Only the folder's holder may call it."""

    def send(self, source: pathlib.Path, name: str) -> None:
        """Adds a host's files to a folder that the holder is about to complete and push."""

    def evict(self, path: pathlib.Path) -> None:
        """Deletes a folder in `path` if it is only a copy. For a host that never pushes."""

    def _as_user_error(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # A disk's own errors are clear enough.


class Mirror(Folder):
    def __init__(self, address: str) -> None:
        super().__init__(pathlib.Path(tempfile.mkdtemp(dir=_scratch().name)))
        self.place = any_path(address)
        self._lease = leases.Lease(self.place / ".lease")
        self._known: dict[str, object] = {}  # The bucket's files, and their copies' stamps.

    @contextlib.contextmanager
    def hold(self, on_busy: Callable[[], None]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with self._as_user_error():
                stack.enter_context(self._lease.hold(on_busy))
            yield

    def pull(self, *names: str) -> None:
        def download(name: str) -> None:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.place / name).copy(self.path / name, overwrite=True)
            self._known[name] = _stamp(self.path / name)

        with self._as_user_error():
            found = {file for name in names or [""] for file in self._list(name)}
            new = found - self._known.keys()
            self._known |= dict.fromkeys(new)  # The next push deletes those that are not fetched.
            _each(download, [name for name in new if not _in_incomplete_step(name, found)])

    def push(self) -> None:
        def upload(name: str) -> None:
            any_path(str(self.path / name)).copy(self.place / name, overwrite=True)
            self._known[name] = stamps[name]

        def delete(name: str) -> None:
            (self.place / name).unlink(missing_ok=True)
            del self._known[name]

        stamps = {
            name: _stamp(self.path / name)
            for name in _visible(self.path, os.walk(self.path, onerror=raise_error))
        }
        changed = [name for name, stamp in stamps.items() if self._known.get(name) != stamp]
        with self._as_user_error():
            self._lease.check()
            _each(upload, [name for name in changed if not name.endswith(_MARKERS)])
            for name in sorted(changed, key=lambda name: -name.count("/")):
                if name.endswith(_MARKERS):
                    upload(name)
            for name in self._known.keys() - stamps.keys():
                if name.endswith(STEP_MARKER):  # Other hosts may have sent files to that step.
                    self._known |= dict.fromkeys(self._list(name.rpartition("/")[0]))
            gone = self._known.keys() - stamps.keys()
            _each(delete, [name for name in gone if name.endswith(_MARKERS)])
            _each(delete, [name for name in gone if not name.endswith(_MARKERS)])

    def send(self, source: pathlib.Path, name: str) -> None:
        def upload(file: str) -> None:
            any_path(str(source / file)).copy(self.place / name / file, overwrite=True)

        with self._as_user_error():
            _each(upload, _visible(source, os.walk(source, onerror=raise_error)))

    def delete(self) -> None:
        with self._as_user_error():
            _each(lambda name: (self.place / name).unlink(), self._list(""))

    def evict(self, path: pathlib.Path) -> None:
        shutil.rmtree(path, ignore_errors=True)

    def _list(self, name: str) -> list[str]:
        try:
            if not (self.place / name).stat().is_directory:
                return [name]
        except FileNotFoundError:
            return []
        return _visible(str(self.place).removeprefix("gs://"), _walk(self.place / name))

    @contextlib.contextmanager
    def _as_user_error(self) -> Iterator[None]:
        try:
            yield
        except errors.UserError:
            raise
        except Exception as error:  # Google's client raises its own kinds.
            raise errors.UserError(
                f"{self} could not be read or written ({type(error).__name__}: "
                f"{errors.first_line(error)}). Check the bucket's name, and this machine's access."
            ) from error


def at(address: str | os.PathLike[str]) -> Folder:
    """Returns the folder at a local or a `gs://` path."""
    if paths.in_bucket(address):
        return Mirror(os.fspath(address))
    return Folder(pathlib.Path(address).expanduser())


def local(address: str | os.PathLike[str]) -> pathlib.Path:
    """Returns a file or a folder to read: the path itself, or a copy of what a bucket has there."""
    if not paths.in_bucket(address):
        return pathlib.Path(address).expanduser()
    address = os.fspath(address).rstrip("/")
    parent, _, name = address.rpartition("/")
    if not paths.in_bucket(parent):  # A whole bucket.
        parent, name = address, ""
    mirror = Mirror(parent)
    mirror.pull(name)
    return mirror.path / name


def any_path(address: str) -> Any:
    """Returns an epath, which reads and writes a bucket as it would a disk."""
    import fsspec
    from etils import epath

    # By default a listing is kept for good, which would hide what other hosts write.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(address)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="red_jax-")  # Deleted when the process ends.


def _walk(folder: Any) -> Iterator[tuple[str, list[str], list[str]]]:
    """Below its first level, fsspec's own walk takes a failed listing for an empty one."""
    _, subfolders, files = next(folder.walk(on_error=raise_error))
    yield str(folder).removeprefix("gs://"), subfolders, files
    for name in subfolders:
        with contextlib.suppress(FileNotFoundError):  # A run in progress has just deleted it.
            yield from _walk(folder / name)


def _visible(root: str | pathlib.Path, walk: Iterable[tuple[str, Any, list[str]]]) -> list[str]:
    """Lists a walk's files. Hidden ones are locks and work in progress, as are Orbax's `tmp`."""
    names = (
        pathlib.PurePath(folder, file).relative_to(root)
        for folder, _, files in walk
        for file in filter(None, files)  # A bucket's empty folder is a file without a name.
    )
    return [
        name.as_posix()
        for name in names
        if not any(part.startswith(".") or "orbax-checkpoint-tmp" in part for part in name.parts)
    ]


def _in_incomplete_step(name: str, found: set[str]) -> bool:
    """Whether the file belongs to a checkpoint whose upload or deletion was cut short."""
    return any(
        folder.name.isdigit()
        and folder.parent.name in ("checkpoints", "weights")
        and f"{folder}/{STEP_MARKER}" not in found
        for folder in pathlib.PurePosixPath(name).parents
    )


def _stamp(path: pathlib.Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _each(transfer: Callable[[str], None], names: list[str]) -> None:
    with concurrent.futures.ThreadPoolExecutor(_TRANSFERS) as pool:
        list(pool.map(transfer, names))


def raise_error(error: OSError) -> None:
    """The error handler for a walk, which by default leaves out what it cannot list."""
    raise error
