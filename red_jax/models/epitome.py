"""EPITOME's bi-encoder: how much empathy a response shows, and where (thesis, 3.2.1)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from red_jax import labels
from red_jax.models import attention, base, transformer
from red_jax.models.architecture import Architecture
from red_jax.models.inputs import Batch, Tokens

SPEAKER_ENCODER = "speaker_encoder"


class Judgement(NamedTuple):
    """Logits of each example's levels, and of each token being in a rationale."""

    level_BEMC: jax.Array
    rationale_BTM: jax.Array


def response_encoders(architecture: Architecture) -> tuple[str, ...]:
    """Names the encoder that reads the response for each mechanism."""
    if architecture.shared_response_encoder:
        return ("response_encoder",) * len(labels.MECHANISMS)
    return tuple(f"{mechanism}_encoder" for mechanism in labels.MECHANISMS)


class Epitome(base.Model):
    def forward(self, batch: Batch, *, train: bool) -> Judgement:
        return self(batch.context, batch.response, batch.slots.filled.shape[1], train=train)

    @nn.compact
    def __call__(self, post: Tokens, response: Tokens, slots: int, *, train: bool) -> Judgement:
        def encode(name: str, tokens: Tokens, train: bool) -> jax.Array:
            encoder = transformer.Encoder(self.architecture, self.dtype, name=name)
            return encoder(tokens, train=train)

        # The speaker encoder is frozen, as in the original code, so one copy serves all three.
        post_BSD = encode(SPEAKER_ENCODER, post, train=False)
        names = response_encoders(self.architecture)
        # Slots would not do here, since several responses may share a post.
        own_BTS = (response.example[:, :, None] == post.example[:, None]) & (post.slot[:, None] > 0)
        attended = {
            name: _cross_attend(encode(name, response, train), post_BSD, own_BTS)
            for name in dict.fromkeys(names)
        }
        first_BE1 = response.members(slots).argmax(axis=-1, keepdims=True)
        levels, rationales = [], []
        for mechanism, name in zip(labels.MECHANISMS, names, strict=True):
            first_BED = jnp.take_along_axis(attended[name], first_BE1, axis=1)
            levels.append(self.dense(labels.MAX_LEVEL + 1, f"{mechanism}_level")(first_BED))
            rationales.append(self.dense(1, f"{mechanism}_rationale")(attended[name]))
        return Judgement(
            jnp.stack(levels, axis=2).astype(jnp.float32),
            jnp.concatenate(rationales, axis=-1).astype(jnp.float32),
        )


def _cross_attend(response_BTD: jax.Array, post_BSD: jax.Array, mask_BTS: jax.Array) -> jax.Array:
    """Single-head attention from the response to the post, and a residual sum."""
    scores_BTS = jnp.einsum(
        "btd,bsd->bts", response_BTD, post_BSD, preferred_element_type=jnp.float32
    )
    scores_BTS = jnp.where(mask_BTS, scores_BTS * post_BSD.shape[-1] ** -0.5, attention.MASKED)
    weights_BTS = jax.nn.softmax(scores_BTS).astype(post_BSD.dtype)
    return response_BTD + jnp.einsum("bts,bsd->btd", weights_BTS, post_BSD)
