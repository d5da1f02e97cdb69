"""Chooses and packs each update's examples. They follow from the seed and the step alone."""

import collections
import concurrent.futures
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from red_jax.config import recipes
from red_jax.features import packing
from red_jax.features.examples import Examples
from red_jax.models.inputs import Array, Batch, Tokens
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import sharding
from red_jax.tasks import base
from red_jax.training import shapes

_PREFETCH = 2
_SAMPLED_UPDATES = 32


class Update(NamedTuple):
    """For each shape, its microbatches, of which the first `count` hold examples."""

    microbatches: tuple[Batch, ...]  # Their arrays have the microbatches along a new first axis.
    counts: Array


class BatchLoader:
    def __init__(
        self,
        task: base.Task,
        examples: Examples,
        schedule: recipes.Schedule,
        hardware: hardware_lib.Hardware,
    ) -> None:
        self._task, self._examples, self._hardware = task, examples, hardware
        self._batch_size, self._seed = schedule.batch_size, schedule.seed
        self._swap_words = schedule.swap_words
        self._order = functools.lru_cache(maxsize=2)(self._shuffle)
        self._longest_context = int(examples.entries["context_length"].max())
        row = shapes.one_row(task, examples.entries, hardware)
        samples = [examples.entries[self._with_loss(step)] for step in range(_SAMPLED_UPDATES)]
        width, rows = task.module.architecture.width, schedule.microbatch_rows
        if hardware.static_shapes:
            self.shapes = shapes.static(row, samples, rows, width, hardware)
        elif rows:
            self.shapes = shapes.Shapes(hardware.devices, row._replace(rows=rows))
        else:
            self.shapes = shapes.cheapest(row, samples, schedule.schedule_steps, width, hardware)

    def chosen(self, step: int) -> np.ndarray:
        """Returns the examples of an update: the next `batch_size` of one shuffle after another."""
        size = self._examples.size
        start, end = step * self._batch_size, (step + 1) * self._batch_size
        return np.concatenate([
            self._order(epoch)[max(start - epoch * size, 0) : end - epoch * size]
            for epoch in range(start // size, (end - 1) // size + 1)
        ])  # fmt: skip

    def tokens(self, steps: range) -> tuple[int, int]:
        """Counts the context and response tokens that these updates compute, without padding."""
        entries = self._examples.entries[np.concatenate([self._with_loss(n) for n in steps])]
        responses = entries["response_length"].sum() * self._task.module.reads_response
        return int(entries["context_length"].sum()), int(responses)

    def update(self, step: int) -> Update:
        """Returns this host's rows of the update that follows `step` earlier ones."""
        chosen, batches, counts = self._with_loss(step), [], []
        assigned = self.shapes.assign(self._examples.entries[chosen])
        for layout, (held, placement) in zip(self.shapes.layouts, assigned, strict=True):
            batches.append(self._fill(chosen[held], placement, layout))
            counts.append(-(-placement.rows // layout.rows))
            if self._swap_words:
                self._swap(batches[-1].context, chosen, step)
        return Update(tuple(batches), np.array(counts, np.int32))

    def updates(self, steps: range) -> Iterator[Update]:
        """Yields the steps' updates on the devices, prepared while the ones before them run."""
        by_row, whole = self._hardware.sharding(None, sharding.ROWS), self._hardware.sharding()

        def prepare(step: int) -> Update:
            update = self.update(step)
            join = jax.make_array_from_process_local_data
            return Update(join(by_row, update.microbatches), join(whole, update.counts))

        with concurrent.futures.ThreadPoolExecutor(1) as worker:
            waiting: collections.deque[concurrent.futures.Future[Update]] = collections.deque()
            for step in steps:
                waiting.append(worker.submit(prepare, step))
                if len(waiting) > _PREFETCH:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _fill(
        self, chosen: np.ndarray, placement: packing.Placement, layout: packing.Layout
    ) -> Batch:
        """Returns each microbatch's rows for this host's devices, which are adjacent."""
        mesh = self._hardware.mesh
        each = layout.rows // mesh.size
        first = list(mesh.devices.flat).index(mesh.local_devices[0]) * each
        own, capacity = len(mesh.local_devices) * each, -(-self._batch_size // layout.rows)
        if self._hardware.static_shapes:
            capacity = max(self.shapes.microbatches, -(-placement.rows // layout.rows))
        microbatch, row = np.divmod(placement.row, layout.rows)
        row = row % mesh.size * each + row // mesh.size - first  # Round-robin over the devices.
        mine = (row >= 0) & (row < own)
        share = placement._replace(row=microbatch * own + row).where(mine)
        batch = packing.fill(self._examples, chosen[mine], share, layout, capacity * own)
        return jax.tree.map(lambda x: x.reshape(capacity, own, *x.shape[1:]), batch)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, epoch]).permutation(self._examples.size)

    def _with_loss(self, step: int) -> np.ndarray:
        chosen = self.chosen(step)
        return chosen[self._task.has_loss(self._examples.entries[chosen])]

    def _swap(self, context: Tokens, chosen: np.ndarray, step: int) -> None:
        """Swaps words for others from the corpus: in some contexts few, and in others most."""
        rng = np.random.default_rng([self._seed, step, 1])
        numbers = np.unique(chosen)
        # Drawn for the whole update, so that each host's rows get the same on any mesh.
        shape_NS = (len(numbers), self._longest_context)
        shares_N1 = rng.uniform(0, 2 * self._swap_words, (len(numbers), 1))
        swapped_NS = rng.random(shape_NS) < shares_N1
        sources_NS = self._examples.entries[rng.integers(self._examples.size, size=shape_NS)]
        places_NS = sources_NS["start"] + rng.integers(sources_NS["context_length"])
        real_BS = context.slot > 0
        own = np.searchsorted(numbers, context.example[real_BS]), context.position[real_BS]
        words_N = self._examples.tokens["id"][places_NS[own]]
        context.id[real_BS] = np.where(swapped_NS[own], words_N, context.id[real_BS])
