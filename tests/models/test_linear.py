import jax
import jax.numpy as jnp
import numpy as np
import pytest

from red_jax.models import linear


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
