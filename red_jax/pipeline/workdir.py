"""A work folder belongs to one run, which `run.json` describes."""

import contextlib
import re
import time
import uuid
from collections.abc import Iterator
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


def read(folder: Folder) -> dict[str, Any]:
    """Returns the record of the folder's run, which is empty if there is none."""
    if folder.read(_RECORD) is None:
        return {}
    return migration.upgraded(storage.read_json(folder.place / _RECORD, FORMAT))


def with_stored_values(folder: Folder, config: settings.AnyRun) -> settings.AnyRun:
    """Fills what the config leaves open with the values that the folder's run has chosen."""
    if not (record := read(folder)):
        return config
    return resolved.resume(config, *_configs(record))


def store_values(folder: Folder, config: settings.AnyRun) -> None:
    """Records the values chosen so far. The next push shows them."""
    path = folder.path / _RECORD
    storage.write_json(path, storage.read_json(path) | {"config": config.model_dump()})


def check(folder: Folder, config: settings.AnyRun) -> None:
    """Refuses a folder that holds anything but this run. It changes nothing."""
    if folder.path.is_file():
        raise errors.UserError(f"--workdir={folder} is a file. Name a folder.")
    if record := read(folder):
        # A flag may spell out a value that the run chose itself.
        given, chosen, now = map(resolved.flat, (*_configs(record), config))
        same = {key: value for key, value in now.items() if value == chosen.get(key)}
        _compare(folder, {"config": given | same}, {"config": now})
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
        if before := read(folder):
            _compare(folder, migration.comparable_inputs(before, inputs), inputs)
        folder.pull(*_OUTPUTS)
        record = {
            "format": FORMAT,
            "began_with": before.get("began_with", FORMAT),
            "config": with_stored_values(folder, config).model_dump(),
            "given": config.model_dump(),
            "inputs": inputs,
            "code": before.get("code") or cache.digests(),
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


def _configs(record: dict[str, Any]) -> tuple[settings.AnyRun, settings.AnyRun]:
    """The config as the user gave it, and as the run resolved it. Parsing adds any newer keys."""
    return settings.from_config(record["given"]), settings.from_config(record["config"])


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
