"""The saved-model format: `model.json`, a model card, and a folder for each part."""

import contextlib
import dataclasses
import os
import pathlib
from typing import Any

from red_jax import errors, labels
from red_jax.checkpoints import hub
from red_jax.config import settings
from red_jax.corpora import seen, sources, starter
from red_jax.system import folders, paths, provenance, storage

FORMAT = 3  # Format 2 added decoders, and 3 changed their layout: `format_2.py` reads the older.
MANIFEST = "model.json"
CARD = "README.md"
EXPORTED = "red_jax.json"  # An export's copy of the manifest, under a name that `find` passes over.
_CONFIG = "config.json"
# The two saved models of a work folder: the best so far, and the one that a finished run leaves.
BEST = "best"
FINAL = "model"
RUN = "run.json"  # The work folder's own record, which is private and so may hold local paths.
INCLUDED = "included"  # The name of the model that comes with the package.
INCLUDED_FOLDER = pathlib.Path(errors.__file__).with_name(INCLUDED)


class NotSavedError(errors.UserError):
    """The address has a checkpoint in Transformers' layout, and no saved model."""


@dataclasses.dataclass(frozen=True)
class SavedModel:
    folder: pathlib.Path
    config: dict[str, Any]
    parts: tuple[str, ...]
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)  # Older models have none.

    def part(self, kind: str) -> pathlib.Path:
        """Returns the folder of a part that the caller cannot do without."""
        if kind not in self.parts:
            raise errors.UserError(
                f"{self.folder} has no {kind}: it holds only {', '.join(self.parts)}. "
                "Name a model that was trained from a config that has one."
            )
        return self.folder / kind

    def origin(self, kind: str) -> dict[str, Any]:
        """Returns the record of what a part was trained on, which is empty in an older model."""
        return self.provenance.get("parts", {}).get(kind, {})

    def labeller_notice(self) -> str | None:
        """Returns a sentence to show beside its labels, if they come from invented text."""
        run, names = settings.from_config(self.config), []
        for kind in filter(self.parts.__contains__, settings.PUBLIC_SETS):
            corpus = self.origin(kind).get("corpus") or {
                "source": settings.source_of(run, kind).source
            }
            names += [labels.LABELLERS[kind]] * (corpus["source"] in starter.NAMES)
        notice = (
            "learned from invented, model-labelled text, so the labels are only a demonstration."
        )
        return f"This model's {' and '.join(names)} {notice}" if names else None

    def training_prompts(self) -> set[int] | None:
        """Returns their hashes. A model that stored none needs its source, as it was then."""
        if (stored := seen.read(self.folder)) is not None:
            return set(stored.tolist())
        reading = settings.from_config(self.config).data.reading()
        with contextlib.suppress(errors.UserError):
            then = self.provenance.get("corpus", {}).get("fingerprint")
            if not then or then in sources.fingerprints(**reading):
                return seen.in_training(sources.read(**reading, skip_oversized=True))
        return None

    def write_manifest(self, given: dict[str, Any] | None = None) -> None:
        """`given` is the config as the user gave it, before the run chose its open values."""
        manifest: dict[str, Any] = {"format": FORMAT, "parts": self.parts, "labels": labels.LABELS}
        manifest |= {"config": self.config, "given": given or self.config}
        manifest |= {"provenance": self.provenance}
        storage.write_json(self.folder / MANIFEST, provenance.without_local_paths(manifest))


def find(path: str | os.PathLike[str]) -> SavedModel:
    """Opens a saved model, the best one so far in a work folder, or one on the hub."""
    if path == INCLUDED:
        return _read(INCLUDED_FOLDER)
    address = os.fspath(path)
    files = MANIFEST, CARD, _CONFIG, EXPORTED, seen.FILE, *(f"{kind}/*" for kind in settings.RUNS)
    if fetched := hub.fetch_saved_model(address, files):
        if not (fetched / MANIFEST).exists():
            _refuse_checkpoint(folders.at(fetched), path)
            raise errors.UserError(f"{path} is not a red_jax model: it has no {MANIFEST}.")
        return _read(fetched)
    for name in ("", BEST, FINAL):  # The manifest first, so that a bucket sends one model alone.
        folder = os.path.join(address, name)  # noqa: PTH118  # pathlib would spoil `gs://`.
        if folders.at(folder).read(MANIFEST) is not None:
            return _read(folders.local(folder))
    _refuse_checkpoint(folders.at(address), path)
    if not paths.in_bucket(address) and not folders.local(address).is_dir():
        raise errors.UserError(f"There is no folder {path}. Name a saved model or a work folder.")
    raise errors.UserError(
        f"{path} is not a saved model, since it has no {MANIFEST}. If it is a run that is still "
        "in its early stages, wait for its first checkpoint."
    )


def upgraded_config(config: dict[str, Any], format: int) -> dict[str, Any]:
    """In format 1, the source `starter` was today's `starter_v1`."""
    new = {k: upgraded_config(v, format) if isinstance(v, dict) else v for k, v in config.items()}
    return new | {"source": starter.V1} if format == 1 and new.get("source") == "starter" else new


def read_manifest(path: pathlib.Path) -> dict[str, Any]:
    """Returns the checked content of a `model.json`. In a work folder, it has its paths again."""
    manifest = storage.read_json(path, FORMAT)
    for key, kind in (("config", dict), ("parts", list), ("labels", list)):
        if not isinstance(manifest.get(key), kind):
            raise errors.UserError(f"{path} is damaged: it has no {key!r}.")
    if tuple(manifest["labels"]) != labels.LABELS:
        raise errors.UserError(f"{path} lists other labels than the 41 of red_jax.")
    if any(part not in list(settings.RUNS) for part in manifest["parts"]):
        raise errors.UserError(f"{path} lists other parts than {', '.join(settings.RUNS)}.")
    manifest["config"] = upgraded_config(manifest["config"], manifest["format"])
    model = path.absolute().parent
    if model.name in (BEST, FINAL) and (run := model.with_name(RUN)).exists():
        return provenance.with_local_paths(manifest, storage.read_json(run))
    return manifest


def _refuse_checkpoint(folder: folders.Folder, path: str | os.PathLike[str]) -> None:
    if folder.read(EXPORTED) is not None:
        raise errors.UserError(f"{path} is an export. Name the saved model that it came from.")
    if folder.read(_CONFIG) is not None:
        raise NotSavedError(
            f"{path} is a Transformers checkpoint and not a red_jax model: it has no {MANIFEST}."
        )


def _read(folder: pathlib.Path) -> SavedModel:
    manifest = read_manifest(folder / MANIFEST)
    facts = manifest.get("provenance", {})
    return SavedModel(folder, manifest["config"], tuple(manifest["parts"]), facts)
