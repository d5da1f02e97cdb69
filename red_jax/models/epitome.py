"""EPITOME: how much empathy a response shows, and where (thesis, 3.2.1)."""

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
    """The published bi-encoder."""

    @property
    def frozen(self) -> tuple[str, ...]:
        return SPEAKER_ENCODER, *super().frozen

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
        own_BTS = _own_post(response, post)
        attended = {
            name: _cross_attend(encode(name, response, train), post_BSD, own_BTS)
            for name in dict.fromkeys(names)
        }
        first_BE1 = response.members(slots).argmax(axis=-1, keepdims=True)
        tokens = [attended[name] for name in names]
        return self.judge([jnp.take_along_axis(x, first_BE1, axis=1) for x in tokens], tokens)

    @nn.nowrap
    def judge(self, responses: list[jax.Array], tokens: list[jax.Array]) -> Judgement:
        """Applies each mechanism's heads to its vectors of the responses and of their tokens."""
        levels, rationales = [], []
        for mechanism, x_BED, x_BTD in zip(labels.MECHANISMS, responses, tokens, strict=True):
            levels.append(self.dense(labels.MAX_LEVEL + 1, f"{mechanism}_level")(x_BED))
            rationales.append(self.dense(1, f"{mechanism}_rationale")(x_BTD))
        return Judgement(
            jnp.stack(levels, axis=2).astype(jnp.float32),
            jnp.concatenate(rationales, axis=-1).astype(jnp.float32),
        )


class CrossEncoder(Epitome):
    """One encoder, in every layer of which a response attends to its post.

    The post attends only to itself, so several responses can still share it.
    """

    @nn.compact
    def __call__(self, post: Tokens, response: Tokens, slots: int, *, train: bool) -> Judgement:
        own_BTS = _own_post(response, post) & (response.slot[..., None] > 0)
        after_post = response._replace(
            slot=jnp.max(own_BTS * post.slot[:, None], axis=-1),
            branch=response.slot,
            position=response.position + own_BTS.sum(axis=-1),
        )
        both = jax.tree.map(
            lambda *sides: jnp.concatenate(sides, 1),
            post._replace(branch=0 * post.slot),
            after_post,
        )
        encoder = transformer.Encoder(self.architecture, self.dtype, name="encoder")
        x_BTD, members_BET = (
            encoder(both, train=train)[:, post.id.shape[1] :],
            response.members(slots),
        )
        mean_BED = members_BET / jnp.maximum(members_BET.sum(axis=-1, keepdims=True), 1) @ x_BTD
        return self.judge(*([x] * len(labels.MECHANISMS) for x in (mean_BED, x_BTD)))


def _own_post(response: Tokens, post: Tokens) -> jax.Array:
    """Returns `[B, T, S]`. Slots would not do here, since several responses may share a post."""
    return (response.example[:, :, None] == post.example[:, None]) & (post.slot[:, None] > 0)


def _cross_attend(response_BTD: jax.Array, post_BSD: jax.Array, mask_BTS: jax.Array) -> jax.Array:
    """Single-head attention from the response to the post, and a residual sum."""
    scores_BTS = jnp.einsum(
        "btd,bsd->bts", response_BTD, post_BSD, preferred_element_type=jnp.float32
    )
    scores_BTS = jnp.where(mask_BTS, scores_BTS * post_BSD.shape[-1] ** -0.5, attention.MASKED)
    weights_BTS = jax.nn.softmax(scores_BTS).astype(post_BSD.dtype)
    return response_BTD + jnp.einsum("bts,bsd->btd", weights_BTS, post_BSD)
