"""The check, shared by every command, that no output replaces one of the command's inputs."""

import contextlib
import os
import pathlib
import re
import stat
from collections.abc import Iterable

from red_jax import errors

Path = str | os.PathLike[str]
STANDARD_OUTPUT = "/dev/stdout"


def refuse(outputs: Iterable[Path], inputs: Iterable[Path | None], flag: str = "--output") -> None:
    """Raises if an output is an input by any name or link, or is a file in an input's folder.

    An output that is a folder stands for one that will be emptied. An input that is not on this
    machine, such as a corpus's name, is never at risk.
    """
    read = [_expanded(path) for path in inputs if path]
    for output in map(_expanded, outputs):
        for path in read:
            if path.exists() and any(is_same(output, one) for one in path.resolve().parents):
                raise errors.UserError(
                    f"{path} is in a folder that would be emptied. Move it away."
                )
            if _replaces(output, path):
                kind = "is part of the input" if path.is_dir() else "is an input"
                name = path if output == pathlib.Path(STANDARD_OUTPUT) else output
                raise errors.UserError(
                    f"{name} {kind}, and would be replaced. Name another {flag}."
                )


def is_same(first: Path, second: Path) -> bool:
    """Tells whether two names lead to one file or folder that exists."""
    with contextlib.suppress(OSError):
        return _expanded(first).samefile(_expanded(second))
    return False


def descriptor(path: pathlib.Path) -> int | None:
    """Returns the open file that a path such as /dev/stdout stands for, if it is one."""
    if named := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", str(path.absolute())):
        return int(named[1])
    for number in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(number)):
                return number
    return None


def _replaces(output: pathlib.Path, path: pathlib.Path) -> bool:
    try:
        status = (target := output.resolve()).stat()
    except (OSError, RuntimeError):  # A loop of links gives the second.
        return False
    # A shell has just made the empty file to which it redirects the output.
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return False
    if any(is_same(one, path) for one in (target, output.parent, *target.parents)):
        return True
    return any(is_same(target, one) for one in path.rglob("*"))  # A folder may hold links.


def _expanded(path: Path) -> pathlib.Path:
    return pathlib.Path(path).expanduser()
