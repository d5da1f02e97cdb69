"""Estimates the memory that a device needs, and makes the choices with which a network fits.

The estimates come from shapes alone, so they are there before any weight is downloaded.
`tests/test_memory.py` compares them with the compiler's own figures.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import traverse_util

from red_jax import errors
from red_jax.config import recipes, settings
from red_jax.models import decoder
from red_jax.models.base import LanguageModel, Model
from red_jax.models.inputs import Params
from red_jax.runtime.hardware import Hardware
from red_jax.runtime.sharding import FSDP

# The share of a device that the defaults fill. A CPU's memory also holds everything else.
_SHARE_OF_ACCELERATOR, _SHARE_OF_CPU = 0.7, 1 / 3
_TRAINED_COPIES = 5  # A weight, its two Adam moments, its gradient, and the sum of those.
_BUSY_TOKENS = 2048  # A microbatch of fewer would leave an accelerator idle for part of the time.
_MOST_LOGITS = 2**27  # In a chunk.
# On a CPU, a scan over layers copies their weights and activations. So many updates repay the time
# that unrolled layers take to compile.
_STEPS_TO_UNROLL = 200


class Fit(NamedTuple):
    schedule: recipes.Schedule
    hardware: Hardware
    bytes: float  # On each device.


def for_training(
    module: Model, schedule: recipes.Schedule, hardware: Hardware, mesh: settings.Mesh, length: int
) -> Fit:
    """Chooses what the config leaves open, for rows of `length` tokens, or refuses the run."""
    hardware, room = _with_small_chunks(module, hardware), _room(hardware)
    least = length * (schedule.microbatch_rows or 1)
    is_open = mesh.fsdp is None and mesh.data is None
    for own in _meshes(hardware) if is_open else [hardware]:
        fixed = _fixed_bytes(module, own)
        if fixed + least * _token_bytes(module, own, length, schedule.remat is not False) <= room:
            break

    remat = schedule.remat
    if remat is None:
        wanted = max(least, _BUSY_TOKENS * own.static_shapes * (not schedule.microbatch_rows))
        remat = fixed + wanted * _token_bytes(module, own, length, False) > room
    each = _token_bytes(module, own, length, remat)
    if (need := fixed + least * each) > own.memory:
        raise errors.UserError(
            f"This run needs about {need / 1e9:.1f} GB on each of its {own.devices} device(s), "
            f"which have {own.memory / 1e9:.1f} GB. {_advice(module, schedule, own, is_open)}"
        )
    scan = schedule.scan_layers
    if scan is None and isinstance(module, decoder.Decoder):
        scan = remat or own.static_shapes or schedule.schedule_steps < _STEPS_TO_UNROLL
        scan = scan or need + 4 * parameter_count(module) > room
    if scan is False:
        fixed += 4 * parameter_count(module) * bool(module.frozen_base)  # The merged copy.
    own = dataclasses.replace(own, max_tokens=max(int((room - fixed) / each), length))
    rows = schedule.microbatch_rows or own.training_tokens(module.architecture.width) // length
    rows = min(max(rows, 1), math.ceil(schedule.batch_size / own.devices))
    return Fit(schedule.replace(remat=remat, scan_layers=scan), own, fixed + rows * length * each)


def for_inference(module: Model, params: Params, hardware: Hardware, length: int) -> Hardware:
    """Divides the weights among the fewest devices that leave room to use them."""
    hardware, room = _with_small_chunks(module, hardware), _room(hardware)
    each = _layer_bytes(module, hardware, length)
    for own in _meshes(hardware):
        if (fixed := _fixed_bytes(module, own, params)) <= 0.75 * room:
            break
    if fixed > own.memory:
        raise errors.UserError(
            f"This model needs about {fixed / 1e9:.1f} GB on each of the {own.devices} device(s) "
            f"here, which have {own.memory / 1e9:.1f} GB. Use more or larger devices."
        )
    return dataclasses.replace(own, max_tokens=max(int((room - fixed) / each), length))


def prompts_at_once(module: Model, params: Params, hardware: Hardware, tokens: int) -> int:
    """Returns the prompts that one device can decode, if each has a cache of so many tokens."""
    if not isinstance(module, decoder.Decoder):
        return hardware.search_rows
    sizes, free = module.architecture, _room(hardware) - _fixed_bytes(module, hardware, params)
    cache = 2 * len(sizes.layers) * sizes.kv_heads * sizes.head_width * _itemsize(hardware)
    return max(int(free / (3 * cache * tokens)), 1)  # Prefill's cache, the whole one, and a copy.


def parameter_count(module: Model) -> int:
    return sum(x.size for x in jax.tree.leaves(module.param_shapes()))


def is_large(module: Model) -> bool:
    """Whether a CPU must spare its memory, at some cost in speed."""
    return parameter_count(module) > 500_000_000


def _fixed_bytes(module: Model, hardware: Hardware, loaded: Params | None = None) -> float:
    """The weights, the optimiser, what is gathered or converted for a moment, and the logits.

    For inference, `loaded` has the weights in the types that they really have.
    """
    sizes, fsdp, training, total = module.architecture, hardware.mesh.shape[FSDP], not loaded, 0.0
    for name, tree in (loaded or module.param_shapes()).items():
        copies = _TRAINED_COPIES if training and name not in module.frozen else 1
        own = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
        total += copies * own / fsdp
    if isinstance(module, LanguageModel):
        table_bytes = _itemsize(hardware) + 8 * (training and not module.frozen_base)
        table_bytes += 4 * (fsdp > 1)
        total += sizes.vocabulary * (sizes.width * table_bytes + 8 * hardware.loss_chunk)
    return total + 2 * _itemsize(hardware) * sizes.width * (4 * sizes.width + 3 * sizes.hidden)


def _token_bytes(module: Model, hardware: Hardware, length: int, remat: bool) -> float:
    """What a token's forward pass keeps for its backward pass."""
    layer = _layer_bytes(module, hardware, length)
    kept = module.architecture.width * _itemsize(hardware) if remat else layer
    return _layers(module) * kept + 2 * layer


def _layer_bytes(module: Model, hardware: Hardware, length: int) -> float:
    sizes = module.architecture
    return (12 * sizes.width + 5 * sizes.hidden) * _itemsize(hardware) + 6 * sizes.heads * length


def _layers(module: Model) -> int:
    if isinstance(module, decoder.Decoder):
        return len(module.architecture.layers)
    paths = traverse_util.flatten_dict(module.param_shapes())
    return sum(path[-2:] == ("up", "kernel") for path in paths)


def _itemsize(hardware: Hardware) -> int:
    return jnp.dtype(hardware.dtype).itemsize


def _room(hardware: Hardware) -> float:
    return hardware.memory * (_SHARE_OF_ACCELERATOR if hardware.static_shapes else _SHARE_OF_CPU)


def _meshes(hardware: Hardware) -> list[Hardware]:
    """Returns every way to divide the weights, the one with the least traffic first."""
    count = hardware.devices
    return [hardware.with_fsdp(fsdp) for fsdp in range(1, count + 1) if count % fsdp == 0]


def _with_small_chunks(module: Model, hardware: Hardware) -> Hardware:
    most = 1 << (_MOST_LOGITS // module.architecture.vocabulary).bit_length() - 1
    return dataclasses.replace(hardware, loss_chunk=min(hardware.loss_chunk, most))


def _advice(
    module: Model, schedule: recipes.Schedule, hardware: Hardware, is_mesh_open: bool
) -> str:
    is_gpu = hardware.mesh.devices.flat[0].platform == "gpu"
    steps = {
        "give JAX more of the GPU with XLA_PYTHON_CLIENT_MEM_FRACTION=0.95": is_gpu,
        "unset config.mesh": not is_mesh_open,
        "unset config.train.microbatch_rows": schedule.microbatch_rows,
        "unset config.train.remat": schedule.remat is False,
        "set config.model.lora_rank": isinstance(module, decoder.Decoder)
        and not module.frozen_base,
        "lower config.data.context_length": True,
    }
    return f"Use a smaller model or more devices, or {', or '.join(filter(steps.get, steps))}."
