import dataclasses
import re

import jax
import numpy as np
import optax
import pytest

from red_jax import errors
from red_jax.features import packing
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import sharding
from red_jax.training import loader, shapes, step, validation
from tests import toys

TASK = toys.task("generator", dropout=0.1, attention_dropout=0.1)
EXAMPLES = toys.random_examples(50)


def run(devices, rows, fsdp=1, own_shapes=None, static=False):
    hardware, schedule = (
        dataclasses.replace(toys.devices(devices, fsdp), static_shapes=static),
        toys.schedule(batch_size=23, microbatch_rows=rows, epsilon=1e-3),
    )
    state = sharding.shard(step.initial_state(TASK, schedule, toys.params(TASK)), hardware)
    train_step, figures = step.make_step(TASK, schedule, hardware), []
    source = loader.BatchLoader(TASK, EXAMPLES, schedule, hardware)
    source.shapes = own_shapes or source.shapes
    for update in source.updates(range(3)):
        assert update.counts.all()
        assert len(update.microbatches[0].context.id.addressable_shards) == devices
        donated = state
        state, metrics = train_step(state, update)
        figures.append(jax.device_get(metrics))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(donated.params))
    shares = [leaf.addressable_shards for leaf in jax.tree.leaves(state)]
    on_each = np.sum([[shard.data.nbytes for shard in shards] for shards in shares], axis=0)
    whole = 3 * sum(leaf.nbytes for leaf in jax.tree.leaves(toys.params(TASK)))  # With Adam's two.
    assert whole / fsdp <= on_each.min() and on_each.max() < 1.1 * whole / fsdp
    params = sharding.to_host(state.params, TASK.module.param_shapes())
    validate = validation.make_validate(TASK, EXAMPLES, 0, hardware)
    return figures, toys.on_host(params), validate(state.params)


@pytest.fixture(scope="module")
def on_one_device():
    return run(devices=1, rows=2)


def test_awkward_sizes_are_divided_evenly_and_come_back_whole():
    arrays = {
        "table": np.random.default_rng(0).random((50265, 300), "f4"),
        "bias": np.ones(300, "f4"),
    }
    hardware = toys.devices(8, fsdp=8)
    divided = sharding.shard(arrays, hardware)
    assert {shard.data.nbytes for shard in divided["table"].addressable_shards} == {6284 * 300 * 4}
    assert {shard.data.nbytes for shard in divided["bias"].addressable_shards} == {38 * 4}
    np.testing.assert_equal(sharding.to_host(divided, arrays), arrays)


def test_short_rows_and_a_spare_one_change_nothing(on_one_device):
    short, overflow = packing.Layout(3, 16, 6, 4), packing.Layout(1, 24, 16, 8)
    two_shapes = run(2, rows=4, own_shapes=shapes.Shapes(2, short, overflow))
    for ours, theirs in zip(*map(jax.tree.leaves, (two_shapes, on_one_device)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_mesh_must_use_every_device():
    with pytest.raises(
        errors.UserError, match=r"fsdp \(3\) must be the number of devices, which is 8"
    ):
        toys.devices(8, fsdp=3)


@pytest.mark.parametrize(("devices", "fsdp"), [(8, 1), (6, 3)])
def test_several_devices_agree_with_one(on_one_device, devices, fsdp):
    several = run(devices, rows=1, fsdp=fsdp)
    for ours, theirs in zip(*map(jax.tree.leaves, (several, on_one_device)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rows", [None, 2])
def test_an_accelerators_static_shapes_change_nothing(on_one_device, rows):
    static = run(2, rows, static=True)
    for ours, theirs in zip(*map(jax.tree.leaves, (static, on_one_device)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def lowered(task, schedule, hardware):
    state = step.sharded_initial_state(task, schedule, hardware, toys.params(task))
    update = next(loader.BatchLoader(task, EXAMPLES, schedule, hardware).updates(range(1)))
    return step.make_step(task, schedule, hardware), state, update


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_scan_rematerialisation_and_sharding_leave_a_decoders_update_as_it_is(lora_rank):
    task = toys.decoder_task(lora_rank=lora_rank)

    def updated(hardware, **options):
        train_step, *inputs = lowered(task, toys.schedule(epsilon=1e-3, **options), hardware)
        params = train_step(*inputs)[0].params
        validate = validation.make_validate(task, EXAMPLES, 0, hardware)
        whole = sharding.to_host(params, task.module.param_shapes())
        return jax.tree.leaves((whole, validate(params)))

    plain = updated(toys.devices(), scan_layers=False)
    for other in (updated(toys.devices(), remat=True), updated(toys.devices(4, fsdp=4))):
        for ours, theirs in zip(other, plain, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("task", [TASK, toys.decoder_task()])
def test_an_accelerators_float32_step_is_static_and_its_products_are_float32(task):
    hardware = hardware_lib.accelerator(toys.devices(2).mesh, "float32")
    train_step, *inputs = lowered(task, toys.schedule(), hardware)
    program = jax.export.export(train_step, platforms=["tpu"])(*inputs).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products and all("HIGHEST" in product for product in products)
    # A case's later branches begin with "}, {". Those that choose by platform compute nothing.
    assert not re.search(r"}, {\n *%", program)
    source = loader.BatchLoader(task, EXAMPLES, toys.schedule(), hardware)
    assert len({source.update(n).microbatches[0].context.id.shape for n in range(50)}) == 1


def test_accumulated_microbatches_equal_one_plain_mean_over_the_batch(on_one_device):
    chosen = loader.BatchLoader(
        TASK, EXAMPLES, toys.schedule(batch_size=23), toys.devices()
    ).chosen(0)
    batch = toys.batch(EXAMPLES._replace(entries=EXAMPLES.entries[chosen]))
    batch = batch._replace(**{
        side: getattr(batch, side)._replace(example=chosen[getattr(batch, side).example])
        for side in ("context", "response")
    })  # fmt: skip
    key = jax.random.fold_in(jax.random.key(0), 0)
    loss, grads = jax.jit(jax.value_and_grad(TASK.loss))(toys.params(TASK), batch, key)
    assert on_one_device[0][0]["loss"] == pytest.approx(float(loss) / 23, rel=1e-5)
    assert on_one_device[0][0]["gradient_norm"] == pytest.approx(
        float(optax.tree.norm(grads)) / 23, rel=1e-4
    )


def test_each_epoch_shows_every_example_once_in_a_new_order():
    chooser = loader.BatchLoader(TASK, EXAMPLES, toys.schedule(batch_size=20), toys.devices())
    first, second = np.concatenate([chooser.chosen(n) for n in range(5)]).reshape(2, 50).tolist()
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_a_batch_larger_than_the_corpus_still_has_exactly_its_size():
    chooser = loader.BatchLoader(TASK, EXAMPLES, toys.schedule(batch_size=120), toys.devices())
    assert sum(batch.slots.filled.sum() for batch in chooser.update(1).microbatches) == 120


def test_swapping_changes_a_share_of_the_contexts_words_and_nothing_else():
    plain, swapped = (
        loader.BatchLoader(
            TASK, EXAMPLES, toys.schedule(batch_size=50, swap_words=share), toys.devices()
        )
        .update(0)
        .microbatches[0]
        for share in (0.0, 0.5)
    )
    changed = (plain.context.id != swapped.context.id)[plain.context.slot > 0]
    assert 0.4 < changed.mean() < 0.6
    np.testing.assert_equal(
        swapped._replace(context=swapped.context._replace(id=plain.context.id)), plain
    )


def test_the_rate_rises_falls_and_stays_wherever_the_run_ends():
    rate = step.learning_rate(toys.schedule(schedule_steps=90, max_steps=5, final_rate=0.2))
    assert [float(rate(n)) for n in (0, 9, 90, 500)] == pytest.approx([0.001, 0.01, 0.002, 0.002])


@pytest.mark.parametrize("kind", toys.KINDS)
def test_a_bfloat16_step_lowers_for_tpu_and_cuda_with_no_host_call_or_cpu_kernel(kind):
    task, schedule, hardware = (
        toys.task(kind, jax.numpy.bfloat16, dropout=0.1),
        toys.schedule(),
        toys.devices(4, fsdp=2),
    )
    state = sharding.shard(step.initial_state(task, schedule, toys.params(task)), hardware)
    update = loader.BatchLoader(task, EXAMPLES, schedule, hardware).update(0)
    export = jax.export.export(step.make_step(task, schedule, hardware), platforms=["tpu", "cuda"])
    program = export(state, update).mlir_module()
    assert "bf16" in program and "callback" not in program
    # Every CPU kernel for a product has a barrier around one array. Rematerialisation's have many.
    assert not re.search(r"optimization_barrier %\S+ :", program)
