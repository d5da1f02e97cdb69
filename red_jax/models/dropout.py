"""Dropout whose mask belongs to the token, not to the place where it was packed.

Each bit is a hash of the step's key, the example, the position, the layer and the feature. An
update is therefore the same however its examples fall into rows, microbatches and devices. The
hash is also far cheaper than Threefry, and the backward pass recomputes it instead of storing it.
"""

import zlib

import flax.linen as nn
import jax
import jax.numpy as jnp

from red_jax.models.inputs import Tokens

_GOLDEN = 0x9E3779B9


def token_noise(key: jax.Array, tokens: Tokens) -> jax.Array:
    """Returns 32 random bits for each token."""
    example_BS = _mix(jax.random.bits(key, dtype=jnp.uint32) + tokens.example.astype(jnp.uint32))
    return _mix(example_BS + tokens.position.astype(jnp.uint32) * jnp.uint32(_GOLDEN))


class Dropout(nn.Module):
    """Does nothing when `noise` is `None`, which is how evaluation calls it."""

    rate: float

    def __call__(
        self, x: jax.Array, noise: jax.Array | None, feature: jax.Array | None = None
    ) -> jax.Array:
        """`noise` lacks the last axis of `x`, and `feature` names the places along that axis."""
        if noise is None or self.rate == 0:
            return x
        if feature is None:
            feature = jnp.arange(x.shape[-1])
        site = jnp.uint32(zlib.crc32("/".join(self.path).encode()))
        bits = _mix((noise ^ site)[..., None] + feature.astype(jnp.uint32) * jnp.uint32(_GOLDEN))
        return jnp.where(bits >= jnp.uint32(self.rate * 2**32), x * (1 / (1 - self.rate)), 0)


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: each input bit flips each output bit half of the time."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
