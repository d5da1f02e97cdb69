"""One update: the optimiser, and the compiled program that applies it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import PartitionSpec as P

from red_jax.config import recipes
from red_jax.models import decoder, lora
from red_jax.models.inputs import Batch, Params
from red_jax.runtime import sharding
from red_jax.runtime.hardware import Hardware
from red_jax.runtime.sharding import FSDP, ROWS
from red_jax.tasks import base
from red_jax.training.loader import Update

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
        mask=lambda params: jax.tree.map_with_path(_is_matrix, params),
    )
    clip = optax.clip_by_global_norm(schedule.clip_norm) if schedule.clip_norm else optax.identity()
    return optax.chain(clip, adam)


def initial_state(task: base.Task, schedule: recipes.Schedule, params: Params) -> State:
    return State(jnp.int32(0), params, make_optimizer(schedule).init(_trainable(task, params)))


def sharded_initial_state(
    task: base.Task, schedule: recipes.Schedule, hardware: Hardware, params: Params
) -> State:
    """Makes the optimiser's state already sharded, since it may not fit on one device."""
    shards = sharding.shard(params, hardware)
    begin = functools.wraps(initial_state)(functools.partial(initial_state, task, schedule))
    layout = sharding.layout(jax.eval_shape(begin, shards), hardware)
    return jax.jit(begin, out_shardings=layout, donate_argnums=0)(shards)


def make_step(
    task: base.Task, schedule: recipes.Schedule, hardware: Hardware
) -> Callable[[State, Update], tuple[State, Metrics]]:
    """Compiles one update of a state that `sharding.shard` has sharded. The state is donated."""
    optimizer, shapes = make_optimizer(schedule), task.module.param_shapes()
    by_row: Any = P(None, ROWS)  # One spec stands for every array of the microbatches.
    is_whole, merge = hardware.mesh.shape[FSDP] == 1, False
    if isinstance(task.module, decoder.Decoder):
        remat, unroll = bool(schedule.remat), schedule.scan_layers is False
        task = task.with_module(gaps=True, unroll=unroll)
        # Merging the adapters once an update spares a CPU two thin products for each projection.
        # It costs a copy of the weights, and bfloat16 would round small adapters away.
        merge = bool(task.module.frozen_base) and hardware.dtype == jnp.float32
        merge = merge and unroll and is_whole and not (remat or hardware.static_shapes)
    else:  # Without rematerialisation, the backward pass would keep every gathered weight.
        remat = bool(schedule.remat) or not is_whole
    task = task.with_module(architecture=task.module.architecture.replace(remat=remat))

    # Each device adds up its own rows' gradients, which are all-reduced once, at the end.
    @jax.shard_map(
        mesh=hardware.mesh,
        in_specs=(sharding.specs(shapes), Update(by_row, P()), P()),
        out_specs=(P(), sharding.specs(_trainable(task, shapes))),
        check_vma=False,
    )
    def summed_gradients(shards: Params, update: Update, key: jax.Array) -> tuple[Any, Params]:
        if merge:
            shards = shards | {lora.BASE: lora.merged(shards)}

        def loss_of(trainable: Params, batch: Batch) -> tuple[jax.Array, Metrics]:
            params = sharding.boxed(shards | trainable, shapes, hardware)
            return task.loss_and_figures(params, batch, key)

        def add(microbatches: Batch, number: jax.Array, sums: Any) -> Any:
            batch = jax.tree.map(lambda x: x[number], microbatches)
            with hardware.matmul_precision():
                own = jax.value_and_grad(loss_of, has_aux=True)(_trainable(task, shards), batch)
            return optax.tree.add(sums, own)

        zeros = jnp.float32(0), dict.fromkeys(task.figures, jnp.float32(0))
        sums = zeros, optax.tree.zeros_like(_trainable(task, shards))
        for microbatches, count in zip(update.microbatches, update.counts, strict=True):
            steps = len(microbatches.context.id) if hardware.static_shapes else count
            sums = jax.lax.fori_loop(0, steps, functools.partial(add, microbatches), sums)
        totals, grads = sums
        return jax.lax.psum(totals, ROWS), sharding.sum_over_replicas(grads)

    def train_step(state: State, update: Update) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.key(schedule.seed), state.step)
        sums = summed_gradients(state.params, update, key)
        (loss, figures), grads = optax.tree.scale(1 / schedule.batch_size, sums)
        trainable = _trainable(task, state.params)
        changes, optimizer_state = optimizer.update(grads, state.optimizer, trainable)
        changes = _scale_encoder_layers(changes, schedule.encoder_rate)
        params = state.params | optax.apply_updates(trainable, changes)
        metrics = {
            "loss": loss,
            **figures,
            "gradient_norm": optax.tree.norm(grads),
            "learning_rate": learning_rate(schedule)(state.step),
        }
        state = State(state.step + 1, params, optimizer_state)
        return jax.lax.with_sharding_constraint(state, sharding.layout(state, hardware)), metrics

    return jax.jit(train_step, out_shardings=(None, hardware.sharding()), donate_argnums=0)


def _is_matrix(path: tuple[Any, ...], weights: jax.Array) -> bool:
    """A decoder's norms and biases are stacked, so they too have two axes."""
    return weights.ndim > 1 and not path[-1].key.endswith(("_norm", "_bias"))


def _scale_encoder_layers(changes: Params, factor: float) -> Params:
    """Gives the encoder's layers, but not its embeddings, a multiple of the learning rate."""
    if factor == 1 or "encoder" not in changes:
        return changes
    own = changes["encoder"]
    return changes | {"encoder": optax.tree.scale(factor, own) | {"embeddings": own["embeddings"]}}


def _trainable(task: base.Task, params: Params) -> Params:
    return {name: value for name, value in params.items() if name not in task.module.frozen}
