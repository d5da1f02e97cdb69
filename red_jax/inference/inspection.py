"""One of a model's networks as a researcher uses it: for gradients, and for attention weights."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from red_jax.features import examples, packing, tokenization
from red_jax.models import attention, base, decoder, lora
from red_jax.models.inputs import Batch, Params


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Get one from `Model.part`. `module.run(params, batch)` applies it to `Model.inputs`."""

    module: base.Model
    params: Params = dataclasses.field(repr=False)
    tokenizer: tokenization.Tokenizer

    def attention(self, batch: Batch) -> dict[str, np.ndarray]:
        """Returns each attention's weights, `[B, H, T, S]`, by its path in `params`."""
        module = self.module
        if isinstance(module, decoder.Decoder):
            module = module.clone(unroll=True)

        def run(params: Params, batch: Batch) -> dict[str, jax.Array]:
            # The models never hold these weights, so they are computed again from their inputs.
            found: dict[str, jax.Array] = collections.OrderedDict()  # JAX would sort a dict.

            def note(method: Callable[..., Any], args: Any, keywords: Any, call: Any) -> Any:
                layer = call.module if call.method_name == "__call__" else None
                if isinstance(layer, attention.Attention):
                    found["/".join(layer.path)] = _encoder_decoder_weights(layer, *args[:3])
                elif isinstance(call.module, decoder.Decoder) and call.method_name == "attend":
                    query_BHTG, memory, mask_BTT = args
                    cap = call.module.architecture.attention_cap
                    scores_BHTT = decoder.scores(query_BHTG, memory.keys, mask_BTT, cap)
                    found[f"{lora.BASE}/layer_{len(found)}"] = jax.nn.softmax(scores_BHTT)
                return method(*args, **keywords)

            with nn.intercept_methods(note):
                module.run(params, batch)
            return found

        return dict(jax.device_get(jax.jit(run)(self.params, batch)))


def batch_of(example: examples.Example) -> Batch:
    """Returns one row that holds the example, with no padding."""
    layout = packing.Layout(1, len(example.context), len(example.response), slots=1)
    batch = next(packing.microbatches(examples.stack([example]), np.arange(1), layout))
    return jax.tree.map(jnp.asarray, batch)


def _encoder_decoder_weights(
    layer: attention.Attention, x_BTD: jax.Array, memory: attention.Memory, view: attention.View
) -> jax.Array:
    query_BTHG = layer.query(x_BTD).reshape(*x_BTD.shape[:2], layer.architecture.heads, -1)
    width = query_BTHG.shape[-1]  # The keys may be padded beyond it.
    scores_BHTS = jnp.einsum("bthg,bhsg->bhts", query_BTHG, memory.keys[..., :width]) * width**-0.5
    return jax.nn.softmax(scores_BHTS.astype(jnp.float32), where=view.mask_BTS[:, None])
