"""A work folder belongs to one run, which `run.json` describes."""

import contextlib
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import filelock
from flax import traverse_util

from red_jax import errors, saved_model, settings, storage

FORMAT = 1
_RECORD = "run.json"
_OUTPUTS = (
    saved_model.FINAL,
    saved_model.BEST,
    saved_model.MANIFEST,
    "checkpoints",
    "metrics.jsonl",
)
# Settings that may change between starts. Files are compared by content, not by path.
_FREE = re.compile(
    r"config\.(train\.(max_steps|epochs|patience)|decoding\..*|(.*\.)?("
    r"checkpoint_every|log_every|microbatch_rows|data\.source|trained))"
)


def stored_size(folder: pathlib.Path) -> str | None:
    """Returns the size that the folder's run took, if there is a run."""
    record = _read(folder)
    return record["config"]["size"] if record else None


def check(folder: pathlib.Path, config: settings.AnyRun) -> None:
    """Refuses a folder that holds anything but this run. It changes nothing."""
    if folder.exists() and not folder.is_dir():
        raise errors.UserError(f"--workdir={folder} is a file. Name a folder.")
    if record := _read(folder):
        # Parsing gives keys that are newer than the record their defaults.
        before = settings.from_config(record["config"]).model_dump()
        _compare(folder, {"config": before}, {"config": config.model_dump()})
    elif taken := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise errors.UserError(
            f"{folder} already has {taken[0]}, from another run or program. "
            "Choose another --workdir."
        )


@contextlib.contextmanager
def claim(folder: pathlib.Path, config: settings.AnyRun, inputs: dict[str, Any]) -> Iterator[None]:
    """Holds the folder for this run. `inputs` fingerprints the files that the run reads."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise errors.UserError(
            f"Another run is working in {folder}. Wait for it, or choose another --workdir."
        ) from None
    with lock:
        check(folder, config)
        if record := _read(folder):
            _compare(folder, record["inputs"], inputs)
        record = {"format": FORMAT, "config": config.model_dump(), "inputs": inputs}
        storage.write_json(folder / _RECORD, record)
        yield


def _read(folder: pathlib.Path) -> dict[str, Any] | None:
    return storage.read_json(folder / _RECORD, FORMAT) if (folder / _RECORD).exists() else None


def _compare(folder: pathlib.Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    old, new = (traverse_util.flatten_dict(values, sep=".") for values in (before, now))
    changed = [
        key for key in old | new if old.get(key) != new.get(key) and not _FREE.fullmatch(key)
    ]
    if changed:
        shown = [
            f"{key} was {_short(old.get(key))} and is now {_short(new.get(key))}"
            for key in changed[:4]
        ]
        more = f"; and {len(changed) - len(shown)} more" if len(changed) > len(shown) else ""
        raise errors.UserError(
            f"{folder} holds another run: {'; '.join(shown)}{more}. "
            "Choose another --workdir, or use the same settings and data to resume."
        )


def _short(value: Any) -> str:
    return value[:12] if re.fullmatch("[0-9a-f]{20,}", str(value)) else repr(value)
