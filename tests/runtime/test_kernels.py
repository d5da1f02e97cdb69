import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from red_jax.models import attention, linear, lora


@pytest.mark.parametrize("shape", [(3, 5, 8), (8, 8), (2, 150, 8)])
def test_a_bfloat16_layer_has_the_values_and_gradients_of_a_plain_product(shape):
    # Small whole numbers, so that every product is exact until its one rounding.
    rng = np.random.default_rng(0)
    x, kernel, dy = (rng.integers(-3, 4, s).astype("float32") for s in (shape, (8, 8), shape))

    @jax.jit
    def run(x, kernel):
        layer = linear.dense(8, jnp.bfloat16)
        y, back = jax.vjp(
            lambda x, k: layer.apply({"params": {"kernel": k, "bias": jnp.zeros(8)}}, x), x, kernel
        )
        return y, *back(dy.astype(y.dtype))

    expected = x @ kernel, dy @ kernel.T, x.reshape(-1, 8).T @ dy.reshape(-1, 8)
    for found, wanted in zip(run(x, kernel), expected, strict=True):
        np.testing.assert_array_equal(found.astype(jnp.bfloat16), wanted.astype(jnp.bfloat16))


def exported(function, platform, *arguments):
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("platform", ["cpu", "tpu", "cuda"])
def test_only_a_cpus_dense_layer_is_more_than_one_plain_product(platform, dtype):
    layer, x = linear.dense(8, dtype), jnp.ones((32, 8))
    program = exported(layer.apply, platform, layer.init(jax.random.key(0), x), x)
    assert program.count("stablehlo.dot_general") == 1
    assert ("optimization_barrier" in program) == (platform == "cpu" and dtype == jnp.bfloat16)
    assert platform == "cpu" or "stablehlo.transpose" not in program


def cache_inputs(time):
    rng = np.random.default_rng(time)
    query, keys, values = (rng.normal(size=s) for s in ((6, 2, 5), (24, 6, 10), (24, 6, 10)))
    return *map(jnp.float32, (query, keys, values)), rng.integers(6, size=(19, 6)), jnp.int32(time)


@pytest.mark.parametrize("time", [0, 7, 8, 18])
def test_reading_the_cache_in_blocks_equals_plain_attention(time):
    fast, plain = attention.attend_to_cache, attention.attend_to_cache.__wrapped__
    inputs = cache_inputs(time)
    np.testing.assert_allclose(jax.jit(fast)(*inputs), jax.jit(plain)(*inputs), atol=1e-5)
    own_rows = plain(*inputs[:3], np.tile(np.arange(6), (19, 1)), time)
    for form in fast, plain:
        np.testing.assert_allclose(jax.jit(form)(*inputs[:3], None, time), own_rows, atol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "tpu", "cuda"])
def test_samples_gather_nothing_from_the_cache(platform):
    *arrays, _, time = cache_inputs(3)
    program = exported(attention.attend_to_cache, platform, *arrays, None, time)
    assert "stablehlo.gather" not in program


@pytest.mark.parametrize("platform", ["cpu", "tpu", "cuda"])
def test_only_a_cpu_loops_over_the_cache(platform):
    program = exported(attention.attend_to_cache, platform, *cache_inputs(3))
    assert ("stablehlo.while" in program) == (platform == "cpu")


def test_dividing_after_the_product_gives_the_plain_softmaxs_values_and_gradients():
    rng = np.random.default_rng(0)
    scores, values = (jnp.float32(rng.normal(size=s)) for s in ((2, 3, 4, 5), (2, 3, 5, 6)))
    kept = rng.random(scores.shape) > 0.2

    def loss(form, scores, values):
        return jnp.sin(form(scores, values, dropout=lambda x: x * kept)).sum()

    fast, plain = (
        jax.jit(jax.value_and_grad(functools.partial(loss, form), (0, 1)))(scores, values)
        for form in (attention.weighted_values, attention.weighted_values.__wrapped__)
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), fast, plain)


def test_the_low_rank_kernel_has_the_plain_products_gradients():
    rng = np.random.default_rng(0)
    inputs = [jnp.float32(rng.normal(size=shape)) for shape in ((7, 5), (5, 2), (2, 6))]
    fast, plain = (
        jax.jit(jax.grad(lambda *x, form=form: jnp.sin(form(*x)).sum(), (0, 1, 2)))(*inputs)
        for form in (lora.product, lora.product.__wrapped__)
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), fast, plain)
