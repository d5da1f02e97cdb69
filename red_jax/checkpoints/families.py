"""The families of decoders that load, and how each one's config.json becomes a `DecoderConfig`."""

import math
from collections.abc import Callable
from typing import Any

from red_jax import errors
from red_jax.models.architecture import DecoderConfig, LayerKind, Rope

_ACTIVATIONS = {"silu": "silu", "gelu_pytorch_tanh": "gelu"}
_ATTENTION, _FEED_FORWARD = ("query", "key", "value", "out"), ("gate", "up", "down")


def _gemma(config: Any) -> dict[str, Any]:
    return {
        "output_norms": True,
        "norm_offset": 1.0,
        "embedding_scale": config.hidden_size**0.5,
        "query_scale": config.query_pre_attn_scalar**-0.5,
        "logit_cap": config.final_logit_softcapping,
    }


# For each `model_type`: how it differs from Llama, given Transformers' config. Sliding windows,
# layers without positions and the sizes go by the same keys in every family.
FAMILIES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "llama": lambda config: {},
    "mistral": lambda config: {},
    "qwen2": lambda config: {"biased": ("query", "key", "value")},
    "qwen3": lambda config: {"head_norms": True},
    "gemma2": lambda config: _gemma(config) | {"attention_cap": config.attn_logit_softcapping},
    "gemma3_text": lambda config: _gemma(config) | {"head_norms": True},
    "smollm3": lambda config: {},
}


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Gemma 3 comes with a vision encoder from 4B up. Its decoder's config is then nested."""
    if config.get("model_type") != "gemma3":
        return config
    types = {key: config[key] for key in ("dtype", "torch_dtype") if key in config}
    return types | config["text_config"] | {"model_type": "gemma3_text"}


def describe(stated: dict[str, Any], name: str) -> DecoderConfig:
    """Transformers fills in the family's defaults, and renames the keys of older files."""
    import transformers  # It is slow to import.

    for key in ("quantization_config", "use_bidirectional_attention"):
        if stated.get(key):
            raise errors.UserError(f"{name} has {key}, which cannot be loaded. Name the original.")
    try:
        config = transformers.AutoConfig.for_model(**stated)
        activation = getattr(config, "hidden_activation", None) or config.hidden_act
        if activation not in _ACTIVATIONS:
            raise ValueError(f"its activation, {activation!r}, is none of {list(_ACTIVATIONS)}")
        heads = config.num_attention_heads
        head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
        biased = _ATTENTION * getattr(config, "attention_bias", False)
        llama = {
            "vocabulary": config.vocab_size,
            "positions": config.max_position_embeddings,
            "width": config.hidden_size,
            "hidden": config.intermediate_size,
            "heads": heads,
            "kv_heads": config.num_key_value_heads,
            "head_width": head_width,
            "query_scale": head_width**-0.5,
            "epsilon": config.rms_norm_eps,
            "tied_output": config.tie_word_embeddings,
            "activation": _ACTIVATIONS[activation],
            "biased": biased + _FEED_FORWARD * getattr(config, "mlp_bias", False),
            "layers": [_layer_kind(config, n) for n in range(config.num_hidden_layers)],
            "weights_dtype": stated.get("dtype") or stated.get("torch_dtype") or "float32",
        }
        return DecoderConfig(**llama | FAMILIES[config.model_type](config))
    except Exception as error:  # Transformers' checks raise many kinds.
        cause = " ".join(str(error).split())[:200]
        raise errors.UserError(f"The config.json of {name} cannot be used: {cause}.") from error


def _layer_kind(config: Any, number: int) -> LayerKind:
    window = getattr(config, "sliding_window", None) if config.model_type != "llama" else None
    kinds = getattr(config, "layer_types", None)
    kind = kinds[number] if kinds else "sliding_attention"
    rope = _rope(config.rope_parameters.get(kind, config.rope_parameters))
    has_positions = getattr(config, "no_rope_layers", None)  # Despite its name.
    return LayerKind(
        rope=rope if not has_positions or has_positions[number] else None,
        window=window if kind == "sliding_attention" else None,
    )


def _rope(stated: dict[str, Any]) -> Rope:
    kind, band = stated["rope_type"], None
    if kind not in ("default", "linear", "llama3") or stated.get("partial_rotary_factor", 1) != 1:
        raise ValueError(
            f"it has {kind!r} or partial RoPE, and only linear and llama3 scaling load"
        )
    if kind == "llama3":
        one_turn = 2 * math.pi / stated["original_max_position_embeddings"]
        band = one_turn * stated["low_freq_factor"], one_turn * stated["high_freq_factor"]
    factor = 1.0 if kind == "default" else stated["factor"]
    return Rope(theta=stated["rope_theta"], factor=factor, band=band)
