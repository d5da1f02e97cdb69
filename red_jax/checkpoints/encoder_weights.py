"""Reads the weights of BERT, RoBERTa and BART from Transformers' safetensors files."""

import pathlib
import re
from typing import Any

import numpy as np
from flax import traverse_util

from red_jax import errors
from red_jax.checkpoints import families, hub
from red_jax.models.architecture import Architecture, DecoderConfig
from red_jax.models.inputs import Params

# Transformers' name for a module, less the model's prefix, and ours.
_NAMES = {
    r"embeddings.word_embeddings|shared|(en|de)coder.embed_tokens": "encoder/embeddings/token",
    r"embeddings.position_embeddings|encoder.embed_positions": "encoder/embeddings/position",
    r"embeddings.token_type_embeddings": "encoder/embeddings/segment",
    r"embeddings.LayerNorm|encoder.layernorm_embedding": "encoder/embeddings/norm",
    r"decoder.embed_positions": "encoder/embeddings/decoder_position",
    r"decoder.layernorm_embedding": "encoder/embeddings/decoder_norm",
}
_LAYER_NAMES = {
    r"attention.self.query|self_attn.q_proj": "attention/query",
    r"attention.self.key|self_attn.k_proj": "attention/key",
    r"attention.self.value|self_attn.v_proj": "attention/value",
    r"attention.output.dense|self_attn.out_proj": "attention/out",
    r"attention.output.LayerNorm|self_attn_layer_norm": "after_attention/norm",
    r"encoder_attn.q_proj": "cross_attention/query",
    r"encoder_attn.k_proj": "cross_attention/key",
    r"encoder_attn.v_proj": "cross_attention/value",
    r"encoder_attn.out_proj": "cross_attention/out",
    r"encoder_attn_layer_norm": "after_cross_attention/norm",
    r"intermediate.dense|fc1": "feed_forward/up",
    r"output.dense|fc2": "feed_forward/down",
    r"output.LayerNorm|final_layer_norm": "after_feed_forward/norm",
}
_POSITION_OFFSET = {"bert": 0, "roberta": 2, "bart": 2}
_ADDED_EMBEDDINGS = ("segment", "label", "communication")


def describe(config: dict[str, Any], name: str) -> Architecture | DecoderConfig:
    """Returns the architecture in a Transformers config, if our layers can compute it."""
    family = config.get("model_type")
    if family in families.FAMILIES:
        return families.describe(config, name)
    if family not in _POSITION_OFFSET:
        raise errors.UserError(
            f"{name} is a {family!r} model. Only these load: "
            f"{', '.join([*_POSITION_OFFSET, *families.FAMILIES])}."
        )
    required = {
        "hidden_act": "gelu",
        "activation_function": "gelu",
        "position_embedding_type": "absolute",
        "scale_embedding": False,
        "decoder_attention_heads": config.get("encoder_attention_heads"),
        "decoder_ffn_dim": config.get("encoder_ffn_dim"),
    } | ({"tie_word_embeddings": True} if family == "bart" else {})
    for key, value in required.items():
        if config.get(key, value) != value:
            raise errors.UserError(f"{name} has {key}={config[key]!r}; only {value!r} loads.")
    try:
        return _architecture(config, family)
    except KeyError as error:
        raise errors.UserError(f"The config.json of {name} has no {error}.") from None


def read(files: list[pathlib.Path], family: str, *, shapes_only: bool = False) -> Params:
    """Returns an encoder's or BART's weights under our names, less heads that we do not use."""
    params: Params = {}
    for file in files:
        with hub.open_tensors(file) as tensors:
            for key in tensors.keys():  # noqa: SIM118 - it is not a dict.
                if shapes_only:
                    tensor = np.broadcast_to(np.float32(0), tensors.get_slice(key).get_shape())
                else:
                    tensor = tensors.get_tensor(key).astype(np.float32, copy=False)
                params |= _convert(re.sub(r"^(roberta|bert|model)\.", "", key), tensor, family)
    return traverse_util.unflatten_dict(params, sep="/")


def overlay(fresh: Params, start: Params, name: str) -> Params:
    """Returns `fresh` with all that `start` has in its place. Every encoder must be covered."""
    old = traverse_util.flatten_dict(start)
    params = traverse_util.flatten_dict(fresh)
    for path, value in params.items():
        in_encoder = path[0].endswith("encoder")
        found = old.get(path, old.get(_in_checkpoint(path)))
        if found is not None and found.shape == value.shape:
            params[path] = found
        elif found is not None or (in_encoder and path[-2] not in _ADDED_EMBEDDINGS):
            raise errors.UserError(f"{name} has no {'/'.join(path)} of shape {value.shape}.")
    return traverse_util.unflatten_dict(params)


def verify(wanted: Params, stored: Params, sizes: Architecture, source: str) -> None:
    """Compares each stack that both models have."""
    ours, theirs = (traverse_util.flatten_dict(tree) for tree in (wanted, stored))
    ours = {_in_checkpoint(path): shape for path, shape in ours.items()}
    stacks = {_stack(path) for path in ours} & {"encoder", *["decoder"] * sizes.decoder_layers}
    for path in sorted(ours.keys() | theirs.keys()):
        name, wants, has = "/".join(path), ours.get(path), theirs.get(path)
        if _stack(path) not in stacks or (has is None and path[-2] in _ADDED_EMBEDDINGS):
            continue
        if wants is None:
            raise errors.UserError(
                f"{source} has a weight, {name}, that its config.json does not describe."
            )
        if has is None or has.shape != wants.shape:
            raise errors.UserError(f"{source} has no {name} of shape {wants.shape}.")


def _in_checkpoint(path: tuple[str, ...]) -> tuple[str, ...]:
    """EPITOME's encoders all start as copies of a checkpoint's one."""
    return ("encoder", *path[1:]) if path[0].endswith("encoder") else path


def _stack(path: tuple[str, ...]) -> str:
    return "decoder" if any(name.startswith("decoder_") for name in path) else path[0]


def _architecture(config: dict[str, Any], family: str) -> Architecture:
    positions = config["max_position_embeddings"]
    if family == "bart":
        return Architecture(
            vocabulary=config["vocab_size"],
            positions=positions,  # BART alone leaves its offset out of this figure.
            width=config["d_model"],
            heads=config["encoder_attention_heads"],
            hidden=config["encoder_ffn_dim"],
            layers=config["encoder_layers"],
            decoder_layers=config["decoder_layers"],
            attention_dropout=config.get("attention_dropout", 0.0),
            tied_output=True,
            separate_decoder_positions=True,
            end_before_start=True,
        )
    return Architecture(
        vocabulary=config["vocab_size"],
        positions=positions - _POSITION_OFFSET[family],
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        hidden=config["intermediate_size"],
        layers=config["num_hidden_layers"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
    )


def _convert(name: str, tensor: np.ndarray, family: str) -> dict[str, np.ndarray]:
    if name == "final_logits_bias":
        return {"output_bias": tensor[0]}
    theirs, _, leaf = name.rpartition(".")
    module = _our_module(theirs)
    if module is None:
        return {}
    if leaf in ("bias", "beta"):
        return {f"{module}/bias": tensor}
    if module.endswith("norm"):
        return {f"{module}/scale": tensor}
    if "embeddings" not in module:
        return {f"{module}/kernel": tensor.T}
    if module.endswith("position"):
        tensor = tensor[_POSITION_OFFSET[family] :]
    if module.endswith("segment"):  # RoBERTa has one token type, which both roles start from.
        tensor = tensor[[0, min(1, len(tensor) - 1)]]
    return {f"{module}/embedding": tensor}


def _our_module(theirs: str) -> str | None:
    names, prefix = _NAMES, ""
    if layer := re.fullmatch(r"(encoder|decoder)\.layers?\.(\d+)\.(.*)", theirs):
        stack, number, theirs = layer.groups()
        names = _LAYER_NAMES
        prefix = f"encoder/layer_{number}/" if stack == "encoder" else f"decoder_{number}/"
    matches = (ours for pattern, ours in names.items() if re.fullmatch(pattern, theirs))
    # An unknown module within a layer keeps its own name, so that `verify` reports it.
    return next((prefix + ours for ours in matches), prefix + theirs if layer else None)
