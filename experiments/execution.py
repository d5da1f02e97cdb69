"""Runs a design's training and evaluation in one folder, and skips finished work."""

import dataclasses
import json
import logging
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

from etils import epath

from experiments.design import Design, Evaluation
from red_jax.config import config_flags, recipes
from red_jax.sweeps import grid, results, runner
from red_jax.system import storage

_LOG = logging.getLogger("red_jax")
_INPUTS = "asked.json"


@dataclasses.dataclass(frozen=True)
class ExperimentRunner:
    design: Design
    workdir: pathlib.Path
    precision: str = "auto"  # Of training.
    split: str = "test"
    size: int | None = None  # Replaces each evaluation's own, for a quick look at validation.

    def trial(self, name: str) -> grid.Trial:
        run, folder = self.design.runs[name], self.workdir / name
        keys = [
            f"--config.{key}={str(value).format(workdir=self.workdir)}"
            for key, value in {**run.keys, "precision": self.precision}.items()
        ]
        config = config_flags.load(*config_flags.locate(run.config), keys)
        flags = f"--config={run.config}", f"--workdir={folder}", *keys
        return grid.Trial({}, config, epath.Path(folder), flags)

    def run(self, experiment: str) -> bool:
        """Trains and evaluates what is left of an experiment, and returns whether it finished."""
        trials = list(map(self.trial, self.design.runs_for(experiment)))
        if not all(result.finished for result in runner.run(trials, runner.Trainer())):
            return False
        return all(self._evaluate(one.evaluation) for one in self.design.experiments[experiment])

    def details(self, evaluation: Evaluation) -> dict[str, Any] | None:
        """Returns the evaluation's report, if there is one for these flags and these models."""
        record = self._report(evaluation) / _INPUTS
        if not record.exists() or storage.read_json(record) != self._inputs(evaluation):
            return None
        return storage.read_json(record.with_name("details.json"))

    def training_cost(self, name: str) -> tuple[int, int, float] | None:
        """Returns a finished run's last step, its kept step, and the minutes of its updates."""
        trial = self.trial(name)
        if (kept := results.read(trial).step) is None:
            return None
        config = trial.config
        recipe = recipes.choose(config.task, config.size, config.data.source)
        batch, step, seconds = config.train.batch_size or recipe.batch_size, 0, 0.0
        for line in map(json.loads, (trial.folder / "metrics.jsonl").read_text().splitlines()):
            seconds += (line["step"] - step) * batch / line["examples_per_second"]
            step = line["step"]
        return step, kept, seconds / 60

    def _evaluate(self, evaluation: Evaluation) -> bool:
        if self.details(evaluation):
            return True
        _LOG.info("%s: evaluating.", evaluation.name)
        folder = self._report(evaluation)
        (folder / _INPUTS).unlink(missing_ok=True)
        models = [f"--model={self.workdir / name}" for name in evaluation.runs]
        flags = [*models, f"--output={folder}", *self._flags(evaluation)]
        if not _succeeds("red_jax.evaluate", *flags):
            return False
        storage.write_json(folder / _INPUTS, self._inputs(evaluation))
        return True

    def _report(self, evaluation: Evaluation) -> pathlib.Path:
        reports = "reports" if self.split == "test" else f"reports_{self.split}"
        return self.workdir / reports / evaluation.name

    def _flags(self, evaluation: Evaluation) -> list[str]:
        flags = [*evaluation.flags, f"--split={self.split}"]
        return flags if self.size is None else [*flags, f"--size={self.size}"]

    def _inputs(self, evaluation: Evaluation) -> dict[str, Sequence[Any]]:
        """Identifies an evaluation by its flags, and its models' figures and decoding."""
        trials = list(map(self.trial, evaluation.runs))
        return {
            "flags": self._flags(evaluation),
            "models": [results.read(trial).figures for trial in trials],
            "decoding": [trial.config.model_dump().get("decoding") for trial in trials],
        }


def _succeeds(module: str, *flags: str) -> bool:
    return runner.run_process([sys.executable, "-m", module, *flags]) == 0
