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

from red_jax.runtime import kernels

_BLOCK = 128  # The features that are rotated together.
_TILE = 2048  # XLA's CPU backend multiplies a longer vector only after widening the whole matrix.


class Matrix(NamedTuple):
    """Rotated rows, each with a scale of its own. The columns are divided into tiles."""

    tiles: list[jax.Array]
    scale_F: jax.Array


def quantise(x_FD: jax.Array) -> Matrix:
    width, block = x_FD.shape[1], math.gcd(x_FD.shape[1], _BLOCK)
    signs = (-1.0) ** np.bitwise_count(np.arange(block)[:, None] & np.arange(block))
    rotation = (signs / block**0.5).astype(np.float32)
    rotated_FD = (x_FD.reshape(-1, block) @ rotation).reshape(x_FD.shape)
    scale_F = jnp.maximum(jnp.abs(rotated_FD).max(axis=1), 1e-30) / 127
    values_FD = jnp.round(rotated_FD / scale_F[:, None]).astype(jnp.int8)
    return Matrix(jnp.split(values_FD, [*range(_TILE, width, _TILE)], axis=1), scale_F)


def product(x: jax.Array, weight: Matrix) -> jax.Array:
    """Returns about `x @ weight.T`."""
    rows = quantise(x.reshape(-1, x.shape[-1]))
    sums_FN = functools.reduce(jnp.add, _products(weight.tiles, rows.tiles))
    y_NF = sums_FN.T * weight.scale_F * rows.scale_F[:, None]
    return y_NF.astype(x.dtype).reshape(*x.shape[:-1], -1)


def _plain_products(weights: list[jax.Array], rows: list[jax.Array]) -> list[jax.Array]:
    dot = functools.partial(jnp.einsum, "fd,nd->fn", preferred_element_type="i4")
    return list(map(dot, weights, rows))


def _separate_products(weights: list[jax.Array], rows: list[jax.Array]) -> list[jax.Array]:
    """Nothing is moved across a branch. XLA would widen the weights before a decoding loop."""
    zeros = [jnp.zeros((len(weights[0]), len(rows[0])), jnp.int32)] * len(rows)
    always = rows[0][0, 0] > -128
    return jax.lax.cond(always, lambda: _plain_products(weights, rows), lambda: zeros)


_products = kernels.on_cpu(_separate_products)(_plain_products)
