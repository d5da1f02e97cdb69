"""Lays a generator's weights out for decoding in float32 on a CPU, once for all its prompts."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from red_jax import memory
from red_jax.models import decoder, linear, lora
from red_jax.models.base import VOCABULARY_BLOCK, LanguageModel, Output
from red_jax.models.inputs import Params
from red_jax.runtime import int8, kernels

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
    extra = -len(output.bias_V) % VOCABULARY_BLOCK
    output = output.padded() if extra else output
    if (table := params.get(lora.BASE, {}).get(lora.INT8_OUTPUT)) is None:
        return output.logits

    def in_int8(x_ND: jax.Array) -> jax.Array:
        product_VN = int8.product(x_ND.astype(np.float32), table).T
        return output.from_product(jnp.pad(product_VN, ((0, extra), (0, 0))))

    return in_int8


def _output(generator: LanguageModel, params: Params) -> Output:
    return cast(Output, generator.apply({"params": params}, method="output"))
