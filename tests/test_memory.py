"""The memory of compiled programs, against our estimates. No weight is allocated."""

import dataclasses
import functools
import types

import jax
import numpy as np
import pytest

from red_jax import errors, memory
from red_jax.checkpoints import families, parts
from red_jax.config import settings
from red_jax.decoding import responses
from red_jax.features import examples, packing
from red_jax.features.featuriser import Features
from red_jax.inference import generation as inference
from red_jax.inference.network import Network
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import sharding
from red_jax.tasks import generation
from red_jax.training import loader, step, throughput, validation
from tests import toys

GB, ROW = 1e9, 1024
LLAMA_8B = {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
LLAMA_8B |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
SMOLLM_135M = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
SMOLLM_135M |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
SMOLLM_135M |= {"tie_word_embeddings": True}
ROWS = examples.stack([examples.Example(toys.tokens([5] * 896), toys.tokens([6] * 128))] * 64)


def part_of(shape, rank=16):
    sizes = families.describe({"model_type": "llama", "dtype": "bfloat16"} | shape, "test")
    limits = Features(context_length=896, response_length=128)
    spec = parts.Spec(kind="generator", architecture=sizes.replace(lora_rank=rank), features=limits)
    return parts.Part(
        spec, types.SimpleNamespace(start=0, end=2, specials={2}, size=sizes.vocabulary)
    )


def chips(count, gigabytes, mesh=None):
    mesh = mesh or toys.devices(count).mesh
    return dataclasses.replace(hardware_lib.accelerator(mesh, "auto"), memory=int(gigabytes * GB))


def fitted(part, hardware, mesh=None, **train):
    schedule = toys.schedule(examples=64, batch_size=64, **train)
    return memory.for_training(part.module(), schedule, hardware, mesh or settings.Mesh(), ROW)


def peak(program, *arguments):
    found = program.lower(*arguments).compile().memory_analysis()
    held = found.argument_size_in_bytes + found.output_size_in_bytes - found.alias_size_in_bytes
    return held + found.temp_size_in_bytes


def spread(tree, hardware, *axes):
    place = hardware.sharding(*axes)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), tree)


def training_peaks(part, fit):
    """Returns the bytes on each device in a step, and in validation beside Adam's moments."""
    schedule, hardware, _ = fit
    task = generation.GeneratorTask(part.module(hardware.dtype), chunk=hardware.loss_chunk)
    shapes = task.module.param_shapes()
    begin = functools.partial(step.initial_state, task, schedule)
    state = sharding.abstract(jax.eval_shape(begin, shapes), hardware)
    batches, counts = loader.BatchLoader(task, ROWS, schedule, hardware).update(0)
    update = loader.Update(spread(batches, hardware, None, sharding.ROWS), spread(counts, hardware))
    layout = validation.layout_of(task, ROWS.entries, hardware)
    batch = spread(next(packing.microbatches(ROWS, np.arange(64), layout)), hardware, sharding.ROWS)
    moments = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state.optimizer))
    params = sharding.boxed(state.params, shapes, hardware)
    return (
        peak(step.make_step(task, schedule, hardware), state, update),
        peak(validation.make_measure(task, hardware), params, batch)
        + moments / hardware.mesh.shape["fsdp"],
    )


def decoding_peak(part, hardware, decoding):
    shapes = part.module().param_shapes()
    hardware = memory.for_inference(part.module(), shapes, hardware, ROW)
    params = sharding.boxed(sharding.abstract(shapes, hardware), shapes, hardware)
    generator = inference.TextGenerator(Network(part, params, hardware))
    size = generator.largest_batch(decoding) * hardware.devices
    contexts = packing.one_to_a_row(examples.stack([examples.Example(ROWS.tokens[:1])] * size), 896)
    request = responses.Request(contexts, *np.zeros((3, size), np.uint32))
    return peak(generator._program(decoding, 2), params, spread(request, hardware, sharding.ROWS))


@pytest.mark.system
@pytest.mark.parametrize(("count", "size", "limit"), [(8, 16, 12), (1, 40, 30)])
def test_8b_with_lora_trains_validates_and_decodes_within_the_limit(count, size, limit):
    part, hardware = part_of(LLAMA_8B), chips(count, size)
    fit = fitted(part, hardware)
    ways = settings.Decoding(method="sample", candidates=8), settings.Decoding(beam_size=32)
    peaks = [*training_peaks(part, fit), *(decoding_peak(part, hardware, how) for how in ways)]
    print(
        f"{fit.hardware.mesh.shape}, estimate {fit.bytes / GB:.1f}:",
        np.round(np.divide(peaks, GB), 1),
    )
    assert max(peaks) < limit * GB
    assert 0.6 * fit.bytes < peaks[0] < 1.3 * fit.bytes


@pytest.mark.system
@pytest.mark.parametrize("rank", [0, 16])
@pytest.mark.parametrize("remat", [False, True])
def test_the_estimate_for_a_small_model_on_a_cpu_is_near_the_compilers(rank, remat):
    part, hardware = part_of(SMOLLM_135M, rank), dataclasses.replace(toys.devices(), memory=32 * GB)
    fit = fitted(part, hardware, remat=remat)
    found = training_peaks(part, fit)[0]
    print(f"estimate {fit.bytes / GB:.1f}: {found / GB:.1f}")
    assert 0.6 * fit.bytes < found < 1.3 * fit.bytes


@pytest.mark.system
def test_eight_shards_take_under_a_third_of_the_memory_on_each_device():
    part = part_of(SMOLLM_135M, rank=0)

    def peak_bytes(fsdp):
        task, hardware = generation.GeneratorTask(part.module(), chunk=16), toys.devices(8, fsdp)
        schedule = toys.schedule(microbatch_rows=1)
        begin = functools.partial(step.initial_state, task, schedule)
        state = sharding.abstract(jax.eval_shape(begin, task.module.param_shapes()), hardware)
        update = loader.BatchLoader(task, toys.random_examples(8), schedule, hardware).update(0)
        return peak(step.make_step(task, schedule, hardware), state, update)

    sharded, replicated = peak_bytes(8), peak_bytes(1)
    print(f"{sharded / GB:.2f} GB against {replicated / GB:.2f} GB")
    assert sharded < replicated / 3


def test_the_defaults_follow_the_memory_and_the_users_own_choices_stand():
    small, large = part_of(SMOLLM_135M), part_of(LLAMA_8B)
    for part, size, mesh, train, expected in [
        (small, 16, None, {}, (1, False)),
        (large, 16, None, {}, (4, True)),
        (large, 141, None, {}, (1, False)),
        (large, 141, settings.Mesh(fsdp=1), {"remat": True}, (1, True)),
    ]:
        fit = fitted(part, chips(8, size), mesh, **train)
        assert (fit.hardware.mesh.shape["fsdp"], fit.schedule.remat) == expected
        assert fit.bytes < size * GB


def test_what_cannot_fit_is_refused_with_what_would_help():
    with pytest.raises(errors.UserError, match=r"16\.0 GB\. .* set config\.model\.lora_rank"):
        fitted(part_of(LLAMA_8B, rank=0), chips(8, 16))
    with pytest.raises(errors.UserError, match=r"unset config\.mesh"):
        fitted(part_of(LLAMA_8B), chips(8, 16), settings.Mesh(fsdp=1))
    module = part_of(LLAMA_8B).module()
    with pytest.raises(errors.UserError, match="more or larger devices"):
        memory.for_inference(module, module.param_shapes(), chips(1, 16), ROW)


def test_a_token_costs_six_operations_for_each_parameter():
    task = generation.GeneratorTask(part_of(SMOLLM_135M, rank=0).module())
    size = sum(x.size for x in jax.tree.leaves(task.module.param_shapes()))
    assert throughput.flops(task, 0, 1) == pytest.approx(6 * size, rel=1e-3)
