"""The encoder-decoder behind EmoPrepend, MEED, EPIMEED and EPIMEED+ (thesis, 3.3.2)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from red_jax.models import attention, linear, transformer
from red_jax.models.attention import Memory, View
from red_jax.models.base import LanguageModel, Output
from red_jax.models.inputs import Batch, Tokens


class Prompt(NamedTuple):
    """The encoded context and the controls, which stay the same while a response is decoded."""

    memories: list[Memory]
    view: View
    intent_B: jax.Array
    level_B: jax.Array


class Generator(LanguageModel):
    start_token: int = 0  # What the decoder reads in order to predict a response's first token.

    def setup(self) -> None:
        sizes = self.architecture
        self.encoder = transformer.Encoder(sizes, self.dtype)
        self.decoder = [transformer.Layer(sizes, self.dtype) for _ in range(sizes.decoder_layers)]
        self.output_bias = self.param("output_bias", nn.initializers.zeros, (sizes.vocabulary,))
        if not sizes.tied_output:
            shape_VD = (sizes.vocabulary, sizes.width)
            self.output_table = self.param("output_table", linear.INIT, shape_VD)

    def __call__(
        self, context: Tokens, written: Tokens, *, train: bool
    ) -> tuple[jax.Array, Output]:
        """Returns the vectors from which `Output` predicts the token after each written one."""
        memories = self._encode(context, train=train)
        context_view = View(written.sees(context), context.position)
        causal_BTT = written.position[:, :, None] >= written.position[:, None, :]
        view = View(written.sees(written) & causal_BTT, written.position)
        noise_BT = self.noise(written, train=train)
        x_BTD = self.encoder.embeddings(written, noise_BT, decoder=True)
        for layer, memory in zip(self.decoder, memories, strict=True):
            x_BTD = self.run_layer(layer, x_BTD, view, noise_BT, (memory, context_view))
        return x_BTD, self.output()

    def output(self) -> Output:
        tied = self.architecture.tied_output
        table_VD = self.encoder.embeddings.token.embedding if tied else self.output_table
        return Output(table_VD.astype(self.dtype), self.output_bias)

    def forward(self, batch: Batch, *, train: bool) -> tuple[jax.Array, Output]:
        shifted_BT, first_BT = jnp.roll(batch.response.id, 1, axis=1), batch.response.position == 0
        written = batch.response._replace(id=jnp.where(first_BT, self.start_token, shifted_BT))
        if self.architecture.end_before_start:
            written = _prepend(written, self.end_token, batch.slots.filled.shape[1])
        x_BTD, output = self(batch.context, written, train=train)
        return x_BTD[:, : batch.response.id.shape[1]], output

    def prefill(
        self, context: Tokens, intent_B: jax.Array, level_B: jax.Array, beams: int, length: int
    ) -> tuple[Prompt, list[Memory]]:
        sizes, view = self.architecture, View(context.slot[:, None, :] > 0, context.position)
        prompt = Prompt(self._encode(context, train=False), view, intent_B, level_B)
        lead = sizes.end_before_start
        length += lead + -(lead + length) % attention.CACHE_BLOCK
        zeros_TND = jnp.zeros((length, len(intent_B) * beams, sizes.width), self.dtype)
        cache = [Memory(zeros_TND, zeros_TND)] * sizes.decoder_layers
        if lead:
            end_BK = jnp.full((len(intent_B), beams), self.end_token)
            _, cache = self._extend(prompt, cache, end_BK, jnp.int32(0), None)
        return prompt, cache

    def decode_step(
        self,
        prompt: Prompt,
        cache: list[Memory],
        last_BK: jax.Array,
        time: jax.Array,
        ancestry_BKT: jax.Array | None,
    ) -> tuple[jax.Array, list[Memory]]:
        lead = int(self.architecture.end_before_start)
        if ancestry_BKT is not None:
            ancestry_BKT = jnp.pad(ancestry_BKT, ((0, 0), (0, 0), (lead, 0)))
        return self._extend(prompt, cache, last_BK, time + lead, ancestry_BKT)

    def _extend(
        self,
        prompt: Prompt,
        cache: list[Memory],
        last_BK: jax.Array,
        time: jax.Array,
        ancestry_BKT: jax.Array | None,
    ) -> tuple[jax.Array, list[Memory]]:
        """Does what `__call__` does for each beam's last token alone."""
        written = Tokens.plain(last_BK)._replace(
            position=jnp.full_like(last_BK, time),
            segment=jnp.ones_like(last_BK),
            label=prompt.intent_B[:, None],
            communication=prompt.level_B[:, None],
        )
        x_BKD = self.encoder.embeddings(written, None, decoder=True)
        extended = []
        for layer, past, memory in zip(self.decoder, cache, prompt.memories, strict=True):
            x_BKD, past = layer.extend(x_BKD, past, time, ancestry_BKT, (memory, prompt.view))
            extended.append(past)
        return x_BKD, extended

    def _encode(self, context: Tokens, *, train: bool) -> list[Memory]:
        encoded_BSD = self.encoder(context, train=train)
        return [layer.cross_attention.remember(encoded_BSD) for layer in self.decoder]


def _prepend(written: Tokens, token: int, slots: int) -> Tokens:
    """Gives each example a first token. It is stored at the row's end, with position 0."""
    members_BET = written.members(slots)
    first_BE = members_BET.argmax(axis=-1)
    firsts = jax.tree.map(lambda x: jax.vmap(lambda row, at_E: row[at_E])(x, first_BE), written)
    leading = firsts._replace(
        id=jnp.full_like(firsts.id, token), slot=firsts.slot * members_BET.any(axis=-1)
    )
    if leading.branch is not None:
        leading = leading._replace(branch=0 * leading.branch)
    following = written._replace(position=written.position + 1)
    return jax.tree.map(lambda *sides: jnp.concatenate(sides, axis=1), following, leading)
