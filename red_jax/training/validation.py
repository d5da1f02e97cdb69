"""Measures weights on validation examples, keeps the best, and decides when to stop early."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from red_jax.checkpoints import store
from red_jax.features import packing
from red_jax.features.examples import Examples
from red_jax.models import decoder
from red_jax.models.inputs import Batch, Params
from red_jax.runtime import sharding
from red_jax.runtime.hardware import Hardware
from red_jax.tasks import base
from red_jax.training import shapes as shapes_lib
from red_jax.training.job import Job

_LOG = logging.getLogger(__name__)


def make_validate(
    task: base.Task, examples: Examples, limit: int, hardware: Hardware
) -> Callable[[Params], dict[str, float]]:
    """Returns a function that measures the examples, or always the same `limit` of them.

    It takes the parameters as training has sharded them, so every host must call it.
    """
    chosen = np.sort(np.random.default_rng(0).permutation(examples.size)[: limit or None])
    layout = layout_of(task, examples.entries[chosen], hardware)
    measure, shapes = make_measure(task, hardware), task.module.param_shapes()

    def on_devices(rows: np.ndarray) -> jax.Array:
        by_row = hardware.sharding(sharding.ROWS)
        return jax.make_array_from_callback(rows.shape, by_row, lambda own: rows[own])

    def validate(params: Params) -> dict[str, float]:
        params, shares = sharding.boxed(params, shapes, hardware), []
        for batch in packing.microbatches(examples, chosen, layout):
            sums = measure(params, jax.tree.map(on_devices, batch))
            shares.append({name: np.asarray(x.addressable_data(0)) for name, x in sums.items()})
        return task.summary(_add(shares), len(chosen))

    return validate


def layout_of(task: base.Task, entries: np.ndarray, hardware: Hardware) -> packing.Layout:
    row = shapes_lib.one_row(task, entries, hardware)
    return row._replace(rows=hardware.forward_rows(row.context + row.response * (not row.gaps)))


def make_measure(task: base.Task, hardware: Hardware) -> Callable[[Params, Batch], base.Sums]:
    """Compiles the measuring of a microbatch. Each device gets every device's sums."""
    if isinstance(task.module, decoder.Decoder):
        task = task.with_module(gaps=True)

    def measure(params: Params, batch: Batch) -> base.Sums:
        return jax.lax.all_gather(task.measure(params, batch), sharding.ROWS)

    return hardware.data_parallel(measure)


def describe(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


class BestWeights:
    """The best weights so far. The facts stored beside them are the early-stopping state."""

    def __init__(self, job: Job, background: store.BackgroundWriter) -> None:
        self._job = job
        self._store = store.CheckpointStore(job.best_folder, background)
        self._shapes = job.to_store(job.task.module.param_shapes())
        self._validate = make_validate(
            job.validation_task or job.task,
            job.validation,
            job.schedule.validation_examples,
            job.hardware,
        )
        self.facts: dict[str, Any] | None = self._store.newest_facts()

    def keep_if_best(self, step: int, params: Params) -> dict[str, float]:
        """Validates the weights, keeps them if they are the best yet, and returns their figures.

        Between scheduled validations they are provisional: if training goes on, they count for
        nothing. So neither `checkpoint_every` nor an earlier `max_steps` changes the result.
        """
        provisional = step % self._job.schedule.validate_every != 0
        summary, cost = self._validate(params), self._job.task.cost
        self._job.require_finite(step, {"validation loss": summary["loss"]})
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
            whole = sharding.to_host(self._job.to_store(params), self._shapes)
            self._store.save(step, whole, self.facts)
        note = " (kept)" if better else ""
        _LOG.info("%s: step %d, validation %s%s", self._job.name, step, describe(summary), note)
        return summary

    def drop_provisional(self) -> None:
        if self.facts and self.facts.get("provisional"):
            self._store.drop_newest()
            self.facts = self._store.newest_facts()

    def out_of_patience(self, step: int) -> bool:
        schedule = self._job.schedule
        if self.facts is None or schedule.patience == 0:
            return False
        every = schedule.validate_every
        return step // every - self.facts["step"] // every >= schedule.patience


def _add(shares: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Adds sums that each have a first axis to be added over as well."""
    return {
        name: np.concatenate([share[name] for share in shares]).sum(axis=0, dtype=np.float64)
        for name in (shares[0] if shares else ())
    }
