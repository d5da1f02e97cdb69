"""Hidden folders for work in progress. A lock tells a live writer's from a killed writer's."""

import contextlib
import glob
import pathlib
import shutil
import uuid
from collections.abc import Iterable, Iterator

import filelock

_SUFFIX = f"{'[0-9a-f]' * 8}.partial"
_LOCK, _WORK = "lock", "work"


@contextlib.contextmanager
def beside(path: pathlib.Path, *, to_fill: bool = False) -> Iterator[pathlib.Path]:
    """Yields a private folder from which files can be moved to `path` or, with `to_fill`, into it.

    It is in `path` only if nothing can be moved there from outside, as with a mount point.
    """
    home = path if to_fill else path.parent
    home.mkdir(parents=True, exist_ok=True)
    for place in {home, path.parent}:
        _remove_abandoned(place.glob(f".{glob.escape(path.name)}.{_SUFFIX}"))
    folder = home / f".{path.name}.{uuid.uuid4().hex[:8]}.partial"
    folder.mkdir(mode=0o700)
    with contextlib.suppress(OSError):
        folder = folder.rename(path.parent / folder.name)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with contextlib.suppress(OSError):  # Where there are no locks, nothing counts as abandoned.
            stack.enter_context(filelock.FileLock(folder / _LOCK))
        (folder / _WORK).mkdir()
        yield folder / _WORK


def remove_abandoned(folder: pathlib.Path) -> None:
    """Removes what killed writers left anywhere under a folder."""
    _remove_abandoned(folder.rglob(f".*.{_SUFFIX}"))


def _remove_abandoned(found: Iterable[pathlib.Path]) -> None:
    for leftover in list(found):
        with contextlib.suppress(OSError):  # It is locked, gone, or another user's.
            if leftover.is_file():
                leftover.unlink()
            # A folder with no work in it may be one that its writer is about to lock.
            elif any(one.name != _LOCK for one in leftover.iterdir()):
                with filelock.FileLock(leftover / _LOCK, blocking=False):
                    pass
                shutil.rmtree(leftover)
