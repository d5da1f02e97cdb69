"""The dense layer that every model uses, and the matrix products that a CPU does fastest."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

INIT = nn.initializers.normal(0.02)
_FEW_ROWS = 256


def dense(features: int, dtype: DTypeLike, name: str | None = None) -> nn.Dense:
    return nn.Dense(features, dtype=dtype, kernel_init=INIT, dot_general=_product, name=name)


def matmul(a_MK: jax.Array, b_KN: jax.Array) -> jax.Array:
    """Returns `a @ b` in float32. To transpose either side, use `transpose`.

    XLA uses a CPU's bfloat16 instructions only for a float32 product of two row-major matrices.
    The barrier stops it from merging a later cast or transpose into this one.
    """
    product_MN = jnp.matmul(a_MK, b_KN, preferred_element_type=jnp.float32)
    return jax.lax.optimization_barrier(product_MN) if _narrow_on_cpu(a_MK) else product_MN


def transpose(x_MN: jax.Array) -> jax.Array:
    """Returns `x.T`, which is copied into row-major order where `matmul` needs that."""
    if not _narrow_on_cpu(x_MN):
        return x_MN.T
    return jax.lax.optimization_barrier(x_MN.T.ravel()).reshape(x_MN.shape[::-1])


def _product(x: jax.Array, kernel: jax.Array, dimensions: Any, **options: Any) -> jax.Array:
    """Returns `x @ kernel`.

    A CPU repacks the right-hand matrix for every product. With few rows, as in a decoding step,
    that costs as much as the arithmetic, so there the rows go on the right.
    """
    rows = math.prod(x.shape[:-1])
    if _narrow_on_cpu(x):
        return _narrow_product(x.reshape(rows, -1), kernel).reshape(*x.shape[:-1], -1)
    if rows > _FEW_ROWS or jax.default_backend() != "cpu":
        return jax.lax.dot_general(x, kernel, dimensions, **options)
    turned = jax.lax.dot_general(kernel, x.reshape(rows, -1), (((0,), (1,)), ((), ())), **options)
    # Without the barrier, XLA would turn the product back.
    return jax.lax.optimization_barrier(turned).T.reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _narrow_product(x_ND: jax.Array, kernel_DF: jax.Array) -> jax.Array:
    return matmul(x_ND, kernel_DF).astype(x_ND.dtype)


def _narrow_gradients(inputs: tuple[jax.Array, ...], dy_NF: jax.Array) -> tuple[jax.Array, ...]:
    x_ND, kernel_DF = inputs
    return _narrow_product(dy_NF, transpose(kernel_DF)), _narrow_product(transpose(x_ND), dy_NF)


_narrow_product.defvjp(lambda *inputs: (_narrow_product(*inputs), inputs), _narrow_gradients)


def _narrow_on_cpu(x: jax.Array) -> bool:
    return x.dtype == jnp.bfloat16 and jax.default_backend() == "cpu"
