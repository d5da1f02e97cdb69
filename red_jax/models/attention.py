"""Multi-head attention (thesis, 2.3.1), over whole rows or over a decoder's cache."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax.models import dropout
from red_jax.models.architecture import Architecture
from red_jax.models.linear import dense
from red_jax.runtime import attention_kernels, kernels

MASKED, CACHE_BLOCK = kernels.MASKED, attention_kernels.CACHE_BLOCK


class Memory(NamedTuple):
    """Keys and values: `[B, H, S, G]` for rows of tokens, `[T, B * K, D]` in a cache."""

    keys: jax.Array
    values: jax.Array


class View(NamedTuple):
    """Which keys each query may see, and the keys' positions within their examples."""

    mask_BTS: jax.Array
    position_BS: jax.Array


@kernels.on_cpu(attention_kernels.attend)
def attend(
    query_BHTG: jax.Array, keys_BJSG: jax.Array, values_BJSG: jax.Array, mask_BTS: jax.Array
) -> jax.Array:
    """Attention without dropout, for scaled queries. `H / J` query heads share each key head."""
    query, keys, values = (x.swapaxes(1, 2) for x in (query_BHTG, keys_BJSG, values_BJSG))
    mixed_BTHG = jax.nn.dot_product_attention(query, keys, values, mask=mask_BTS[:, None], scale=1)
    return mixed_BTHG.swapaxes(1, 2)


@kernels.on_cpu(attention_kernels.weighted_values)
def weighted_values(
    scores_BHTS: jax.Array, values_BHSG: jax.Array, *, dropout: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    weights_BHTS = dropout(jax.nn.softmax(scores_BHTS)).astype(values_BHSG.dtype)
    return jnp.einsum("bhts,bhsg->bhtg", weights_BHTS, values_BHSG)


@kernels.on_cpu(attention_kernels.attend_to_cache)
def attend_to_cache(
    query_NHG: jax.Array,
    keys_TND: jax.Array,
    values_TND: jax.Array,
    rows_TN: jax.Array | None,
    time: jax.Array,
) -> jax.Array:
    """Attends to the tokens up to `time`. Beam `n` finds its token `t` in row `rows_TN[t, n]`."""
    times_T1 = jnp.arange(len(keys_TND if rows_TN is None else rows_TN))[:, None]
    keys_TNHG, values_TNHG = (
        (cache if rows_TN is None else cache[times_T1, rows_TN]).reshape(-1, *query_NHG.shape)
        for cache in (keys_TND, values_TND)
    )
    einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
    scores_TNH = einsum("nhg,tnhg->tnh", query_NHG, keys_TNHG)
    weights_TNH = jax.nn.softmax(jnp.where(times_T1[..., None] <= time, scores_TNH, MASKED), axis=0)
    return einsum("tnh,tnhg->nhg", weights_TNH.astype(values_TNHG.dtype), values_TNHG)


class Attention(nn.Module):
    architecture: Architecture
    dtype: DTypeLike

    def setup(self) -> None:
        self.query, self.key, self.value, self.out = (
            dense(self.architecture.width, self.dtype) for _ in range(4)
        )
        self.dropout = dropout.Dropout(self.architecture.attention_dropout)

    def remember(self, x_BSD: jax.Array) -> Memory:
        """Returns the keys and values of the tokens to be attended to."""
        return Memory(self._split(self.key(x_BSD)), self._split(self.value(x_BSD)))

    def __call__(
        self, x_BTD: jax.Array, memory: Memory, view: View, noise_BT: jax.Array | None
    ) -> jax.Array:
        query_BHTG = self._split(self.query(x_BTD) * self._head_width**-0.5)
        if noise_BT is None or not self.architecture.attention_dropout:
            mixed_BHTG = attend(query_BHTG, *memory, view.mask_BTS)
        else:
            mixed_BHTG = self._attend_with_dropout(query_BHTG, memory, view, noise_BT)
        return self.out(mixed_BHTG[..., : self._head_width].swapaxes(1, 2).reshape(x_BTD.shape))

    def extend(
        self, x_BKD: jax.Array, cache: Memory, time: jax.Array, ancestry_BKT: jax.Array | None
    ) -> tuple[jax.Array, Memory]:
        """Adds each beam's newest token to the cache, and lets it attend to that beam's past.

        The cache is never reordered: `ancestry_BKT` says which beam wrote each past token.
        """
        prompts, beams, width = x_BKD.shape
        rows, heads = prompts * beams, self.architecture.heads
        query_NHG = (self.query(x_BKD) * self._head_width**-0.5).reshape(rows, heads, -1)
        keys = cache.keys.at[time].set(self.key(x_BKD).reshape(rows, width))
        values = cache.values.at[time].set(self.value(x_BKD).reshape(rows, width))
        rows_TN, first_B11 = None, beams * jnp.arange(prompts)[:, None, None]
        if ancestry_BKT is not None:
            rows_TN = (ancestry_BKT + first_B11).reshape(rows, -1).T
        mixed_NHG = attend_to_cache(query_NHG, keys, values, rows_TN, time)
        return self.out(mixed_NHG.reshape(x_BKD.shape)), Memory(keys, values)

    def _attend_with_dropout(
        self, query_BHTG: jax.Array, memory: Memory, view: View, noise_BT: jax.Array
    ) -> jax.Array:
        scores_BHTS = jnp.einsum(
            "bhtg,bhsg->bhts", query_BHTG, memory.keys, preferred_element_type=jnp.float32
        )
        scores_BHTS += jnp.where(view.mask_BTS[:, None], 0, MASKED)
        heads = self.architecture.heads
        feature_BH1S = view.position_BS[:, None, None] * heads + jnp.arange(heads)[:, None, None]
        drop = self.dropout.mask(noise_BT[:, None], feature_BH1S)
        return weighted_values(scores_BHTS, memory.values, dropout=drop)

    @property
    def _head_width(self) -> int:
        return self.architecture.width // self.architecture.heads

    def _split(self, x_BSD: jax.Array) -> jax.Array:
        x_BHSG = x_BSD.reshape(*x_BSD.shape[:2], self.architecture.heads, -1).swapaxes(1, 2)
        return attention_kernels.pad_heads(x_BHSG)
