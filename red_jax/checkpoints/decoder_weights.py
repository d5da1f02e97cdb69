"""A decoder's weights in Transformers' safetensors files, read and written a tensor at a time."""

import dataclasses
import functools
import pathlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from red_jax import errors
from red_jax.checkpoints import hub
from red_jax.models import decoder, lora
from red_jax.models.architecture import DecoderConfig
from red_jax.models.inputs import Params
from red_jax.system import storage

_NAMES = {"token": "model.embed_tokens", "norm": "model.norm", "head": "lm_head"}
_LAYER_NAMES = {
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "feed_forward_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}
_WITH_OUTPUT_NORMS = _LAYER_NAMES | {
    "attention_output_norm": "post_attention_layernorm",
    "feed_forward_norm": "pre_feedforward_layernorm",
    "feed_forward_output_norm": "post_feedforward_layernorm",
}
_DTYPES = {"F32": jnp.float32, "F16": jnp.float16, "BF16": jnp.bfloat16}
_SHARD_BYTES = 2 * 10**9


@dataclasses.dataclass(frozen=True)
class Lazy:
    """An array that is read when NumPy asks for it. `read` takes a layer, if it is stacked."""

    shape: tuple[int, ...]
    dtype: Any
    read: Callable[[int | None], np.ndarray]
    is_stacked: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, layer: int) -> np.ndarray:
        return self.read(layer).astype(self.dtype, copy=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not self.is_stacked:
            return self.read(None).astype(self.dtype, copy=False)
        stacked = np.empty(self.shape, self.dtype)
        for layer in range(len(stacked)):
            stacked[layer] = self.read(layer)
        return stacked

    def astype(self, dtype: Any) -> "Lazy":
        return dataclasses.replace(self, dtype=jnp.dtype(dtype))


def tensor_name(sizes: DecoderConfig, name: str, layer: int | None) -> str:
    """Returns Transformers' name for one of our weights."""
    if layer is None:
        return f"{_NAMES[name]}.weight"
    module = (_WITH_OUTPUT_NORMS if sizes.output_norms else _LAYER_NAMES)[
        name.removesuffix("_bias")
    ]
    return f"model.layers.{layer}.{module}.{'bias' if name.endswith('_bias') else 'weight'}"


def read(
    files: Sequence[pathlib.Path],
    sizes: DecoderConfig,
    source: str,
    name_of: Callable[[str, int | None], str] | None = None,
) -> Params:
    """Returns the base as `Lazy` arrays. It refuses a missing, misshapen or unused weight."""
    name_of, found = name_of or functools.partial(tensor_name, sizes), dict[str, Any]()
    for file in files:
        with hub.open_tensors(file) as tensors:
            for key in tensors.keys():  # noqa: SIM118 - it is not a dict.
                own = tensors.get_slice(key)
                found[_plain(key)] = file, key, tuple(own.get_shape()), own.get_dtype()
    unused = {key for key in found if key.startswith("layers.") and not key.endswith("inv_freq")}

    def lazy(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> Lazy:
        is_stacked, places = len(path) > 1, {}
        for layer in range(len(wanted)) if is_stacked else [None]:
            name, shape = name_of(path[-1].key, layer), wanted.shape[is_stacked:]
            file, key, has, dtype = found.get(_plain(name), (None, "", (), ""))
            # Format 2 stored a layer's matrices transposed.
            turned = name.endswith("/kernel")
            if (has[::-1] if turned else has) != shape or dtype not in _DTYPES:
                raise errors.UserError(f"{source} has no {name} of shape {shape}, in floats.")
            places[layer] = file, key, turned, _DTYPES[dtype]
            unused.discard(_plain(name))

        def read_tensor(layer: int | None) -> np.ndarray:
            file, key, turned, _ = places[layer]
            with hub.open_tensors(file) as tensors:  # Closing it frees the pages that were mapped.
                return tensors.get_tensor(key).T if turned else tensors.get_tensor(key)

        dtype = jnp.result_type(*(place[-1] for place in places.values()))
        return Lazy(wanted.shape, dtype, read_tensor, is_stacked)

    base = jax.tree.map_with_path(lazy, decoder.Decoder(sizes).param_shapes()[lora.BASE])
    if unused:
        raise errors.UserError(
            f"{source} has a weight, {min(unused)}, that its config.json does not describe."
        )
    return base


def merged(params: Params) -> Params:
    """Returns the base with any adapters added to it, lazily and in float32."""
    layers = dict(params[lora.BASE]["layers"])

    def merge(weight: Any, adapter: Params, layer: Any) -> np.ndarray:
        return lora.merge(weight[layer], adapter["down"][layer], adapter["up"][layer])

    for name, adapter in jax.device_get(params.get(lora.NAME, {})).items():
        read_layer = functools.partial(merge, layers[name], adapter)
        layers[name] = Lazy(layers[name].shape, np.dtype("float32"), read_layer, True)
    return params[lora.BASE] | {"layers": layers}


def tensors(base: Params, sizes: DecoderConfig) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each tensor under Transformers' name."""
    for name in sorted(base.keys() - {"layers"}):
        yield tensor_name(sizes, name, None), np.asarray(base[name])
    for layer in range(len(sizes.layers)):
        for name, stacked in base["layers"].items():
            yield tensor_name(sizes, name, layer), np.asarray(stacked[layer])


def write(base: Params, sizes: DecoderConfig, folder: pathlib.Path) -> None:
    """Writes shards with their index, or one file if that is enough."""
    shards: list[list[str]] = []
    waiting: dict[str, np.ndarray] = {}
    total = 0

    def flush() -> None:
        write_tensors(waiting, folder / f"model-{len(shards)}.safetensors")
        shards.append(list(waiting))
        waiting.clear()

    for name, tensor in tensors(base, sizes):
        if waiting and sum(x.nbytes for x in (tensor, *waiting.values())) > _SHARD_BYTES:
            flush()
        waiting[name], total = tensor, total + tensor.nbytes
    flush()
    files: dict[str, str] = {}
    for n, names in enumerate(shards):
        file = f"model-{n + 1:05}-of-{len(shards):05}.safetensors" if shards[1:] else hub.WEIGHTS
        (folder / f"model-{n}.safetensors").rename(folder / file)
        files |= dict.fromkeys(names, file)
    if shards[1:]:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        storage.write_json(folder / hub.INDEX, index)


def write_tensors(tensors: dict[str, np.ndarray], path: pathlib.Path) -> None:
    """Writes a safetensors file with the usual permissions. The library's admit only its owner."""
    path.touch()
    usual = path.stat().st_mode
    try:
        contiguous = {name: np.ascontiguousarray(x) for name, x in tensors.items()}
        safetensors.numpy.save_file(contiguous, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise errors.UserError(
            f"The weights could not be written: {errors.system_cause(error)}."
        ) from error
    path.chmod(usual)


def _plain(name: str) -> str:
    return re.sub(r"^(model\.|language_model\.)+", "", name)
