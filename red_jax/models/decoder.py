"""A decoder-only Transformer in the manner of Llama (Touvron et al. 2023), with optional LoRA.

It has rotary positions, grouped-query attention, RMSNorm and a gated feed-forward layer. Three more
axes appear here: `L` layers, `J` key/value heads, and `F`, which is half of `G`.

Its parameters are `{"base": {"token", "norm", "head", "layers"}, "lora": adapters}`. `layers` has
each weight stacked over `L`, so that one compiled layer serves them all. It may instead be a list
with an item for each layer, which a CPU runs faster.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from red_jax.models import attention, linear, lora
from red_jax.models.architecture import DecoderConfig, Rope
from red_jax.models.attention import MASKED, Memory
from red_jax.models.base import LanguageModel, Output
from red_jax.models.inputs import Batch, Params, Tokens
from red_jax.runtime import kernels, sharding

_PREFILL_CHUNKS = (128, 32), (64, 32)  # For stacked layers, and for a list of them.
_CAUSAL_BLOCK, _MAX_BLOCKS = 128, 4  # More blocks take longer to compile, and gain little.

# Takes queries `[B, H, T, G]`, and their keys and values. Returns the output, and the new cache.
Attend = Callable[[jax.Array, Memory], tuple[jax.Array, Any]]


class Prompt(NamedTuple):
    """Each prompt's last token, which the first decoding step reads, and its position."""

    last_B: jax.Array
    position_B: jax.Array
    length: int  # The most tokens that a response may have.


class Decoder(LanguageModel):
    """Reads a context and its response as one sequence. The controls are text in it."""

    architecture: DecoderConfig  # type: ignore[assignment]
    gaps: bool = False  # As in `packing.Layout`.
    unroll: bool = False  # Whether to compile each of the stacked layers on its own.

    def __call__(self, tokens: Tokens) -> jax.Array:
        """Returns the hidden state from which `output` predicts the token after each one."""
        return self._read(tokens.id, tokens.position, tokens.position, tokens.sees(tokens))[0]

    def forward(self, batch: Batch, *, train: bool) -> tuple[jax.Array, Output]:
        context, response = batch.context, batch.response
        own_BTS, width = response.sees(context), context.id.shape[1]
        length_BT, rows_B1 = own_BTS.sum(axis=-1), jnp.arange(len(own_BTS))[:, None]
        last_BT = own_BTS.argmax(axis=-1) + length_BT - 1  # The column of the context's end.
        written = response._replace(position=length_BT + response.position)
        if response.branch is not None:
            context = context._replace(branch=jnp.zeros_like(context.position))
        if self.gaps:  # A response goes in the gap after its context, and padding past the end.
            first_BT = jnp.argmax(response.slot[:, :, None] == response.slot[:, None], axis=-1)
            column_BT = last_BT + 1 + jnp.arange(first_BT.shape[1]) - first_BT
            column_BT = jnp.where(response.slot > 0, column_BT, width)
            joined = jax.tree.map(
                lambda x, y: jnp.asarray(x).at[rows_B1, column_BT].set(y, mode="drop"),
                context,
                jax.tree.map(lambda x, y: y.astype(x.dtype), context, written),
            )
        else:
            column_BT = width + jnp.arange(response.id.shape[1])[None]
            joined = jax.tree.map(lambda *sides: jnp.concatenate(sides, 1), context, written)
        before_BT = jnp.where(response.position == 0, last_BT, column_BT - 1)
        return self(joined)[rows_B1, before_BT], self.output()

    def output(self) -> Output:
        sizes = self.architecture
        table_VD = self._params()[lora.BASE]["token" if sizes.tied_output else "head"]
        table_VD = kernels.from_bits(table_VD).astype(self.dtype)
        return Output(table_VD, jnp.zeros(sizes.vocabulary), sizes.logit_cap)

    @nn.nowrap
    def empty_cache(self, params: Params, prompts: int, length: int, device: Any = None) -> Any:
        """Returns keys and values `[B * J, L, N, G]` with room for prompts of `length` tokens.

        A list of layers gets a list of `[B * J, N, G]`, which is what a product takes. With any
        axis of size 1, XLA's CPU backend would copy the whole cache at each step.
        """
        sizes, is_list = self.architecture, isinstance(params[lora.BASE]["layers"], list)
        layers, size = len(sizes.layers), length + -length % _PREFILL_CHUNKS[is_list][0]
        shape = prompts * sizes.kv_heads, *[layers] * (not is_list), size, sizes.head_width
        cache = Memory(*[jnp.zeros(shape, self.dtype, device=device)] * 2)
        return [cache] * layers if is_list else cache

    def read_prompts(self, context: Tokens, cache: Any, known_B: jax.Array) -> Any:
        """Adds all but each prompt's last token to a cache that has its first `known_B`.

        It reads in chunks, so that one program serves any length, and skips padding. Large chunks
        are the more efficient, and small ones read what those leave.
        """
        chunks, size = _PREFILL_CHUNKS[isinstance(cache, list)], jax.tree.leaves(cache)[0].shape[-2]
        id_BS = jnp.pad(context.id, ((0, 0), (0, size - context.id.shape[1])))
        last_B = (context.slot > 0).sum(axis=1) - 1

        def is_needed(chunk: int, state: tuple[jax.Array, Any]) -> jax.Array:
            return sharding.anywhere(state[0] + chunk - chunks[-1] < last_B)

        def read_chunk(chunk: int, state: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            start, cache = jnp.minimum(state[0], size - chunk), state[1]
            id_BT = jax.lax.dynamic_slice_in_dim(id_BS, start, chunk, axis=1)
            positions = start + jnp.arange(chunk)[None], jnp.arange(size)[None]
            return start + chunk, self._read(id_BT, *positions, True, cache, start)[1]

        state = known_B.min(), cache
        for chunk in chunks:
            needed, read = functools.partial(is_needed, chunk), functools.partial(read_chunk, chunk)
            state = jax.lax.while_loop(needed, read, state)
        return state[1]

    def prefill(
        self,
        context: Tokens,
        intent_B: jax.Array,
        level_B: jax.Array,
        beams: int,
        length: int,
        cache: Any = None,
    ) -> tuple[Prompt, Any]:
        """Reads the prompts, unless it is given their cache from `read_prompts`.

        Along `N`, the cache has the prompt, which all beams share, and then the token of each beam
        at each time.
        """
        position_B = (context.slot > 0).sum(axis=1) - 1
        if cache is None:
            empty = self.empty_cache(self._params(), *context.id.shape)
            cache = self.read_prompts(context, empty, 0 * position_B)
        room = [(0, 0)] * (2 - isinstance(cache, list)) + [(0, length * beams), (0, 0)]
        last_B = jnp.asarray(context.id)[jnp.arange(len(position_B)), position_B]
        return Prompt(last_B, position_B, length), jax.tree.map(lambda x: jnp.pad(x, room), cache)

    def decode_step(
        self,
        prompt: Prompt,
        cache: Any,
        last_BK: jax.Array,
        time: jax.Array,
        ancestry_BKT: jax.Array | None,
    ) -> tuple[jax.Array, Any]:
        """The cache is never reordered: a mask shows each beam its own ancestors."""
        (prompts, beams), length = last_BK.shape, prompt.length
        if ancestry_BKT is None:
            ancestry_BKT = jnp.broadcast_to(jnp.arange(beams)[:, None], (prompts, beams, length))
        size = jax.tree.leaves(cache)[0].shape[-2] - length * beams
        first_B1, column_BS = prompt.position_B[:, None], jnp.tile(jnp.arange(size), (prompts, 1))
        position_BN = jnp.hstack([column_BS, first_B1 + jnp.arange(length).repeat(beams)])
        in_prompt_BKS = (column_BS < first_B1)[:, None].repeat(beams, axis=1)
        own_BKTK = ancestry_BKT[..., None] == jnp.arange(beams)
        mask_BKN = jnp.concatenate([in_prompt_BKS, own_BKTK.reshape(prompts, beams, -1)], axis=2)
        id_BK = jnp.where(time == 0, prompt.last_B[:, None], last_BK)
        return self._read(id_BK, first_B1 + time, position_BN, mask_BKN, cache, size + time * beams)

    def attend(
        self, query_BHTG: jax.Array, memory: Memory, mask_BTS: jax.Array, *, cached: bool
    ) -> jax.Array:
        form = attend if cached else _attend_causally
        return form(query_BHTG, *memory, mask_BTS, cap=self.architecture.attention_cap)

    @property
    def frozen_base(self) -> tuple[str, ...]:
        return (lora.BASE,) if self.architecture.lora_rank else ()

    frozen = frozen_base

    @nn.nowrap
    def param_shapes(self) -> Params:
        sizes = self.architecture
        dtype = jnp.dtype(sizes.weights_dtype if sizes.lora_rank else jnp.float32)
        array = functools.partial(jax.ShapeDtypeStruct, dtype=dtype)
        tables = ["token"] + ["head"] * (not sizes.tied_output)
        base: Params = dict.fromkeys(tables, array((sizes.vocabulary, sizes.width)))
        layers = {name: array((len(sizes.layers), *s)) for name, s in sizes.layer_shapes.items()}
        adapters = jax.eval_shape(functools.partial(self.initial_params, 0))
        return {lora.BASE: base | {"norm": array((sizes.width,)), "layers": layers}} | adapters

    @nn.nowrap
    def initial_params(self, seed: int) -> Params:
        """Returns any adapters. All other weights come from a checkpoint."""
        sizes = self.architecture
        shape = sizes.projections, len(sizes.layers), sizes.lora_rank
        return {lora.NAME: lora.init(jax.random.key(seed), *shape)} if sizes.lora_rank else {}

    @nn.nowrap
    def _params(self) -> Params:
        return sharding.gather_unstacked(self.variables["params"])

    @nn.nowrap
    def _layers(self) -> Any:
        """Returns the layers' weights with their adapters, stacked or as a list."""
        params = self._params()
        layers, adapters = params[lora.BASE]["layers"], params.get(lora.NAME, {})
        if isinstance(layers, list):  # From `lora.merged`.
            each = lora.unstacked(adapters, len(layers))
            return [own | {lora.MERGED: more} for own, more in zip(layers, each, strict=True)]
        layers = layers | {lora.NAME: adapters}
        return lora.unstacked(layers, len(self.architecture.layers)) if self.unroll else layers

    @nn.nowrap
    def _read(
        self,
        id_BT: jax.Array,
        position_BT: jax.Array,
        key_position_BS: jax.Array,
        allowed_BTS: jax.Array | bool,
        cache: Any = None,
        start: jax.Array | int = 0,
    ) -> tuple[jax.Array, Any]:
        """Runs tokens through the layers. With a cache, they join it at `start`, and read it."""
        sizes, base, layers = self.architecture, self._params()[lora.BASE], self._layers()
        kinds, cached = list(dict.fromkeys(sizes.layers)), cache is not None
        ago_BTS = position_BT[:, :, None] - key_position_BS[:, None, :]
        causal_BTS = allowed_BTS & (ago_BTS >= 0)
        masks = [causal_BTS & (ago_BTS < k.window) if k.window else causal_BTS for k in kinds]
        turns = [_turn(kind.rope, sizes.head_width, position_BT) for kind in kinds]

        def run(x_BTD: jax.Array, cache: Any, weights: Any, kind: Any, place: Any) -> Any:
            def attend(query_BHTG: jax.Array, memory: Memory) -> tuple[jax.Array, Any]:
                extended = cache
                if cached:
                    written = map(functools.partial(_write, (*place, start)), cache, memory)
                    extended, memory = map(Memory._make, zip(*written, strict=True))
                return self.attend(query_BHTG, memory, _pick(masks, kind), cached=cached), extended

            return _layer(sizes, weights, x_BTD, _pick(turns, kind), attend, cached)

        run = jax.checkpoint(run) if sizes.remat else run
        x_BTD = kernels.from_bits(jnp.asarray(base["token"])[id_BT]).astype(self.dtype)
        x_BTD *= sizes.embedding_scale
        kind_L = np.array([kinds.index(kind) for kind in sizes.layers])
        if isinstance(layers, list):
            cache = list(cache or [None] * len(layers))
            for n, weights in enumerate(layers):
                x_BTD, cache[n] = run(x_BTD, cache[n], weights, kind_L[n], ())
        else:
            each: Any = layers, kind_L, (jnp.arange(len(kind_L)),)
            (x_BTD, cache), _ = jax.lax.scan(lambda c, x: (run(*c, *x), None), (x_BTD, cache), each)
        return _norm(sizes, base["norm"], x_BTD), cache


def _write(corner: Any, cache: jax.Array, new_BJTG: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Puts tokens at a layer, if the cache has several, and a column. Also returns that layer."""
    (*layer, _), (rows, heads, length, width) = corner, new_BJTG.shape
    new = new_BJTG.reshape(rows * heads, *[1] * len(layer), length, width)
    cache = jax.lax.dynamic_update_slice(cache, new, (0, *corner, 0))
    return cache, cache[:, *layer].reshape(rows, heads, -1, width)


def _layer(
    sizes: DecoderConfig,
    weights: Params,
    x_BTD: jax.Array,
    turn: jax.Array,
    attend: Attend,
    few_rows: bool,
) -> tuple[jax.Array, Any]:
    def norm(name: str, x: jax.Array) -> jax.Array:
        """Does nothing in a family that lacks this norm."""
        return _norm(sizes, weights[f"{name}_norm"], x) if f"{name}_norm" in weights else x

    def project(name: str, x: jax.Array) -> jax.Array:
        y = linear.project(x, weights[name], few_rows=few_rows)
        if name in sizes.biased:
            y += kernels.from_bits(weights[f"{name}_bias"]).astype(y.dtype)
        if adapters := weights.get(lora.NAME) or weights.get(lora.MERGED):
            y += lora.apply(sharding.gather(adapters[name]), x, merged=lora.MERGED in weights)
        return y

    def heads(name: str, x: jax.Array) -> jax.Array:
        return norm(name, project(name, x).reshape(*x.shape[:2], -1, sizes.head_width))

    y_BTD = norm("attention", x_BTD)
    query_BTHG = _rotate(heads("query", y_BTD), turn) * sizes.query_scale
    keys_BTJG, values_BTJG = _rotate(heads("key", y_BTD), turn), heads("value", y_BTD)
    query_BHTG, *new = (x.swapaxes(1, 2) for x in (query_BTHG, keys_BTJG, values_BTJG))
    mixed_BHTG, cache = attend(query_BHTG, Memory(*new))
    y_BTD = project("out", mixed_BHTG.swapaxes(1, 2).reshape(*x_BTD.shape[:2], -1))
    x_BTD += norm("attention_output", y_BTD)

    y_BTD, activation = norm("feed_forward", x_BTD), getattr(jax.nn, sizes.activation)
    y_BTD = project("down", activation(project("gate", y_BTD)) * project("up", y_BTD))
    return x_BTD + norm("feed_forward_output", y_BTD), cache


def scores(
    query_BHTG: jax.Array, keys_BJSG: jax.Array, mask_BTS: jax.Array, cap: float | None
) -> jax.Array:
    """Returns `[B, H, T, S]`. `H / J` query heads share each key head (Ainslie et al. 2023)."""
    query_BJNG = query_BHTG.reshape(*keys_BJSG.shape[:2], -1, keys_BJSG.shape[-1])
    products = jnp.einsum("bjng,bjsg->bjns", query_BJNG, keys_BJSG, preferred_element_type="f4")
    scores_BHTS = products.reshape(*query_BHTG.shape[:3], -1)
    scores_BHTS = cap * jnp.tanh(scores_BHTS / cap) if cap else scores_BHTS
    return scores_BHTS + jnp.where(mask_BTS[:, None], 0, MASKED)


def attend(
    query_BHTG: jax.Array,
    keys_BJSG: jax.Array,
    values_BJSG: jax.Array,
    mask_BTS: jax.Array,
    *,
    cap: float | None,
) -> jax.Array:
    """The one attention of training, prefill and decoding, for scaled queries."""
    rows, key_heads, size, _ = keys_BJSG.shape
    scores_BJNS = scores(query_BHTG, keys_BJSG, mask_BTS, cap).reshape(rows, key_heads, -1, size)
    mixed_BJNG = attention.weighted_values(scores_BJNS, values_BJSG, dropout=lambda x: x)
    return mixed_BJNG.reshape(query_BHTG.shape)


def _attend_in_blocks(*arrays: jax.Array, cap: float | None) -> jax.Array:
    """Gives each block of queries only the keys up to its end, which saves up to half the work."""
    query_BHTG, *memory, mask_BTT = arrays
    length = mask_BTT.shape[1]
    bounds = np.linspace(0, length, np.clip(length // _CAUSAL_BLOCK, 1, _MAX_BLOCKS) + 1, dtype=int)
    mixed = []
    for start, end in itertools.pairwise(bounds):
        keys, values = (x[:, :, :end] for x in memory)
        mask_BTS = mask_BTT[:, start:end, :end]
        mixed.append(attend(query_BHTG[:, :, start:end], keys, values, mask_BTS, cap=cap))
    return jnp.concatenate(mixed, axis=2)


# For a mask that lets no token see one to its right.
_attend_causally = kernels.on_cpu(_attend_in_blocks)(attend)


def _norm(sizes: DecoderConfig, scale_D: jax.Array, x: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    factor = jax.lax.rsqrt(jnp.square(wide).mean(axis=-1, keepdims=True) + sizes.epsilon)
    scale_D = kernels.from_bits(scale_D).astype(jnp.float32) + sizes.norm_offset
    return (wide * (factor * scale_D)).astype(x.dtype)


def _turn(rope: Rope | None, width: int, position_BT: jax.Array) -> jax.Array:
    """Returns `[2, B, T, 1, 2, F]`: what multiplies a head's two halves, and their mirror image."""
    speeds_F = rope.frequencies(width) if rope else np.zeros(width // 2)
    angles_BT12F = position_BT[..., None, None, None] * np.array([-speeds_F, speeds_F], "f4")
    return kernels.cpu_barrier(jnp.stack([jnp.cos(angles_BT12F), jnp.sin(angles_BT12F)]))


def _rotate(x_BTHG: jax.Array, turn: jax.Array) -> jax.Array:
    """Feature `i` pairs with `i + F`."""
    halves_BTH2F = x_BTHG.reshape(*x_BTHG.shape[:-1], 2, -1)
    turned_BTH2F = halves_BTH2F * turn[0] + jnp.flip(halves_BTH2F, axis=-2) * turn[1]
    return turned_BTH2F.reshape(x_BTHG.shape).astype(x_BTHG.dtype)


def _pick(arrays: list[jax.Array], index: Any) -> jax.Array:
    return jnp.stack(arrays)[index] if len(arrays) > 1 else arrays[0]
