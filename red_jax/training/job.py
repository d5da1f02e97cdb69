"""All that the training loop is given."""

import dataclasses
import math
import pathlib
from collections.abc import Callable

from red_jax import errors
from red_jax.config import recipes
from red_jax.features.examples import Examples
from red_jax.models.inputs import Params
from red_jax.runtime.hardware import Hardware
from red_jax.system import folders
from red_jax.tasks import base


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    task: base.Task
    initial_params: Callable[[], Params]
    training: Examples
    validation: Examples
    schedule: recipes.Schedule
    hardware: Hardware
    folder: pathlib.Path  # Gets checkpoints/, metrics.jsonl and tensorboard/.
    best_folder: pathlib.Path  # Gets the weights that did best on validation.
    profile: bool = False
    shared: folders.Folder | None = None  # `folder` as the other hosts see it, perhaps a bucket.
    validation_task: base.Task | None = None  # If `task` holds facts about its own examples.

    def to_store(self, params: Params) -> Params:
        """Returns the parameters that a checkpoint holds: all but LoRA's frozen base."""
        return {name: x for name, x in params.items() if name not in self.task.module.frozen_base}

    def require_finite(self, step: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            if not math.isfinite(value):
                raise errors.UserError(
                    f"{self.name}: the {name} is {value} at step {step}. The checkpoints before it "
                    "are intact. Try a lower learning_rate, or more warmup, in a new work folder."
                )
