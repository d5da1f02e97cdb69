"""Faster forms of the attention in `models/attention.py`, whose arguments they share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from red_jax.runtime.kernels import MASKED

CACHE_BLOCK = 8  # A cache's length is a multiple of this.


def attend(
    query_BHTG: jax.Array, keys_BJSG: jax.Array, values_BJSG: jax.Array, mask_BTS: jax.Array
) -> jax.Array:
    """Treats the query heads that share a key head as one longer row of queries."""
    rows, key_heads, _, width = keys_BJSG.shape
    query_BJNG = query_BHTG.reshape(rows, key_heads, -1, width)
    scores_BJNS = jnp.einsum(
        "bjng,bjsg->bjns", query_BJNG, keys_BJSG, preferred_element_type=jnp.float32
    )
    scores_BHTS = scores_BJNS.reshape(*query_BHTG.shape[:3], -1)
    scores_BHTS += jnp.where(mask_BTS[:, None], 0, MASKED)
    scores_BJNS = scores_BHTS.reshape(scores_BJNS.shape)
    return weighted_values(scores_BJNS, values_BJSG, dropout=lambda x: x).reshape(query_BHTG.shape)


def weighted_values(
    scores_BHTS: jax.Array, values_BHSG: jax.Array, *, dropout: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """Divides by the softmax's sum after the product with the values, which is a smaller array."""
    weights_BHTS = jnp.exp(scores_BHTS - jax.lax.stop_gradient(scores_BHTS.max(-1, keepdims=True)))
    kept_BHTS = dropout(weights_BHTS).astype(values_BHSG.dtype)
    mixed_BHTG = jnp.einsum("bhts,bhsg->bhtg", kept_BHTS, values_BHSG)
    return (mixed_BHTG / weights_BHTS.sum(axis=-1, keepdims=True)).astype(values_BHSG.dtype)


def attend_to_cache(
    query_NHG: jax.Array,
    keys_TND: jax.Array,
    values_TND: jax.Array,
    rows_TN: jax.Array | None,
    time: jax.Array,
) -> jax.Array:
    """Reads the cache in blocks with an online softmax, so its unwritten part costs nothing."""
    rows, heads, head_width = query_NHG.shape
    # A product with this sums each head's features. That, and adding the block's values one by
    # one, is three times as fast on a CPU as two reductions.
    heads_DH = jnp.repeat(jnp.eye(heads, dtype=query_NHG.dtype), head_width, axis=0)

    def read_block(block: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        peak_NH, total_NH, mixed_NHG = sums
        times_T = block * CACHE_BLOCK + jnp.arange(CACHE_BLOCK)
        products_TND = _read(keys_TND, rows_TN, times_T[0], CACHE_BLOCK) * query_NHG.reshape(
            rows, -1
        )
        scores_TNH = jnp.matmul(products_TND, heads_DH, preferred_element_type=jnp.float32)
        scores_TNH = jnp.where(times_T[:, None, None] <= time, scores_TNH, MASKED)
        new_peak_NH = jnp.maximum(peak_NH, scores_TNH.max(axis=0))
        rescale_NH = jnp.exp(peak_NH - new_peak_NH)
        weights_TNH = jnp.exp(scores_TNH - new_peak_NH)
        mixed_NHG *= rescale_NH[..., None]
        for weights_NH, at in zip(weights_TNH, times_T, strict=True):
            values_NHG = _read(values_TND, rows_TN, at, 1).reshape(query_NHG.shape)
            mixed_NHG += weights_NH[..., None] * values_NHG
        return new_peak_NH, rescale_NH * total_NH + weights_TNH.sum(axis=0), mixed_NHG

    empty = jnp.full((rows, heads), MASKED), jnp.zeros((rows, heads)), jnp.zeros(query_NHG.shape)
    _, total_NH, mixed_NHG = jax.lax.fori_loop(0, time // CACHE_BLOCK + 1, read_block, empty)
    return mixed_NHG / total_NH[..., None]


def pad_heads(x_BHSG: jax.Array) -> jax.Array:
    """Pads bfloat16 heads with zeros: tensor cores want multiples of 8, and the paper's are 50."""
    if x_BHSG.dtype == jnp.float32:
        return x_BHSG
    return jnp.pad(x_BHSG, [(0, 0)] * 3 + [(0, -x_BHSG.shape[-1] % 8)])


def _read(
    cache_TND: jax.Array, rows_TN: jax.Array | None, start: jax.Array, size: int
) -> jax.Array:
    """Returns each beam's tokens at `size` times. Only reordered beams need a gather."""
    if rows_TN is None:
        return jax.lax.dynamic_slice_in_dim(cache_TND, start, size)
    times_T = start + jnp.arange(size)
    places_TN = times_T[:, None] * rows_TN.shape[1] + rows_TN[times_T]
    return cache_TND.reshape(-1, cache_TND.shape[-1]).at[places_TN].get(mode="promise_in_bounds")
