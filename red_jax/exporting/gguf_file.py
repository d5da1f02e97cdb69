"""Writes a decoder as a GGUF file for llama.cpp, a tensor at a time."""

import contextlib
import functools
import math
import pathlib
from collections.abc import Iterator
from typing import Any, cast

import gguf
import numpy as np

from red_jax import errors
from red_jax.checkpoints import decoder_weights
from red_jax.exporting import gguf_vocabulary, ollama
from red_jax.exporting.source import Source
from red_jax.models.architecture import DecoderConfig, LayerKind, Rope

FILE = "model.gguf"
_ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3"}  # The others keep their names.
_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_NAMES = {
    "token": "token_embd", "norm": "output_norm", "head": "output", "attention_norm": "attn_norm",
    "query": "attn_q", "key": "attn_k", "value": "attn_v", "out": "attn_output",
    "query_norm": "attn_q_norm", "key_norm": "attn_k_norm", "feed_forward_norm": "ffn_norm",
    "gate": "ffn_gate", "up": "ffn_up", "down": "ffn_down",
    "attention_output_norm": "post_attention_norm", "feed_forward_output_norm": "post_ffw_norm",
}  # fmt: skip


def write(source: Source, folder: pathlib.Path) -> None:
    """Writes the file, and a Modelfile with which Ollama imports it."""
    family, sizes, how = source.config["model_type"], source.sizes, source.generation()
    architecture, dtype = _ARCHITECTURES.get(family, family), source.dtype
    positions = _usable_positions(source, architecture)
    with contextlib.closing(gguf.GGUFWriter(folder / FILE, architecture)) as writer:
        _add_sizes(writer, sizes, positions)
        gguf_vocabulary.add(writer, source.tokenizer, sizes.vocabulary)
        kind = _TYPES[dtype.name]
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
        writer.add_sampling_temp(how.get("temperature", 0.0))
        writer.add_sampling_top_p(how.get("top_p", 1.0))
        writer.add_sampling_top_k(0)
        writer.add_sampling_min_p(0.0)
        # The header lists every tensor first. llama.cpp needs its vectors in float32.
        tensors = list(_tensors(source, architecture))
        types = [dtype if len(shape) == 2 else np.dtype("float32") for _, shape, _ in tensors]
        for (name, shape, _), own in zip(tensors, types, strict=True):
            stored = gguf.GGMLQuantizationType[_TYPES[own.name]]
            writer.add_tensor_info(name, shape, own, math.prod(shape) * own.itemsize, stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for (_, _, read), own in zip(tensors, types, strict=True):
            writer.write_tensor_data(np.ascontiguousarray(read(), own))
    (folder / "Modelfile").write_text(ollama.modelfile(source, FILE, positions), "utf-8")


def _usable_positions(source: Source, architecture: str) -> int:
    """Returns the length up to which llama.cpp computes what we do. It refuses any other change."""
    sizes, features = source.sizes, source.part.spec.features
    is_gemma, count = architecture.startswith("gemma"), len(sizes.layers)
    window = min((kind.window for kind in sizes.layers if kind.window), default=None)
    # Outside Gemma it has no sliding window, which changes nothing until a text is longer.
    positions = sizes.positions if is_gemma else min(sizes.positions, window or sizes.positions)
    needed = min(sizes.positions, features.context_length + features.response_length)
    rope = _rope(sizes) if architecture == "llama" else _rope(sizes).replace(band=None)
    layers = [LayerKind(rope=rope, window=kind.window) for kind in sizes.layers]
    if architecture == "smollm3":
        layers = [x if (n + 1) % 4 else x.replace(rope=None) for n, x in enumerate(layers)]
    elif is_gemma:
        period, local = (2, Rope(theta=rope.theta)) if architecture == "gemma2" else (6, Rope())
        sliding = LayerKind(rope=local, window=window or 4096)
        layers = [sliding if (n + 1) % period else LayerKind(rope=rope) for n in range(count)]
    is_27b = (architecture, count) in (("gemma2", 46), ("gemma3", 62))
    scaled_by = sizes.width // sizes.heads if is_27b else sizes.head_width
    biases = {"llama": sizes.biased, "qwen2": ("query", "key", "value")}.get(architecture, ())
    differences = {
        f"it has no sliding window, and {window} tokens are too few": positions < needed,
        "it fixes which layers have a window and what RoPE they have": layers != list(sizes.layers),
        "it fixes the scale of the queries": not math.isclose(sizes.query_scale, scaled_by**-0.5),
        "it fixes the activation": sizes.activation != ("gelu" if is_gemma else "silu"),
        "it lacks these biases": sizes.biased != biases,
        "it fixes the width of a head": architecture == "qwen2"
        and sizes.heads * sizes.head_width != sizes.width,
        "it always ties the output and caps scores and logits": architecture == "gemma2"
        and not (sizes.tied_output and sizes.attention_cap and sizes.logit_cap),
    }
    if causes := [cause for cause, applies in differences.items() if applies]:
        raise errors.UserError(
            f"It cannot be exported as GGUF: llama.cpp's {architecture} would compute something "
            f"else, since {'; '.join(causes)}. Use --format=transformers."
        )
    return positions


def _rope(sizes: DecoderConfig) -> Rope:
    """Returns the RoPE of the layers that have no window, if there are any."""
    kinds = sorted(sizes.layers, key=lambda kind: bool(kind.window))
    return next((kind.rope for kind in kinds if kind.rope), Rope())


def _add_sizes(writer: gguf.GGUFWriter, sizes: DecoderConfig, positions: int) -> None:
    writer.add_context_length(positions)
    writer.add_vocab_size(sizes.vocabulary)
    writer.add_block_count(len(sizes.layers))
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.kv_heads)
    writer.add_key_length(sizes.head_width)
    writer.add_value_length(sizes.head_width)
    writer.add_rope_dimension_count(sizes.head_width)
    writer.add_layer_norm_rms_eps(sizes.epsilon)
    writer.add_rope_freq_base((rope := _rope(sizes)).theta)
    if rope.factor != 1 and not rope.band:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope.factor)
    if writer.arch.startswith("gemma"):
        writer.add_sliding_window(cast(int, sizes.layers[0].window))
    if sizes.attention_cap:
        writer.add_attn_logit_softcapping(sizes.attention_cap)
    if sizes.logit_cap:
        writer.add_final_logit_softcapping(sizes.logit_cap)


def _tensors(source: Source, architecture: str) -> Iterator[tuple[str, tuple[int, ...], Any]]:
    """Yields llama.cpp's name for each tensor, its shape, and a function that reads it."""
    sizes, base = source.sizes, decoder_weights.merged(source.params)

    def read(name: str, layer: int | None) -> np.ndarray:
        x = np.asarray(base[name] if layer is None else base["layers"][name][layer])
        if name.endswith("norm"):
            return x.astype(np.float32) + sizes.norm_offset
        if architecture in ("llama", "smollm3") and name.startswith(("query", "key")):
            # There, RoPE pairs neighbouring features. Ours pairs a head's two halves.
            halves = x.reshape(-1, 2, sizes.head_width // 2, *x.shape[1:])
            return halves.swapaxes(1, 2).reshape(x.shape)
        return x

    for name in sorted(base.keys() - {"layers"}):
        yield f"{_NAMES[name]}.weight", base[name].shape, functools.partial(read, name, None)
    for n in range(len(sizes.layers)):
        for name, shape in sizes.layer_shapes.items():
            module, kind = name.removesuffix("_bias"), "bias" if "_bias" in name else "weight"
            yield f"blk.{n}.{_NAMES[module]}.{kind}", shape, functools.partial(read, name, n)
    if (rope := _rope(sizes)).band:  # Llama 3's scaling is a divisor for each frequency.
        plain_F = Rope(theta=rope.theta).frequencies(sizes.head_width)
        divisors_F = plain_F / rope.frequencies(sizes.head_width)
        yield "rope_freqs.weight", divisors_F.shape, lambda: divisors_F
