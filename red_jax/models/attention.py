"""Multi-head attention (thesis, 2.3.1), over whole rows or over a decoder's cache."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax.models import dropout
from red_jax.models.architecture import Architecture
from red_jax.models.linear import dense

MASKED = -1e9  # Finite, so that padding, which may see nothing, gets no NaN.
CACHE_BLOCK = 8


class Memory(NamedTuple):
    """Keys and values: `[B, H, S, G]` for rows of tokens, `[T, B * K, D]` in a cache."""

    keys: jax.Array
    values: jax.Array


class View(NamedTuple):
    """Which keys each query may see, and the keys' positions within their examples."""

    mask_BTS: jax.Array
    position_BS: jax.Array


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
        scores_BHTS = jnp.einsum(
            "bhtg,bhsg->bhts", query_BHTG, memory.keys, preferred_element_type=jnp.float32
        )
        scores_BHTS += jnp.where(view.mask_BTS[:, None], 0, MASKED)
        peak_BHT1 = jax.lax.stop_gradient(scores_BHTS.max(axis=-1, keepdims=True))
        weights_BHTS = jnp.exp(scores_BHTS - peak_BHT1)
        total_BHT1 = weights_BHTS.sum(axis=-1, keepdims=True)
        if noise_BT is not None:
            heads = self.architecture.heads
            feature_BH1S = (
                view.position_BS[:, None, None] * heads + jnp.arange(heads)[:, None, None]
            )
            weights_BHTS = self.dropout(weights_BHTS, noise_BT[:, None], feature_BH1S)
        mixed_BHTG = jnp.einsum("bhts,bhsg->bhtg", weights_BHTS.astype(self.dtype), memory.values)
        mixed_BHTG /= total_BHT1  # The softmax's division, on the smaller array.
        return self.out(mixed_BHTG[..., : self._head_width].swapaxes(1, 2).reshape(x_BTD.shape))

    def extend(
        self, x_BKD: jax.Array, cache: Memory, time: jax.Array, ancestry_BKT: jax.Array
    ) -> tuple[jax.Array, Memory]:
        """Adds each beam's newest token to the cache, and lets it attend to that beam's past.

        The cache is never reordered: `ancestry_BKT` says which beam wrote each past token. It is
        read a block at a time with a running softmax, so a step costs what has been written and
        not what was reserved.
        """
        prompts, beams, width = x_BKD.shape
        rows, heads = prompts * beams, self.architecture.heads
        query_ND = (self.query(x_BKD) * self._head_width**-0.5).reshape(rows, width)
        keys = cache.keys.at[time].set(self.key(x_BKD).reshape(rows, width))
        values = cache.values.at[time].set(self.value(x_BKD).reshape(rows, width))
        rows_TN = (ancestry_BKT + beams * jnp.arange(prompts)[:, None, None]).reshape(rows, -1).T
        # A product with this sums each head's features. That, and adding the block's values one
        # by one, is three times as fast on a CPU as two reductions.
        heads_DH = jnp.repeat(jnp.eye(heads, dtype=self.dtype), self._head_width, axis=0)

        def read_block(block: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            peak_NH, total_NH, mixed_NHG = sums
            times_T = block * CACHE_BLOCK + jnp.arange(CACHE_BLOCK)
            places_TN = times_T[:, None] * rows + rows_TN[times_T]
            products_TND = _rows(keys, places_TN) * query_ND
            scores_TNH = jnp.matmul(products_TND, heads_DH, preferred_element_type=jnp.float32)
            scores_TNH = jnp.where(times_T[:, None, None] <= time, scores_TNH, MASKED)
            new_peak_NH = jnp.maximum(peak_NH, scores_TNH.max(axis=0))
            fade_NH = jnp.exp(peak_NH - new_peak_NH)
            weights_TNH = jnp.exp(scores_TNH - new_peak_NH)
            mixed_NHG *= fade_NH[..., None]
            for weights_NH, places_N in zip(weights_TNH, places_TN, strict=True):
                mixed_NHG += weights_NH[..., None] * _rows(values, places_N).reshape(shape_NHG)
            return new_peak_NH, fade_NH * total_NH + weights_TNH.sum(axis=0), mixed_NHG

        shape_NHG = (rows, heads, self._head_width)
        nothing = jnp.full(shape_NHG[:2], MASKED), jnp.zeros(shape_NHG[:2]), jnp.zeros(shape_NHG)
        _, total_NH, mixed_NHG = jax.lax.fori_loop(0, time // CACHE_BLOCK + 1, read_block, nothing)
        mixed_BKD = (mixed_NHG / total_NH[..., None]).reshape(x_BKD.shape)
        return self.out(mixed_BKD), Memory(keys, values)

    @property
    def _head_width(self) -> int:
        return self.architecture.width // self.architecture.heads

    def _split(self, x_BSD: jax.Array) -> jax.Array:
        x_BHSG = x_BSD.reshape(*x_BSD.shape[:2], self.architecture.heads, -1).swapaxes(1, 2)
        if x_BHSG.dtype == jnp.float32:
            return x_BHSG
        # Tensor cores want multiples of 8, and the paper's heads are 50 wide. Zeros change nothing.
        return jnp.pad(x_BHSG, [(0, 0)] * 3 + [(0, -self._head_width % 8)])


def _rows(cache_TND: jax.Array, places: jax.Array) -> jax.Array:
    return cache_TND.reshape(-1, cache_TND.shape[-1]).at[places].get(mode="promise_in_bounds")
