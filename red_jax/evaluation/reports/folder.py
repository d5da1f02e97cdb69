"""The folder that a report is written to."""

import contextlib
import pathlib
import tempfile
from collections.abc import Sequence

from red_jax import errors
from red_jax.system import overwrites, storage

# Each kind of report has a `report.html`, so no two can share a folder. For each file that gives a
# folder's kind away, this has the kind and the JSON file of its report.
_KINDS = {
    "details.json": ("an evaluation", "details.json"),
    "statistics.json": ("an analysis", "statistics.json"),
    "study.sqlite": ("a rating study", "report.json"),
}


def check_output(
    output: str, names: Sequence[str], newest_format: int, inputs: Sequence[str]
) -> pathlib.Path:
    """Checks, before any work, that writing `names` would replace at most an earlier report.

    The first name is that of the JSON file which holds the report's format version.
    """
    if "://" in output:
        raise errors.UserError(f"--output={output} is not a local folder. Name one, and copy it.")
    folder = pathlib.Path(output).expanduser()
    if folder.exists() and not folder.is_dir():
        raise errors.UserError(f"--output={output} is a file. Name a folder.")
    read = {pathlib.Path(path).expanduser().resolve() for path in inputs}
    if any(folder.resolve().is_relative_to(path) for path in read if path.is_dir()):
        raise errors.UserError(
            f"--output={output} is within the input, where a report would be taken for data. "
            "Name another folder."
        )
    overwrites.refuse([folder / name for name in names], inputs)
    check_owner(folder, names, newest_format)
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise errors.UserError(
            f"Nothing can be written in {nearest} ({error.strerror}). Name another --output."
        ) from None
    return folder


def check_owner(folder: pathlib.Path, names: Sequence[str], newest_format: int) -> None:
    """Refuses a folder that has another kind of report, or any of `names` without our report."""
    advice = "Move it away, or name another folder."
    for name, (kind, first) in _KINDS.items():
        if first != names[0] and (folder / name).exists():
            raise errors.UserError(
                f"{folder} holds {kind} ({name}), whose report.html would be replaced. {advice}"
            )
    taken = [folder / name for name in names if (folder / name).exists()]
    if folder / names[0] in taken:
        storage.read_json(folder / names[0], newest_format)
    elif taken:
        raise errors.UserError(
            f"{taken[0]} is not from this command, and would be replaced. {advice}"
        )


def replace(
    folder: pathlib.Path, names: Sequence[str], newest_format: int
) -> contextlib.AbstractContextManager[pathlib.Path]:
    """Yields a hidden folder for a report, which replaces the earlier one once it is complete."""
    return storage.replace_files(folder, names, lambda: check_owner(folder, names, newest_format))
