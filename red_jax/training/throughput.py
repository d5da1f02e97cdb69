"""Tokens a second, and model FLOPs utilisation: the share of the devices' peak rate in use."""

import math

import jax.numpy as jnp
from flax import traverse_util

from red_jax.models import decoder, epitome
from red_jax.models.base import LanguageModel
from red_jax.runtime.hardware import Hardware
from red_jax.tasks import base

# The makers' dense bfloat16 rates, by `device_kind`. On v2 and v3, a device is half of a chip.
_PEAK_TERAFLOPS = {
    "TPU v2": 22.5,
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v5p": 459,
    "TPU v6 lite": 918,
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA A100 80GB PCIe": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H200": 989,
    "NVIDIA L4": 121,
}


def figures(
    task: base.Task, hardware: Hardware, tokens: tuple[int, int], seconds: float
) -> dict[str, float]:
    """Returns the rates of training on so many context and response tokens."""
    rates = {"tokens_per_second": sum(tokens) / seconds}
    peak = _PEAK_TERAFLOPS.get(hardware.mesh.devices.flat[0].device_kind)
    if peak and hardware.dtype == jnp.bfloat16:
        rates["share_of_peak"] = flops(task, *tokens) / seconds / (peak * 1e12 * hardware.devices)
    return rates


def flops(task: base.Task, context: int, response: int) -> int:
    """Counts the dense layers and the output layer, forward and backward, and no recomputation."""
    module, total = task.module, 0
    if isinstance(module, decoder.Decoder):
        weights = sum(map(math.prod, module.architecture.projections.values()))
        weights *= len(module.architecture.layers)
        total = 2 * (2 if module.frozen_base else 3) * weights * (context + response)
    for path, shape in traverse_util.flatten_dict(module.param_shapes()).items():
        if path[-1] != "kernel" or not any("layer_" in x or "decoder_" in x for x in path):
            continue
        if path[0] in ("encoder", epitome.SPEAKER_ENCODER):
            tokens = context + response * isinstance(module, epitome.CrossEncoder)
        else:
            reads_context = "cross_attention" in path and path[-2] in ("key", "value")
            tokens = context if reads_context else response
        # A product forward, one for the input's gradient, and one for the kernel's.
        products = 1 if path[0] in module.frozen else 3
        total += 2 * products * math.prod(shape.shape) * tokens
    if isinstance(module, LanguageModel):
        table = module.architecture.width * module.architecture.vocabulary
        total += 2 * (2 if module.frozen_base else 3) * table * response
    return total
