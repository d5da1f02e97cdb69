"""The Transformer: post-norm, exact GELU, learned positions (thesis, 2.3 and 3.3.3).

The generator, the predictor, RoBERTa, BERT and BART are all made of these layers.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax import labels, records
from red_jax.models import attention, dropout, linear
from red_jax.models.architecture import Architecture
from red_jax.models.attention import Memory, View
from red_jax.models.inputs import Tokens


class Module(nn.Module):
    """A part of a model. Parameters are float32 whatever `dtype` the layers compute in."""

    architecture: Architecture
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, features: int, name: str | None = None) -> nn.Dense:
        return linear.dense(features, self.dtype, name)

    @nn.nowrap
    def layer_norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.architecture.epsilon, dtype=self.dtype)

    @nn.nowrap
    def run_layer(self, layer: "Layer", *inputs: Any) -> jax.Array:
        """With `remat`, the backward pass recomputes the layer instead of storing its values."""
        if not self.architecture.remat:
            return layer(*inputs)
        return nn.remat(lambda layer, *inputs: layer(*inputs))(layer, *inputs)

    @nn.nowrap
    def noise(self, tokens: Tokens, *, train: bool) -> jax.Array | None:
        return dropout.token_noise(self.make_rng("dropout"), tokens) if train else None


class Embeddings(Module):
    """The normalised sum of up to five embeddings (thesis, figure 3.5)."""

    def setup(self) -> None:
        sizes = self.architecture
        table = functools.partial(nn.Embed, features=sizes.width, embedding_init=linear.INIT)
        self.token = table(sizes.vocabulary)
        self.position = table(sizes.positions)
        # These start at zero, so that at first they do not disturb a pretrained model.
        from_zero = functools.partial(table, embedding_init=nn.initializers.zeros)
        self.segment = from_zero(len(records.ROLES))
        self.label = from_zero(sizes.own_intents + len(labels.LABELS))
        self.communication = from_zero(labels.MAX_COMMUNICATION + 1)
        self.norm = self.layer_norm()
        self.decoder_position = table(sizes.positions)
        self.decoder_norm = self.layer_norm()
        self.dropout = dropout.Dropout(sizes.dropout)

    def __call__(
        self, tokens: Tokens, noise_BS: jax.Array | None, *, decoder: bool = False
    ) -> jax.Array:
        switches = self.architecture
        position, norm = self.position, self.norm
        if decoder and switches.separate_decoder_positions:
            position, norm = self.decoder_position, self.decoder_norm
        at_BS = tokens.position
        if decoder and switches.end_before_start:  # A response may be as long as the table.
            at_BS = jnp.minimum(at_BS, switches.positions - 1)
        x_BSD = self.token(tokens.id) + position(at_BS) + self.segment(tokens.segment)
        if switches.label_embedding:
            x_BSD += self.label(tokens.label)
        if switches.takes_level if decoder else switches.communication_embedding:
            x_BSD += self.communication(tokens.communication)
        return self.dropout(norm(x_BSD), noise_BS)


class Residual(Module):
    """Adds a sublayer's output to its input, and normalises the sum."""

    def setup(self) -> None:
        self.dropout = dropout.Dropout(self.architecture.dropout)
        self.norm = self.layer_norm()

    def __call__(
        self, x_BSD: jax.Array, change_BSD: jax.Array, noise_BS: jax.Array | None
    ) -> jax.Array:
        return self.norm(x_BSD + self.dropout(change_BSD, noise_BS))


class FeedForward(Module):
    @nn.compact
    def __call__(self, x_BSD: jax.Array) -> jax.Array:
        wide = self.dense(self.architecture.hidden, "up")(x_BSD)
        wide = 0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))  # The exact GELU.
        return self.dense(self.architecture.width, "down")(wide)


class Layer(Module):
    """An encoder layer or, when it is given a context's memory, a decoder layer."""

    def setup(self) -> None:
        parts = self.architecture, self.dtype
        self.attention = attention.Attention(*parts)
        self.after_attention = Residual(*parts)
        self.cross_attention = attention.Attention(*parts)
        self.after_cross_attention = Residual(*parts)
        self.feed_forward = FeedForward(*parts)
        self.after_feed_forward = Residual(*parts)

    def __call__(
        self,
        x_BTD: jax.Array,
        view: View,
        noise_BT: jax.Array | None,
        context: tuple[Memory, View] | None = None,
    ) -> jax.Array:
        attended_BTD = self.attention(x_BTD, self.attention.remember(x_BTD), view, noise_BT)
        return self._finish(x_BTD, attended_BTD, noise_BT, context)

    def extend(
        self,
        x_BKD: jax.Array,
        cache: Memory,
        time: jax.Array,
        ancestry_BKT: jax.Array | None,
        context: tuple[Memory, View],
    ) -> tuple[jax.Array, Memory]:
        """One decoding step. A prompt's beams are its queries, so they share its memory."""
        attended_BKD, cache = self.attention.extend(x_BKD, cache, time, ancestry_BKT)
        return self._finish(x_BKD, attended_BKD, None, context), cache

    def _finish(
        self,
        x_BTD: jax.Array,
        attended_BTD: jax.Array,
        noise_BT: jax.Array | None,
        context: tuple[Memory, View] | None,
    ) -> jax.Array:
        x_BTD = self.after_attention(x_BTD, attended_BTD, noise_BT)
        if context is not None:
            read_BTD = self.cross_attention(x_BTD, *context, noise_BT)
            x_BTD = self.after_cross_attention(x_BTD, read_BTD, noise_BT)
        return self.after_feed_forward(x_BTD, self.feed_forward(x_BTD), noise_BT)


class Encoder(Module):
    """Gives a vector for each token, which depends only on that token's own example."""

    def setup(self) -> None:
        self.embeddings = Embeddings(self.architecture, self.dtype)
        self.layer = [Layer(self.architecture, self.dtype) for _ in range(self.architecture.layers)]

    def __call__(self, tokens: Tokens, *, train: bool) -> jax.Array:
        return self.states(tokens, train=train)[-1]

    def states(self, tokens: Tokens, *, train: bool) -> list[jax.Array]:
        """Returns the embeddings, and then each layer's output."""
        noise_BS = self.noise(tokens, train=train)
        view = View(tokens.sees(tokens), tokens.position)
        states = [self.embeddings(tokens, noise_BS)]
        for layer in self.layer:
            states.append(self.run_layer(layer, states[-1], view, noise_BS))
        return states
