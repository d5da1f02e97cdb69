"""The training loop: updates, validation, early stopping, checkpoints and resuming."""

import contextlib
import dataclasses
import logging
import math
import pathlib
import time
from collections.abc import Callable
from typing import Any

import jax

from red_jax import errors, progress, recipes
from red_jax.examples import Examples
from red_jax.hardware import Hardware
from red_jax.models.inputs import Params
from red_jax.tasks import base
from red_jax.training import checkpoints, feed, journal
from red_jax.training import step as step_lib

_LOG = logging.getLogger(__name__)
_PROFILED_STEPS = range(2, 5)  # Counted from the start of this process, after compilation.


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


def train(job: Job) -> None:
    """Trains from the newest checkpoint, if there is one, to the last step or an early stop."""
    with contextlib.ExitStack() as stack:
        latest = stack.enter_context(
            contextlib.closing(checkpoints.Shelf(job.folder / "checkpoints"))
        )
        best = stack.enter_context(contextlib.closing(_Best(job)))
        state = _restore_or_start(job, latest)
        start = int(state.step)
        if start and best.facts is None:  # Someone has deleted them.
            best.challenge(start, state.params)
        if start >= job.schedule.max_steps:
            _LOG.info("%s: already trained, to step %d.", job.name, start)
            return
        if best.out_of_patience(start):
            _LOG.info("%s: stopped early at step %d; more patience would go on.", job.name, start)
            return
        if start:
            _LOG.info("%s: resuming from step %d.", job.name, start)
        figures = stack.enter_context(contextlib.closing(journal.Journal(job.folder, start)))
        _run(job, state, latest, best, figures)


def describe(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


class _Best:
    """The best weights so far. The facts stored beside them are the early-stopping state."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._shelf = checkpoints.Shelf(job.best_folder)
        self._validate = step_lib.make_validate(
            job.task, job.validation, job.schedule.validation_examples, job.hardware
        )
        self.facts: dict[str, Any] | None = self._shelf.newest_facts()

    def challenge(
        self, step: int, params: Params, *, provisional: bool = False
    ) -> dict[str, float]:
        """Validates the weights, keeps them if they are the best yet, and returns their figures.

        Provisional weights give way to the next, so `checkpoint_every` cannot change a result.
        """
        summary, cost = self._validate(params), self._job.task.cost
        _require_finite(self._job, step, {"validation loss": summary["loss"]})
        kept = self.facts
        # A run that was killed may have left weights from beyond its last checkpoint.
        better = kept is None or (
            step > kept["step"]
            and (
                kept.get("provisional")
                or self._job.schedule.keep == "last"
                or cost(summary) < cost(kept["validation"])
            )
        )
        if better:
            self.facts = {"step": step, "validation": summary, "provisional": provisional}
            self._shelf.save(step, params, self.facts)
            self._shelf.wait()  # No checkpoint may get ahead of the state that it implies.
        note = " (kept)" if better else ""
        _LOG.info("%s: step %d, validation %s%s", self._job.name, step, describe(summary), note)
        return summary

    def out_of_patience(self, step: int) -> bool:
        schedule = self._job.schedule
        if self.facts is None or schedule.patience == 0:
            return False
        every = schedule.validate_every
        return step // every - self.facts["step"] // every >= schedule.patience

    def close(self) -> None:
        self._shelf.close()


def _restore_or_start(job: Job, latest: checkpoints.Shelf) -> step_lib.State:
    def start(params: Params) -> step_lib.State:
        return step_lib.initial_state(job.task, job.schedule, params)

    everywhere = job.hardware.sharding()
    target = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere),
        jax.eval_shape(start, job.task.param_shapes()),
    )
    restored = latest.newest_arrays(target)
    return restored or jax.jit(start, out_shardings=everywhere)(
        job.hardware.replicate(job.initial_params())
    )


def _run(
    job: Job,
    state: step_lib.State,
    latest: checkpoints.Shelf,
    best: _Best,
    figures: journal.Journal,
) -> None:
    schedule, start = job.schedule, int(state.step)
    train_step = step_lib.make_step(job.task, schedule, job.hardware)
    updates = feed.Feed(job.task, job.training, schedule, job.hardware).updates(
        range(start, schedule.max_steps)
    )
    bar = progress.bar(job.name, start, schedule.max_steps, "examples", schedule.batch_size)
    with bar as advance, contextlib.ExitStack() as profiler:
        earlier, logged_step, logged_at = None, start, time.monotonic()
        for step, update in enumerate(updates, start + 1):
            if job.profile and step - start == _PROFILED_STEPS.start:
                profiler.enter_context(jax.profiler.trace(job.folder / "tensorboard"))
            state, metrics = train_step(state, update)
            # Reading the step before keeps one step queued, so the devices never wait for us.
            advance(1, f"loss {float(earlier['loss']):.3f}" if earlier else "")
            earlier = metrics
            if step - start == _PROFILED_STEPS[-1]:
                jax.block_until_ready(state)
                profiler.close()

            saves = step % schedule.checkpoint_every == 0
            due = step % schedule.validate_every == 0 or step == schedule.max_steps
            validates = due or (saves and best.facts is None)  # So that the run can be loaded.
            if not (validates or saves or step == 1 or step % schedule.log_every == 0):
                continue
            line = {name: float(value) for name, value in metrics.items()}
            _require_finite(job, step, line)
            seconds = time.monotonic() - logged_at
            line["examples_per_second"] = (step - logged_step) * schedule.batch_size / seconds
            line["epoch"] = step * schedule.batch_size / job.training.size
            if validates:
                summary = best.challenge(step, state.params, provisional=not due)
                line |= {f"validation_{name}": value for name, value in summary.items()}
            figures.write(step, line)
            stops = validates and best.out_of_patience(step)
            if saves or stops or step == schedule.max_steps:
                latest.save(step, state, {"step": step})
            if stops:
                _LOG.info("%s: stopping early, since validation no longer improves.", job.name)
                break
            logged_step, logged_at = step, time.monotonic()


def _require_finite(job: Job, step: int, figures: dict[str, float]) -> None:
    for name, value in figures.items():
        if not math.isfinite(value):
            raise errors.UserError(
                f"{job.name}: the {name} is {value} at step {step}. The checkpoints before it are "
                "intact. Try a lower learning_rate, or more warmup, in a new work folder."
            )
