"""Products with 8-bit weights and inputs, which halve what decoding must read from memory.

Both sides are first rotated by a Hadamard matrix (Ashkboos et al. 2024). That leaves the product as
it is, and spreads out the few huge features that would otherwise take up the whole range.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_BLOCK = 128  # The features that are rotated together.


class Matrix(NamedTuple):
    """Rotated rows, each with a scale of its own."""

    values_FD: jax.Array
    scale_F: jax.Array


def quantise(x_FD: jax.Array) -> Matrix:
    block = math.gcd(x_FD.shape[1], _BLOCK)
    signs = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * int(math.log2(block)), np.ones((1, 1)))
    rotated_FD = (x_FD.reshape(-1, block) @ np.float32(signs / block**0.5)).reshape(x_FD.shape)
    scale_F = jnp.maximum(jnp.abs(rotated_FD).max(axis=1), 1e-30) / 127
    return Matrix(jnp.round(rotated_FD / scale_F[:, None]).astype(jnp.int8), scale_F)


def product(x: jax.Array, weight: Matrix) -> jax.Array:
    """Returns about `x @ weight.T`. A CPU is fastest with the weight on the left."""
    rows = quantise(x.reshape(-1, x.shape[-1]))
    sums_FN = jnp.einsum("fd,nd->fn", weight.values_FD, rows.values_FD, preferred_element_type="i4")
    y_NF = jax.lax.optimization_barrier(sums_FN).T * weight.scale_F * rows.scale_F[:, None]
    return y_NF.astype(x.dtype).reshape(*x.shape[:-1], -1)
