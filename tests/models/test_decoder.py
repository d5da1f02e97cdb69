"""The decoder-only model against itself. parity/ compares it with Transformers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from red_jax.config import settings
from red_jax.decoding import responses, weights
from red_jax.decoding.rules import Rules
from red_jax.features import examples, packing
from red_jax.models import lora
from red_jax.runtime import int8
from tests import toys

KEY = jax.random.key(0)
TASK = toys.decoder_task(lora_rank=3)
PARAMS = toys.params(TASK)
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def test_packing_changes_no_loss():
    stacked, loss = toys.random_examples(12), jax.jit(TASK.loss)
    packed, padded = toys.batch(stacked), toys.batch(stacked, context=16, response=12, slots=1)
    assert loss(PARAMS, packed, KEY) == pytest.approx(float(loss(PARAMS, padded, KEY)), rel=1e-5)


def test_responses_in_the_gaps_after_their_contexts_give_the_same_loss_and_gradients():
    stacked = toys.random_examples(12)
    layout = packing.Layout(rows=8, context=48, response=24, slots=4, gaps=True)
    (with_gaps,) = packing.microbatches(stacked, np.arange(12), layout)
    assert with_gaps.slots.filled.sum(axis=1).max() > 1
    found = jax.jit(jax.value_and_grad(TASK.with_module(gaps=True).loss))
    plain = jax.jit(jax.value_and_grad(TASK.loss))(PARAMS, toys.batch(stacked), KEY)
    jax.tree.map(close, found(PARAMS, with_gaps, KEY), plain)


def test_a_long_row_read_in_blocks_gives_the_same_loss_and_gradients():
    stacked, run = toys.random_examples(24), jax.jit(jax.value_and_grad(TASK.loss))
    long = toys.batch(stacked, context=240, response=160, slots=24)
    jax.tree.map(close, run(PARAMS, long, KEY), run(PARAMS, toys.batch(stacked), KEY))


def test_merged_adapters_get_the_gradients_of_separate_ones():
    batch, adapters = toys.batch(toys.random_examples(12)), PARAMS[lora.NAME]
    merged = lora.merged(PARAMS)

    def run(task, base):
        loss = jax.value_and_grad(lambda x: task.loss({lora.BASE: base, lora.NAME: x}, batch, KEY))
        return jax.jit(loss)(adapters)

    found = run(TASK, merged)
    jax.tree.map(close, found, run(TASK, PARAMS[lora.BASE]))


@pytest.mark.parametrize("how", [{"beam_size": 3}, {"method": "sample", "candidates": 3}])
def test_every_candidates_score_from_the_cache_is_that_of_a_full_pass(how):
    rng = np.random.default_rng(0)
    prompts = [examples.Example(toys.tokens(rng.integers(4, 50, n))) for n in (5, 32, 129)]
    contexts = packing.one_to_a_row(examples.stack(prompts), 136)
    request = responses.Request(contexts, *np.zeros((2, 3), int), np.arange(3, dtype=np.uint32))
    rules = Rules(toys.START, toys.END, max_length=6, min_length=6)
    write = functools.partial(responses.write, TASK.module, rules, settings.Decoding(**how))
    tokens_BKT, scores_BK = jax.jit(write)(PARAMS, request)

    measure = jax.jit(TASK.measure)
    for prompt, tokens_KT, scores_K in zip(prompts, tokens_BKT, scores_BK, strict=True):
        assert len(np.unique(tokens_KT, axis=0)) == 3 and (np.diff(scores_K) <= 0).all()
        for tokens_T, score in zip(tokens_KT, scores_K, strict=True):
            one = examples.stack([prompt._replace(response=toys.tokens(tokens_T))])
            nll = measure(PARAMS, toys.batch(one, context=136))["nll"]
            assert float(nll) == pytest.approx(-6 * float(score), rel=1e-4)


def test_merged_adapters_compute_what_separate_ones_do_and_new_ones_change_nothing():
    batch, plain = toys.batch(toys.random_examples(4)), jax.jit(toys.decoder_task().loss)
    adapted, base = jax.jit(TASK.loss), {"base": PARAMS["base"]}
    merged = {"base": lora.merged(PARAMS)}
    assert plain(merged, batch, KEY) == pytest.approx(float(adapted(PARAMS, batch, KEY)), rel=1e-4)
    assert plain(merged, batch, KEY) != pytest.approx(float(plain(base, batch, KEY)), rel=1e-2)
    new = base | {"lora": TASK.module.initial_params(0)["lora"]}
    assert adapted(new, batch, KEY) == pytest.approx(float(plain(base, batch, KEY)), rel=1e-5)


def test_training_and_decoding_lower_for_tpu_and_cuda_in_bfloat16():
    task, stacked = toys.decoder_task(jnp.bfloat16, lora_rank=3), toys.random_examples(4)
    rules, how = Rules(0, 2, 8), settings.Decoding(method="sample", candidates=2)
    request = responses.Request(packing.one_to_a_row(stacked, 16), *np.zeros((3, 4), np.uint32))
    for function, arguments in [
        (jax.grad(task.loss), (toys.batch(stacked), KEY)),
        (functools.partial(responses.write, task.module, rules, how), (request,)),
    ]:
        export = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])
        program = export(PARAMS, *arguments).mlir_module()
        assert "bf16" in program and "optimization_barrier" not in program


def test_replies_that_share_a_context_are_each_read_as_if_alone():
    one, other = (toys.tokens([*ids, toys.END], segment=1) for ids in ([7, 8, 9], [11, 12]))
    context, measure = toys.tokens([4, 5, 6]), jax.jit(TASK.measure)
    apart = [examples.Example(context, reply) for reply in (one, other)]
    together = [examples.Example(context, np.concatenate([one, other]))]
    found, wanted = (measure(PARAMS, toys.batch(examples.stack(x))) for x in (together, apart))
    close([found["nll"], found["tokens"]], [wanted["nll"], 7])


def test_int8_weights_give_nearly_the_loss_of_float_ones_despite_a_huge_feature():
    batch, loss = toys.batch(toys.random_examples(12)), jax.jit(toys.decoder_task().loss)
    found, wanted = (loss({"base": f(PARAMS)}, batch, KEY) for f in (lora.in_int8, lora.merged))
    assert found != wanted and found == pytest.approx(float(wanted), rel=0.01)

    rng = np.random.default_rng(0)
    x_ND, weight_FD = (np.float32(rng.normal(size=(rows, 256))) for rows in (3, 40))
    x_ND[:, 0], weight_FD[:, 0] = 100, 0
    error_NF = int8.product(x_ND, int8.quantise(weight_FD)) - x_ND @ weight_FD.T
    assert np.std(error_NF) < 0.07 * np.std(x_ND @ weight_FD.T)  # Unrotated, it would be 0.23.


def test_the_int8_output_layer_gives_nearly_the_same_logits_and_none_to_padding():
    x_ND = jax.random.normal(KEY, (3, TASK.module.architecture.width))
    found, wanted = (
        np.asarray(weights.output_layer(TASK.module, {"base": f(PARAMS)})(x_ND))
        for f in (lora.in_int8, lora.merged)
    )
    real = np.isfinite(wanted)
    assert not real.all() and (found[~real] == -np.inf).all()
    assert 0 < np.std(found[real] - wanted[real]) < 0.02 * np.std(wanted[real])


@pytest.mark.parametrize("rows", [1, 8])
def test_a_decoding_loop_makes_no_wide_copy_of_int8_weights(rows):
    def loop(weight, x_ND, steps):
        return jax.lax.fori_loop(0, steps, lambda _, x: int8.product(x, weight), x_ND)

    weight = jax.eval_shape(int8.quantise, jax.ShapeDtypeStruct((4096, 4096), jnp.float32))
    lowered = jax.jit(loop).lower(weight, jnp.ones((rows, 4096)), 3)
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 4096 * 4096 / 8
