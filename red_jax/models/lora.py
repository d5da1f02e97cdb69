"""Low-rank adaptation (Hu et al. 2021): a frozen kernel `W` acts as `W + down @ up`.

Adapters are `{projection: {"down": [L, D, rank], "up": [L, rank, P]}}`, for `L` layers. They are
not scaled, which is the usual `alpha = rank`.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from red_jax.models.inputs import Params
from red_jax.runtime import kernels

NAME = "lora"  # The adapters' key in a model's parameters.
BASE = "base"  # The key of the weights that they adapt.


def init(key: jax.Array, shapes: Mapping[str, tuple[int, int]], layers: int, rank: int) -> Params:
    """Returns adapters that change nothing yet, since `up` is zero."""
    return {
        name: {
            "down": jax.random.normal(own_key, (layers, inputs, rank)) * inputs**-0.5,
            "up": jnp.zeros((layers, rank, outputs)),
        }
        for own_key, (name, (inputs, outputs)) in zip(
            jax.random.split(key, len(shapes)), shapes.items(), strict=True
        )
    }


def of_layer(adapters: Params, number: int) -> Params:
    return jax.tree.map(lambda x: x[number], adapters)


@kernels.on_cpu(kernels.low_rank_product)
def product(x_ND: jax.Array, down_DR: jax.Array, up_RP: jax.Array) -> jax.Array:
    return x_ND @ down_DR @ up_RP


@jax.custom_vjp
def _merged_product(x_ND: jax.Array, down_DR: jax.Array, up_RP: jax.Array) -> jax.Array:
    """A merged kernel gives the product and the gradient of `x`. This adds the adapter's."""
    return jnp.zeros((len(x_ND), up_RP.shape[1]), x_ND.dtype)


_merged_product.defvjp(
    lambda *inputs: (_merged_product(*inputs), inputs),
    lambda inputs, dy_NP: (None, *kernels.low_rank_gradients(inputs, dy_NP)[1:]),
)


def apply(adapter: Params, x: jax.Array, *, merged: bool = False) -> jax.Array:
    """Returns what the adapter adds to its projection of `x`: nothing, if it is `merged`."""
    down_DR, up_RP = adapter["down"].astype(x.dtype), adapter["up"].astype(x.dtype)
    form = _merged_product if merged else product
    return form(x.reshape(-1, len(down_DR)), down_DR, up_RP).reshape(*x.shape[:-1], -1)


def merge(base: Params, adapters: Params) -> Params:
    """Adds the adapters into the kernels of `base`, whose dictionaries it changes."""
    for name, adapter in adapters.items():
        for number, (down, up) in enumerate(zip(adapter["down"], adapter["up"], strict=True)):
            dense = base[f"layer_{number}"][name]
            dense["kernel"] = dense["kernel"] + down @ up
    return base
