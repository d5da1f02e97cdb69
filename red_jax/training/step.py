"""The two compiled programs of a run: one update, and one measurement."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec as P

from red_jax import packing, recipes
from red_jax.examples import Examples
from red_jax.hardware import DATA, Hardware
from red_jax.models.inputs import Batch, Params
from red_jax.tasks import base
from red_jax.training.feed import Update

Metrics = dict[str, jax.Array]


class State(NamedTuple):
    step: jax.Array
    params: Params
    optimizer: Any


def learning_rate(schedule: recipes.Schedule) -> optax.Schedule:
    """A linear warm-up, then a linear fall to `final_rate` of the peak, where it stays."""
    warmup = round(schedule.warmup * schedule.schedule_steps)
    peak = schedule.learning_rate
    rise = optax.linear_schedule(peak / (warmup + 1), peak, warmup)
    fall = optax.linear_schedule(peak, peak * schedule.final_rate, schedule.schedule_steps - warmup)
    return optax.join_schedules([rise, fall], [warmup])


def make_optimizer(schedule: recipes.Schedule) -> optax.GradientTransformation:
    adam = optax.adamw(
        learning_rate(schedule),
        schedule.beta1,
        schedule.beta2,
        schedule.epsilon,
        weight_decay=schedule.weight_decay,
        mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params),
    )
    clip = optax.clip_by_global_norm(schedule.clip_norm) if schedule.clip_norm else optax.identity()
    return optax.chain(clip, adam)


def initial_state(task: base.Task, schedule: recipes.Schedule, params: Params) -> State:
    return State(jnp.int32(0), params, make_optimizer(schedule).init(_trainable(task, params)))


def make_step(
    task: base.Task, schedule: recipes.Schedule, hardware: Hardware
) -> Callable[[State, Update], tuple[State, Metrics]]:
    """Compiles one update, with each microbatch's rows split over devices and the state donated."""
    optimizer = make_optimizer(schedule)

    # Each device adds up its own gradients, and they meet once, after the last microbatch.
    @jax.shard_map(
        mesh=hardware.mesh,
        in_specs=(P(), Update(P(None, DATA), P()), P()),
        out_specs=P(),
        check_vma=False,
    )
    def summed_gradients(
        params: Params, update: Update, key: jax.Array
    ) -> tuple[jax.Array, Params]:
        def add_microbatch(number: jax.Array, sums: tuple[jax.Array, Params]) -> Any:
            batch = jax.tree.map(lambda x: x[number], update.microbatches)
            gradient = jax.value_and_grad(lambda own: task.loss(params | own, batch, key))
            return optax.tree.add(sums, gradient(_trainable(task, params)))

        zeros = jnp.float32(0), optax.tree.zeros_like(_trainable(task, params))
        return jax.lax.psum(jax.lax.fori_loop(0, update.count, add_microbatch, zeros), DATA)

    def train_step(state: State, update: Update) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.key(schedule.seed), state.step)
        sums = summed_gradients(state.params, update, key)
        loss, grads = optax.tree.scale(1 / schedule.batch_size, sums)
        trainable = _trainable(task, state.params)
        changes, optimizer_state = optimizer.update(grads, state.optimizer, trainable)
        params = state.params | optax.apply_updates(trainable, changes)
        metrics = {
            "loss": loss,
            "gradient_norm": optax.tree.norm(grads),
            "learning_rate": learning_rate(schedule)(state.step),
        }
        return State(state.step + 1, params, optimizer_state), metrics

    return jax.jit(train_step, out_shardings=hardware.sharding(), donate_argnums=0)


def make_validate(
    task: base.Task, examples: Examples, limit: int, hardware: Hardware
) -> Callable[[Params], dict[str, float]]:
    """Returns a function that measures the examples, or always the same `limit` of them."""
    chosen = np.sort(np.random.default_rng(0).permutation(examples.size)[: limit or None])
    layout = packing.balanced_layout(
        examples.entries[chosen], with_response=task.reads_response, align=hardware.align
    )
    layout = layout._replace(rows=hardware.forward_rows(layout.context + layout.response))

    @hardware.over_rows
    def measure(params: Params, batch: Batch) -> base.Sums:
        return jax.tree.map(lambda total: total[None], task.measure(params, batch))

    def validate(params: Params) -> dict[str, float]:
        batches = packing.microbatches(examples, chosen, layout)
        shares = jax.device_get([measure(params, batch) for batch in batches])
        sums = jax.tree.map(lambda *x: np.concatenate(x).sum(axis=0, dtype=np.float64), *shares)
        return task.summary(sums, len(chosen))

    return validate


def _trainable(task: base.Task, params: Params) -> Params:
    return {name: value for name, value in params.items() if name not in task.frozen}
