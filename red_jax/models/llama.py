"""A Llama-family decoder-only Transformer (Touvron et al. 2023), with optional LoRA adapters.

It has rotary positions, grouped-query attention, RMSNorm and SwiGLU. Two more axes appear here: `J`
key/value heads, and `R` query heads for each of them.
`F` is half of `G`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from red_jax.models import attention, linear, lora, transformer
from red_jax.models.architecture import Architecture, Llama
from red_jax.models.attention import MASKED, Memory
from red_jax.models.base import LanguageModel, Output
from red_jax.models.inputs import Batch, Params, Tokens
from red_jax.runtime import kernels

_PREFILL_CHUNK = 32
_CAUSAL_BLOCK, _MAX_BLOCKS = 128, 4  # More blocks take longer to compile, and gain little.

# Takes queries `[B, T, J, R, G]`, and new keys and values `[B, T, J, G]`. Returns the attention's
# output in the queries' shape, and the updated cache.
Attend = Callable[[jax.Array, Memory], tuple[jax.Array, Any]]


class Prompt(NamedTuple):
    """Each layer's keys and values of the prompt, `[B, J, G, S]`. All beams share them."""

    memories: list[Memory]
    length_B: jax.Array


def frequencies(sizes: Llama) -> np.ndarray:
    """Returns the angle by which each pair of a head's features turns from token to token."""
    angles = sizes.rope_theta ** -np.arange(0, 1, 2 / sizes.head_width)[: sizes.head_width // 2]
    if sizes.rope_band is None:
        return angles / sizes.rope_factor
    # Llama 3 slows only the low frequencies, with a linear transition to the high ones.
    low, high = sizes.rope_band
    unscaled = np.clip((angles - low) / (high - low), 0, 1)
    return angles * (unscaled + (1 - unscaled) / sizes.rope_factor)


def rotate(x_BTHG: jax.Array, angles_BTF: jax.Array) -> jax.Array:
    """Rotary position embedding (Su et al. 2021). Feature `i` pairs with `i + G / 2`."""
    cos, sin = jnp.cos(angles_BTF)[:, :, None, None], jnp.sin(angles_BTF)[:, :, None, None]
    cos, sin = map(kernels.cpu_barrier, (cos, sin * np.array([[-1], [1]], np.float32)))
    halves_BTH2F = x_BTHG.reshape(*x_BTHG.shape[:-1], 2, -1)
    turned_BTH2F = halves_BTH2F * cos + jnp.flip(halves_BTH2F, axis=-2) * sin
    return turned_BTH2F.reshape(x_BTHG.shape).astype(x_BTHG.dtype)


class Layer(transformer.Module):
    @nn.compact
    def __call__(
        self, x_BTD: jax.Array, angles_BTF: jax.Array, attend: Attend, adapters: Params
    ) -> tuple[jax.Array, Any]:
        sizes, llama = self.architecture, _llama(self.architecture)
        norm = functools.partial(nn.RMSNorm, sizes.epsilon, dtype=self.dtype)

        def project(name: str, x: jax.Array) -> jax.Array:
            has_bias = llama.mlp_bias if name in ("gate", "up", "down") else llama.attention_bias
            dense = linear.dense(projections(sizes)[name][1], self.dtype, name, use_bias=has_bias)
            if not adapters:
                return dense(x)
            return dense(x) + lora.apply(adapters[name], x, merged=sizes.merged_adapters)

        def heads(name: str, x: jax.Array) -> jax.Array:
            return project(name, x).reshape(*x.shape[:2], -1, llama.head_width)

        y_BTD = norm(name="attention_norm")(x_BTD)
        query_BTHG = rotate(heads("query", y_BTD), angles_BTF) * llama.head_width**-0.5
        new = Memory(rotate(heads("key", y_BTD), angles_BTF), heads("value", y_BTD))
        grouped = *x_BTD.shape[:2], llama.kv_heads, -1, llama.head_width
        mixed_BTJRG, cache = attend(query_BTHG.reshape(grouped), new)
        x_BTD += project("out", mixed_BTJRG.reshape(*x_BTD.shape[:2], -1))

        y_BTD = norm(name="feed_forward_norm")(x_BTD)
        x_BTD += project("down", jax.nn.silu(project("gate", y_BTD)) * project("up", y_BTD))
        return x_BTD, cache


class Stack(transformer.Module):
    """Everything that a pretrained checkpoint supplies."""

    def setup(self) -> None:
        sizes = self.architecture
        self.token = nn.Embed(sizes.vocabulary, sizes.width, embedding_init=linear.INIT)
        self.layer = [Layer(sizes, self.dtype) for _ in range(sizes.decoder_layers)]
        self.norm = nn.RMSNorm(sizes.epsilon, dtype=self.dtype)
        if not sizes.tied_output:
            self.head = nn.Embed(sizes.vocabulary, sizes.width, embedding_init=linear.INIT)


class Decoder(LanguageModel):
    """Reads a context and its response as one sequence. The controls are text in the context."""

    def setup(self) -> None:
        sizes = self.architecture
        self.base = Stack(sizes, self.dtype)
        self.adapters = {}
        if sizes.lora_rank:
            shape = projections(sizes), sizes.decoder_layers, sizes.lora_rank
            self.adapters = self.param(lora.NAME, lambda key: lora.init(key, *shape))

    def __call__(self, tokens: Tokens) -> jax.Array:
        """Returns the hidden state from which `output` predicts the token after each one."""
        causal_BTT = tokens.position[:, :, None] >= tokens.position[:, None, :]
        mask_BTT = tokens.sees(tokens) & causal_BTT
        x_BTD, angles_BTF = self._embed(tokens.id, tokens.position)

        def attend(query_BTJRG: jax.Array, new: Memory) -> tuple[jax.Array, None]:
            return _attend_causally(query_BTJRG, _heads_first(new), mask_BTT), None

        if self.is_initializing():
            for layer in self.base.layer:
                layer(x_BTD, angles_BTF, lambda query, _: (query, None), {})
        layer = Layer(self.architecture, self.dtype, parent=None)

        def run_layer(x_BTD: jax.Array, own: tuple[Any, Params]) -> Any:
            return layer.apply(own[0], x_BTD, angles_BTF, attend, own[1])

        run = jax.checkpoint(run_layer) if self.architecture.remat else run_layer
        weights = [one.variables for one in self.base.layer]
        if self.architecture.scan_layers:  # It compiles one layer in place of all of them.
            stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *weights)
            x_BTD, _ = jax.lax.scan(run, x_BTD, (stacked, self.adapters))
        else:
            for number, own in enumerate(weights):
                x_BTD, _ = run(x_BTD, (own, lora.of_layer(self.adapters, number)))
        return self.base.norm(x_BTD)

    def forward(self, batch: Batch, *, train: bool) -> tuple[jax.Array, Output]:
        context, written = batch.context, self.shift_right(batch.response)
        own_BTS, width = written.sees(context), context.id.shape[1]
        written = written._replace(position=own_BTS.sum(axis=-1) + written.position)
        if not self.architecture.gaps:
            x_BTD = self(jax.tree.map(lambda *sides: jnp.concatenate(sides, 1), context, written))
            return x_BTD[:, width:], self.output()
        # Each response goes in the gap after its context. Its padding goes past the row's end.
        column_BT = jnp.where(written.slot > 0, own_BTS.argmax(axis=-1) + written.position, width)
        places = jnp.arange(len(column_BT))[:, None], column_BT
        joined = jax.tree.map(
            lambda x, y: jnp.asarray(x).at[places].set(y.astype(x.dtype), mode="drop"),
            context,
            written,
        )
        return self(joined).at[places].get(mode="fill", fill_value=0), self.output()

    def output(self) -> Output:
        table = self.base.token if self.architecture.tied_output else self.base.head
        return Output(table.embedding.astype(self.dtype), jnp.zeros(self.architecture.vocabulary))

    def prefill(
        self, context: Tokens, intent_B: jax.Array, level_B: jax.Array, beams: int, length: int
    ) -> tuple[Prompt, list[Memory]]:
        """Reads the prompt in chunks, so that one program serves any length, and skips padding."""
        llama, layers = _llama(self.architecture), self.architecture.decoder_layers
        length_B = (context.slot > 0).sum(axis=1)
        id_BS = jnp.pad(context.id, ((0, 0), (0, -context.id.shape[1] % _PREFILL_CHUNK)))
        prompts, size = id_BS.shape

        def read_chunk(module: Decoder, state: tuple[jax.Array, list[Memory]]) -> Any:
            start, memories = state
            position_1T = start + jnp.arange(_PREFILL_CHUNK)[None]

            def attend(memory: Memory, query_BTJRG: jax.Array, new: Memory) -> Any:
                write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=2)
                memory = jax.tree.map(lambda x, y: write(x, y, start), memory, _heads_first(new))
                mask_1TS = position_1T[..., None] >= jnp.arange(size)
                return _attend(query_BTJRG, memory, mask_1TS), memory

            id_BT = jax.lax.dynamic_slice_in_dim(id_BS, start, _PREFILL_CHUNK, axis=1)
            return start + _PREFILL_CHUNK, module._extend(id_BT, position_1T, attend, memories)[1]

        def empty(*shape: int) -> list[Memory]:
            return [Memory(*[jnp.zeros((*shape, llama.head_width), self.dtype)] * 2)] * layers

        first = jnp.int32(0), empty(prompts, llama.kv_heads, size)
        _, memories = nn.while_loop(lambda _, s: s[0] < length_B.max(), read_chunk, self, first)
        memories = jax.tree.map(lambda x: x.swapaxes(2, 3), memories)
        return Prompt(memories, length_B), empty(prompts, length, beams, llama.kv_heads)

    def decode_step(
        self,
        prompt: Prompt,
        cache: list[Memory],
        last_BK: jax.Array,
        time: jax.Array,
        ancestry_BKT: jax.Array,
    ) -> tuple[jax.Array, list[Memory]]:
        """The cache, `[B, T, K, J, G]`, is never reordered: each beam gathers its ancestors."""
        prompts, _, length = ancestry_BKT.shape
        in_prompt_B1S = (
            jnp.arange(prompt.memories[0].keys.shape[3]) < prompt.length_B[:, None, None]
        )
        written_T = jnp.arange(length) <= time
        rows_B11, times_T = jnp.arange(prompts)[:, None, None], jnp.arange(length)

        def attend(memories: tuple[Memory, Memory], query_BKJRG: jax.Array, new: Memory) -> Any:
            shared, own = memories
            own = jax.tree.map(lambda x, y: x.at[:, time].set(y), own, new)
            keys_BKTJG, values_BKTJG = (x[rows_B11, times_T, ancestry_BKT] for x in own)
            scores_BJKRS = _einsum("bkjrg,bjgs->bjkrs", query_BKJRG, shared.keys)
            scores_BJKRT = _einsum("bkjrg,bktjg->bjkrt", query_BKJRG, keys_BKTJG)
            masked = [
                jnp.where(in_prompt_B1S[:, None, None], scores_BJKRS, MASKED),
                jnp.where(written_T, scores_BJKRT, MASKED),
            ]
            weights = jax.nn.softmax(jnp.concatenate(masked, axis=-1)).astype(self.dtype)
            mixed = jnp.einsum("bjkrs,bjgs->bkjrg", weights[..., :-length], shared.values)
            return mixed + jnp.einsum(
                "bjkrt,bktjg->bkjrg", weights[..., -length:], values_BKTJG
            ), own

        both = list(zip(prompt.memories, cache, strict=True))
        x_BKD, cache = self._extend(last_BK, prompt.length_B[:, None] + time, attend, both)
        return self.base.norm(x_BKD), cache

    def _embed(self, id_BT: jax.Array, position_BT: jax.Array) -> tuple[jax.Array, jax.Array]:
        angles_BTF = position_BT[..., None] * jnp.float32(frequencies(_llama(self.architecture)))
        return self.base.token(id_BT).astype(self.dtype), angles_BTF

    def _extend(
        self,
        id_BT: jax.Array,
        position_BT: jax.Array,
        attend: Callable[..., Any],
        caches: list[Any],
    ) -> tuple[jax.Array, list[Memory]]:
        """Runs new tokens through the layers. `attend` takes a layer's cache as well."""
        x_BTD, angles_BTF = self._embed(id_BT, position_BT)
        extended = []
        for number, (layer, cache) in enumerate(zip(self.base.layer, caches, strict=True)):
            adapters = lora.of_layer(self.adapters, number)
            x_BTD, cache = layer(x_BTD, angles_BTF, functools.partial(attend, cache), adapters)
            extended.append(cache)
        return x_BTD, extended


def projections(sizes: Architecture) -> dict[str, tuple[int, int]]:
    """Returns the input and output width of each of a layer's dense projections."""
    llama, width = _llama(sizes), sizes.width
    queries, keys = sizes.heads * llama.head_width, llama.kv_heads * llama.head_width
    return {
        "query": (width, queries),
        "key": (width, keys),
        "value": (width, keys),
        "out": (queries, width),
        "gate": (width, sizes.hidden),
        "up": (width, sizes.hidden),
        "down": (sizes.hidden, width),
    }


def _attend(query_BTJRG: jax.Array, memory: Memory, mask_BTS: jax.Array) -> jax.Array:
    """Grouped-query attention (Ainslie et al. 2023): `R` query heads share each key head."""
    rows, length, _, _, width = query_BTJRG.shape
    query_BHTG = query_BTJRG.reshape(rows, length, -1, width).swapaxes(1, 2)
    mixed_BHTG = attention.attend(query_BHTG, memory.keys, memory.values, mask_BTS)
    return mixed_BHTG.swapaxes(1, 2).reshape(query_BTJRG.shape)


def _attend_in_blocks(query_BTJRG: jax.Array, memory: Memory, mask_BTT: jax.Array) -> jax.Array:
    """Gives each block of queries only the keys up to its end, which saves up to half the work."""
    length = mask_BTT.shape[1]
    bounds = np.linspace(0, length, np.clip(length // _CAUSAL_BLOCK, 1, _MAX_BLOCKS) + 1, dtype=int)
    mixed = [
        _attend(
            query_BTJRG[:, start:end],
            Memory(memory.keys[:, :, :end], memory.values[:, :, :end]),
            mask_BTT[:, start:end, :end],
        )
        for start, end in itertools.pairwise(bounds)
    ]
    return jnp.concatenate(mixed, axis=1)


# For a mask that lets no token see one to its right.
_attend_causally = kernels.on_cpu(_attend_in_blocks)(_attend)


def _einsum(axes: str, *arrays: jax.Array) -> jax.Array:
    return jnp.einsum(axes, *arrays, preferred_element_type=jnp.float32)


def _heads_first(memory: Memory) -> Memory:
    return Memory(memory.keys.swapaxes(1, 2), memory.values.swapaxes(1, 2))


def _llama(sizes: Architecture) -> Llama:
    assert sizes.llama is not None
    return sizes.llama
