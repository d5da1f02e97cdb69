"""Reads finished trials from their work folders, and ranks them."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.config import config_flags, settings, user_functions
from red_jax.corpora import sources
from red_jax.evaluation.reports import tables
from red_jax.sweeps.grid import Trial
from red_jax.system import folders, provenance, storage

# The metric that selects each task's best checkpoint, and its sign: 1 if lower is better.
SELECTED_BY = {
    "emobert": ("accuracy", -1),
    "epitome": ("macro_f1", -1),
    "predictor": ("loss", 1),
    "generator": ("loss", 1),
}


@dataclasses.dataclass(frozen=True)
class Result:
    trial: Trial
    status: str
    step: int | None = None
    figures: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.step is not None


def read(trial: Trial) -> Result:
    """Returns the trial's figures, if its folder has a finished model of its config and data."""
    model = trial.folder / saved_model.FINAL
    if not folders.at(trial.folder).has(f"{saved_model.FINAL}/{saved_model.MANIFEST}"):
        return Result(trial, "not finished")
    from red_jax.pipeline import migration, workdir  # They import JAX, which is slow for --help.

    try:
        manifest = storage.read_json(model / saved_model.MANIFEST, saved_model.FORMAT)
        flagged = dict(config_flags.overrides(trial.flags[2:]))  # After --config and --workdir.
        record = workdir.read(folders.at(trial.folder))
        wanted = migration.with_stored_defaults(record, trial.config, flagged)
        given = saved_model.upgraded_config(
            manifest.get("given") or manifest["config"], manifest["format"]
        )
        stored = settings.from_config(provenance.with_local_paths(given, wanted.model_dump()))
        origins = manifest.get("provenance", {}).get("parts", {})
        if stored.replace(mesh=wanted.mesh) != wanted or _has_other_code(wanted, origins):
            return Result(trial, "has other settings")  # `train` resumes it or says what differs.
        if _has_other_data(wanted, origins):
            return Result(trial, "has other data")
        steps = (model / trial.config.task / "weights").iterdir()
        step = max((path for path in steps if path.name.isdigit()), key=lambda p: int(p.name))
        report = storage.read_json(step / "facts" / "metadata")
        return Result(trial, "finished", report["step"], report["validation"])
    except (ValueError, KeyError, FileNotFoundError) as error:
        return Result(trial, f"unreadable: {errors.first_line(error)}")


def rank(results: Sequence[Result]) -> list[Result]:
    """Returns the best trial first, and unfinished ones last."""
    figure, sign = _criterion(results[0].trial)
    return sorted(results, key=lambda r: (not r.finished, sign * r.figures.get(figure, 0)))


def table(results: Sequence[Result]) -> tables.Table:
    """Returns a row for each trial, in order of rank."""
    first = results[0].trial
    figure, sign = _criterion(first)
    names = list(dict.fromkeys([figure, *(name for r in results for name in r.figures)]))
    rows = [
        [*map(str, r.trial.values.values()), *map(r.figures.get, names), r.step, r.status]
        for r in rank(results)
    ]
    caption = f"Validation figures, by {figure}, {'lowest' if sign > 0 else 'highest'} first."
    return tables.Table(caption, [*first.values, *names, "step", "status"], rows)


def _has_other_code(config: settings.AnyRun, origins: Mapping[str, Any]) -> bool:
    own = user_functions.load(config.loss) if isinstance(config, settings.GeneratorRun) else {}
    return origins.get("generator", {}).get("code", {}) != user_functions.fingerprints(own)


def _has_other_data(config: settings.AnyRun, origins: Mapping[str, Any]) -> bool:
    """Whether a corpus that the trial learned from has been edited since."""
    for kind, origin in origins.items():
        now = sources.fingerprints(**settings.source_of(config, kind).reading())
        with contextlib.suppress(errors.UserError):  # The table may be read on another machine.
            if not origin.get("borrowed") and origin["corpus"]["fingerprint"] not in now:
                return True
    return False


def _criterion(trial: Trial) -> tuple[str, int]:
    losses_differ = any(key.startswith(("loss.", "config")) for key in trial.values)
    if trial.config.task == "generator" and losses_differ:
        return "perplexity_given_labels", 1  # Each trial's loss is on a scale of its own.
    return SELECTED_BY[trial.config.task]
