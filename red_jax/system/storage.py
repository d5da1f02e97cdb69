"""Atomic writes, versioned JSON files, and fingerprints."""

import contextlib
import hashlib
import json
import os
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from red_jax import errors
from red_jax.system import permissions, scratch

Check = Callable[[], object]  # Called just before a file is replaced, and raises to prevent that.


@contextlib.contextmanager
def atomic_replace(path: pathlib.Path, check: Check | None = None) -> Iterator[pathlib.Path]:
    """Yields a hidden path. The file or folder written there replaces `path` on success.

    It takes the permissions of what it replaces. Of several writers, the last to finish wins.
    """
    with scratch.beside(path) as work:
        new = work / "new"
        yield new
        if new.is_file():
            with new.open("rb") as file:
                os.fsync(file.fileno())
        permissions.inherit(path, new)
        if check:
            check()
        if new.is_dir() and path.is_dir():  # A folder cannot be renamed over another.
            _rename_all([(path, work / "old"), (new, path)])
        else:
            new.replace(path)


@contextlib.contextmanager
def replace_files(
    folder: pathlib.Path, names: Sequence[str], check: Check
) -> Iterator[pathlib.Path]:
    """Yields a hidden folder. On success, its files arrive in `folder`, ending with `names`.

    The old files of those names all leave before the new ones arrive, so that not even a kill
    between two renames leaves some of each. Other files stay. A folder that exists may be a mount
    point or a shell's own, so it is never replaced.
    """
    folder = folder.resolve()
    with scratch.beside(folder, to_fill=folder.exists()) as work:
        (new := work / "new").mkdir()
        (old := work / "old").mkdir()
        yield new
        others = [file.name for file in new.iterdir() if file.name not in names]
        arriving = [(new / n, folder / n) for n in (*others, *names) if (new / n).exists()]
        for file, replaced in arriving:
            permissions.inherit(replaced, file)
        check()
        leaving = [(folder / name, old / name) for name in names if (folder / name).is_file()]
        _rename_all([*reversed(leaving), *arriving] if folder.exists() else [(new, folder)])


def unchanged(path: pathlib.Path) -> Check:
    """Returns a check that nothing has made, written to or replaced `path` since this call."""

    def stamp() -> tuple[int, ...] | None:
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    before = stamp()

    def check() -> None:
        if stamp() != before:
            raise errors.UserError(
                f"Another program has written {path} since this command began, so it is left as "
                "it is. Run the command again when the other has finished."
            )

    return check


def write_text(path: pathlib.Path, text: str) -> None:
    with atomic_replace(path) as partial:
        partial.write_text(text, "utf-8")


def write_json(path: pathlib.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: pathlib.Path, newest_format: int | None = None) -> dict[str, Any]:
    """Reads a JSON object. If it is one of our formats, checks that we can read its version."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise errors.UserError(f"{path} is missing. Copy the whole folder again.") from None
    except ValueError as error:
        raise errors.UserError(f"{path} is damaged: {error}.") from None
    if not isinstance(value, dict):
        raise errors.UserError(f"{path} is damaged: it is not a JSON object.")
    if newest_format is not None:
        version = value.get("format")
        if not isinstance(version, int):
            raise errors.UserError(f"{path} has no format version, so red_jax did not write it.")
        check_version(str(path), version, newest_format)
    return value


def check_version(subject: str, version: int, newest: int) -> None:
    """Refuses a format that a later release wrote."""
    if version > newest:
        raise errors.UserError(
            f"{subject} has format {version}, and this red_jax reads up to format {newest}. "
            "Upgrade red_jax."
        )


def fingerprint(value: Any) -> str:
    """Returns a digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def fingerprint_files(*paths: pathlib.Path) -> str:
    """Returns a digest of the files' contents."""
    return fingerprint([checksum(path) for path in paths])


def checksum(path: pathlib.Path) -> str:
    """Returns the SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _rename_all(moves: Sequence[tuple[pathlib.Path, pathlib.Path]]) -> None:
    """Makes all the moves or, after an error or Ctrl-C, none."""
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            undo.callback(_move_back, source, target)
            source.rename(target)
        undo.pop_all()


def _move_back(source: pathlib.Path, target: pathlib.Path) -> None:
    if not source.exists() and target.exists():
        target.rename(source)
