"""Writes the two formats that Transformers loads: merged weights, and adapters for PEFT."""

import json
import pathlib
from typing import Any

import jax

from red_jax import errors
from red_jax.checkpoints import decoder_weights, families
from red_jax.exporting.source import Source
from red_jax.models import lora
from red_jax.system import hub_files, storage

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_TYPE_KEYS = "dtype", "torch_dtype"  # Transformers 4 reads the second.


def write_merged(source: Source, folder: pathlib.Path) -> None:
    config = _without_paths(source.config) | {"eos_token_id": source.tokenizer.end}
    families.describe(config, "the export")  # It refuses what Transformers would refuse.
    if _has_vision(source):
        config["architectures"] = ["Gemma3ForCausalLM"]
    storage.write_json(folder / CONFIG, config | dict.fromkeys(_TYPE_KEYS, source.dtype.name))
    _write_tokenizer(source, folder)
    dtype, merged = source.dtype, decoder_weights.merged(source.params)
    decoder_weights.write(jax.tree.map(lambda x: x.astype(dtype), merged), source.sizes, folder)


def write_adapters(source: Source, folder: pathlib.Path) -> None:
    (name, commit), sizes, tensors = base(source), source.sizes, {}
    prefix = "model.language_model." if _has_vision(source) else "model."
    for projection, adapter in source.params[lora.NAME].items():
        for layer in range(len(sizes.layers)):
            weight = decoder_weights.tensor_name(sizes, projection, layer)
            module = prefix + weight.removeprefix("model.").removesuffix(".weight")
            tensors[f"base_model.model.{module}.lora_A.weight"] = adapter["down"][layer].T
            tensors[f"base_model.model.{module}.lora_B.weight"] = adapter["up"][layer].T
    decoder_weights.write_tensors(tensors, folder / "adapter_model.safetensors")
    targets = sorted({key.split(".")[-3] for key in tensors})
    # The vision encoder has projections of the same names.
    in_decoder = rf".*language_model\..*\.({'|'.join(targets)})"
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": name,
        "revision": commit,
        "r": sizes.lora_rank,
        "lora_alpha": sizes.lora_rank,
        "target_modules": in_decoder if _has_vision(source) else targets,
        "inference_mode": True,
    }
    storage.write_json(folder / ADAPTER_CONFIG, config)
    _write_tokenizer(source, folder)


def base(source: Source) -> tuple[str, str | None]:
    """Returns the adapted model's name on the hub and its commit, or `./NAME` for a folder."""
    origin = source.saved.origin("generator")
    while origin.get("continues_adapters"):
        origin = origin["start_origin"]
    if not source.sizes.lora_rank:
        reason = "all its weights were trained, so it has no adapters"
    elif "start_origin" in origin:
        reason = "its adapters are for an earlier red_jax run, which PEFT cannot load"
    elif not (start := origin.get("start")):
        reason = "it has no record of the model that its adapters are for"
    elif (commit := origin.get("start_commit")) and (named := hub_files.parse_model(start)):
        return named.name, commit
    else:
        return f"./{pathlib.PurePath(start).name}", None
    raise errors.UserError(f"It cannot be exported for PEFT: {reason}. Use --format=transformers.")


def _write_tokenizer(source: Source, folder: pathlib.Path) -> None:
    for name, content in source.tokenizer.files.items():
        if name == "tokenizer_config.json" and (about := json.loads(content)) != (
            portable := _without_paths(about)
        ):
            storage.write_json(folder / name, portable)
        elif name != CONFIG:
            (folder / name).write_bytes(content)
    storage.write_json(folder / "generation_config.json", source.generation())


def _without_paths(config: dict[str, Any]) -> dict[str, Any]:
    """Transformers may record where it loaded a model from, as in `_name_or_path`."""
    return {key: one for key, one in config.items() if not key.endswith(("_or_path", "_file"))}


def _has_vision(source: Source) -> bool:
    return json.loads(source.tokenizer.files[CONFIG])["model_type"] != source.config["model_type"]
