"""The dense layer that every model uses."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax.runtime.kernels import dense_product, matmul, transpose, transposed_product

__all__ = ["INIT", "dense", "matmul", "transpose"]

INIT = nn.initializers.normal(0.02)
TRANSPOSED = "transposed_kernel"


class Dense(nn.Dense):
    """A dense layer that can also be given its kernel as `[F, D]`, under the name `TRANSPOSED`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = jnp.asarray(x, self.dtype)
        if self.has_variable("params", TRANSPOSED):
            y = transposed_product(x, self.get_variable("params", TRANSPOSED))
        else:
            shape = x.shape[-1], self.features
            kernel_DF = self.param("kernel", self.kernel_init, shape, jnp.float32)
            y = dense_product(x, jnp.asarray(kernel_DF, self.dtype))
        if self.use_bias:
            bias_F = self.param("bias", self.bias_init, (self.features,), jnp.float32)
            y += jnp.asarray(bias_F, self.dtype)
        return y


def dense(
    features: int, dtype: DTypeLike, name: str | None = None, *, use_bias: bool = True
) -> nn.Dense:
    return Dense(features, use_bias, dtype, kernel_init=INIT, name=name)
