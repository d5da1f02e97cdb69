"""The dense layers: a Linen module, and a function for a decoder's stacked weights."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax.models import lora
from red_jax.runtime import int8, kernels, sharding

INIT = nn.initializers.normal(0.02)
TRANSPOSED = "transposed_kernel"


class Dense(nn.Dense):
    """A dense layer that can also be given its kernel as `[F, D]`, under the name `TRANSPOSED`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = jnp.asarray(x, self.dtype)
        if self.has_variable("params", TRANSPOSED):
            y = kernels.transposed_product(x, self.get_variable("params", TRANSPOSED))
        else:
            shape = x.shape[-1], self.features
            kernel_DF = self.param("kernel", self.kernel_init, shape, jnp.float32)
            y = kernels.dense_product(x, jnp.asarray(kernel_DF, self.dtype))
        if self.has_variable("params", lora.NAME):
            y += lora.apply(sharding.gather(self.get_variable("params", lora.NAME)), x)
        if self.use_bias:
            bias_F = self.param("bias", self.bias_init, (self.features,), jnp.float32)
            y += jnp.asarray(bias_F, self.dtype)
        return y


def dense(
    features: int, dtype: DTypeLike, name: str | None = None, *, use_bias: bool = True
) -> nn.Dense:
    return Dense(features, use_bias, dtype, kernel_init=INIT, name=name)


def project(x: jax.Array, weight_FD: Any, *, few_rows: bool) -> jax.Array:
    """Returns `x @ weight.T`, for a weight of any type that may be sharded."""
    if isinstance(weight_FD, int8.Matrix):
        return int8.product(x, weight_FD)
    if few_rows:
        return _project_few(x, weight_FD)

    # The backward pass gathers and converts the weight again, instead of keeping every layer's.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def product(x: jax.Array, weight_FD: Any) -> jax.Array:
        whole_FD = kernels.from_bits(sharding.gather(weight_FD)).astype(x.dtype)
        return kernels.dense_product(x, whole_FD, transposed=True)

    return product(x, weight_FD)


def _project_few(x: jax.Array, weight_FD: Any) -> jax.Array:
    """In decoding, the devices exchange their few rows of `x` in place of their weights."""
    if not isinstance(weight_FD, sharding.Shard):
        return _thin_product(x, kernels.from_bits(weight_FD).astype(x.dtype))
    x_ND = jax.lax.all_gather(x.reshape(math.prod(x.shape[:-1]), -1), sharding.FSDP, tiled=True)
    y_NF = jax.lax.all_to_all(_project_few(x_ND, weight_FD.value), sharding.FSDP, 0, 1, tiled=True)
    return y_NF[:, : weight_FD.rows].reshape(*x.shape[:-1], -1)


@kernels.on_cpu(kernels.transposed_product)
def _thin_product(x: jax.Array, weight_FD: jax.Array) -> jax.Array:
    return x @ weight_FD.T
