"""A work folder belongs to one run, which `run.json` describes."""

import contextlib
import re
import time
import uuid
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

from flax import traverse_util

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.config import settings
from red_jax.pipeline import cache, migration, resolved
from red_jax.runtime import hosts
from red_jax.system import folders, paths, storage
from red_jax.system.folders import Folder

FORMAT = 3
_RECORD = saved_model.RUN
_SHARING_SECONDS = 5  # A network file system may be slow to show a new file.
_OUTPUTS = (
    saved_model.FINAL,
    saved_model.BEST,
    saved_model.MANIFEST,
    "checkpoints",
    "metrics.jsonl",
)
# Settings that may change between starts. Files are compared by content, not by path.
_FREE = re.compile(
    r"config\.(train\.(max_steps|epochs|patience)|(decoding|mesh)\..*|(.*\.)?("
    rf"{'|'.join(settings.NEUTRAL_KEYS)}|data\.source|trained))"
)


def stored_size(folder: Folder) -> str | None:
    """Returns the size that the folder's run took, if there is a run."""
    record = _read(folder)
    return record["config"]["size"] if record else None


def stored_corpora(folder: Folder) -> list[str]:
    """Returns the fingerprints of the corpora that the folder's run began on, if there is a run."""
    inputs = record["inputs"].values() if (record := _read(folder)) else ()
    return [part["corpus"] for part in inputs if "corpus" in part]


def stored_code(folder: Folder) -> dict[str, str] | None:
    """Returns the digests of the code that the folder's run began with, if there is a run."""
    if not (record := _read(folder)):
        return None
    return record.get("code") or dict.fromkeys(cache.digests(), migration.UNDIGESTED)


def with_stored_defaults(
    folder: Folder, config: settings.AnyRun, flagged: Collection[str]
) -> settings.AnyRun:
    """Gives a run the defaults, the splits and the starter corpus that it began with."""
    if not (record := _read(folder)):
        return config
    return migration.with_stored_defaults(config, _given(record), flagged, _began_with(record))


def with_stored_values(folder: Folder, config: settings.AnyRun) -> settings.AnyRun:
    """Fills what the config leaves open with the values that the folder's run has chosen."""
    if not (record := _read(folder)):
        return config
    return resolved.resume(config, _given(record), settings.from_config(record["config"]))


def store_values(folder: Folder, config: settings.AnyRun) -> None:
    """Records the values chosen so far. The next push shows them."""
    path = folder.path / _RECORD
    storage.write_json(path, storage.read_json(path) | {"config": config.model_dump()})


def check(folder: Folder, config: settings.AnyRun) -> None:
    """Refuses a folder that holds anything but this run. It changes nothing."""
    if folder.path.is_file():
        raise errors.UserError(f"--workdir={folder} is a file. Name a folder.")
    if record := _read(folder):
        # A flag may spell out a value that the run chose itself.
        chosen, now = resolved.flat(settings.from_config(record["config"])), resolved.flat(config)
        same = {key: value for key, value in now.items() if value == chosen.get(key)}
        before = resolved.flat(_given(record)) | same
        _compare(folder, {"config": before}, {"config": now})
    elif taken := [name for name in _OUTPUTS if folder.has(name)]:
        raise errors.UserError(
            f"{folder} already has {taken[0]}, from another run or program. "
            "Choose another --workdir."
        )


def check_hosts(folder: Folder, config: settings.AnyRun) -> None:
    """Refuses hosts that differ in their config, or do not share the work folder and the cache."""
    if hosts.count() == 1:
        return
    configs = hosts.all_gather(storage.fingerprint(config.model_dump()))
    if len(set(configs)) > 1:
        raise errors.UserError("The hosts have different configs. Give all the same command.")
    check_shared(folder, "the work folder", "--workdir")
    check_shared(folders.at(paths.stages()), "the cache", "RED_JAX_CACHE")


@contextlib.contextmanager
def hold(folder: Folder, config: settings.AnyRun, inputs: dict[str, Any]) -> Iterator[None]:
    """Locks the folder for this run. `inputs` fingerprints the files that the run reads."""

    def refuse() -> NoReturn:
        raise errors.UserError(
            f"Another run is working in {folder}. Wait for it, or choose another --workdir."
        )

    def take() -> None:
        stack.enter_context(folder.hold(refuse))
        check(folder, config)
        began = _began_with(record) if (record := _read(folder)) else FORMAT
        if record:
            before, start = record["inputs"], inputs.get("generator", {}).get("starting weights")
            if began < 3 and start:  # Format 2 fingerprinted a decoder's tokenizer in another way.
                before["generator"]["tokenizer"] = inputs["generator"]["tokenizer"]
            _compare(folder, before, inputs)
        folder.pull(*_OUTPUTS)
        record = {
            "format": FORMAT,
            "began_with": began,
            "config": with_stored_values(folder, config).model_dump(),
            "given": config.model_dump(),
            "inputs": inputs,
            "code": stored_code(folder) or cache.digests(),
        }
        storage.write_json(folder.path / _RECORD, record)
        folder.push()

    with contextlib.ExitStack() as stack:
        hosts.from_leader(take)
        yield


def check_shared(folder: Folder, what: str, setting: str) -> None:
    """Refuses a folder in which some host does not see what host 0 writes."""
    name = hosts.from_leader(lambda: f".shared-{uuid.uuid4().hex}")
    if hosts.is_leader():
        folder.write(name, b"")
    hosts.all_gather(None)
    deadline = time.monotonic() + _SHARING_SECONDS
    while folder.read(name) is None and time.monotonic() < deadline:
        time.sleep(0.5)
    seen = hosts.all_gather(folder.read(name) is not None)
    hosts.from_leader(lambda: (folder.place / name).unlink())
    if not all(seen):
        raise errors.UserError(
            f"Host {seen.index(False)} does not share {what}, {folder}, with host 0. Set {setting} "
            "to a gs:// path, or to a file system that all hosts mount."
        )


def _given(record: dict[str, Any]) -> settings.AnyRun:
    """The config as the user gave it. Parsing adds the keys that are newer than the record."""
    return settings.from_config(record.get("given", record["config"]))


def _began_with(record: dict[str, Any]) -> int:
    return record.get("began_with", record["format"])


def _read(folder: Folder) -> dict[str, Any] | None:
    if folder.read(_RECORD) is None:
        return None
    return storage.read_json(folder.place / _RECORD, FORMAT)


def _compare(folder: Folder, before: dict[str, Any], now: dict[str, Any]) -> None:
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
