"""Lays a generator's weights out for decoding in float32 on a CPU, once for all its prompts."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import numpy as np
from flax import traverse_util

from red_jax import memory
from red_jax.models import decoder, linear, lora
from red_jax.models.base import VOCABULARY_BLOCK, LanguageModel, Output
from red_jax.models.inputs import Params
from red_jax.runtime import kernels

_FOLDED = "folded_output"


def for_cpu(generator: LanguageModel, params: Params) -> Params:
    """Returns parameters for `responses.write`, with a second copy of the dense layers' kernels."""
    if isinstance(generator, decoder.Decoder):
        if memory.is_large(generator):  # It is widened one layer at a time instead.
            return params
        return {lora.BASE: jax.jit(lora.merged)(params)}
    flat = traverse_util.flatten_dict(params)
    for path in [path for path in flat if path[-1] == "kernel"]:
        flat[*path[:-1], linear.TRANSPOSED] = np.ascontiguousarray(np.asarray(flat.pop(path)).T)
    output = _output(generator, params)
    if np.asarray(output.bias_V).any() or len(output.bias_V) % VOCABULARY_BLOCK:
        flat[_FOLDED,] = jax.jit(lambda output: kernels.fold_bias(*output.padded()[:2]))(output)
    return traverse_util.unflatten_dict(flat)


def output_layer(generator: LanguageModel, params: Params) -> Callable[[jax.Array], jax.Array]:
    """Returns a function from `[N, D]` to logits `[V, N]`, for weights in either layout."""
    if _FOLDED in params:
        return functools.partial(kernels.folded_logits, params[_FOLDED])
    output = _output(generator, params)
    return (output.padded() if len(output.bias_V) % VOCABULARY_BLOCK else output).logits


def _output(generator: LanguageModel, params: Params) -> Output:
    return cast(Output, generator.apply({"params": params}, method="output"))
