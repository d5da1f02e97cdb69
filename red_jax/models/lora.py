"""Low-rank adaptation (Hu et al. 2021): beside a frozen projection, a layer adds `x @ down @ up`.

Adapters are `{projection: {"down": [L, D, rank], "up": [L, rank, P]}}`, for `L` layers. They are
not scaled, which is the usual `alpha = rank`. An encoder's layers are not stacked, so its adapters
mirror its own tree, with `{"lora": {"down", "up"}}` in the place of each dense layer.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from red_jax.models.inputs import Array, Params
from red_jax.runtime import int8, kernels

NAME = "lora"  # The adapters' key in a model's parameters.
BASE = "base"  # The key of the weights that they adapt.
INT8_OUTPUT = "int8_output"  # In a base with 8-bit projections, the key of its output layer.
MERGED = "merged"  # In one layer's parameters, the key of adapters that its weights include.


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


def init_beside(key: jax.Array, encoders: Params, rank: int) -> Params:
    """Returns new adapters for every dense layer of the encoders."""
    flat = traverse_util.flatten_dict(encoders, sep="/")
    shapes = {
        path.replace("/kernel", f"/{NAME}"): x.shape
        for path, x in flat.items()
        if "/kernel" in path
    }
    adapters = jax.tree.map(lambda x: x[0], init(key, shapes, 1, rank))
    return traverse_util.unflatten_dict(adapters, sep="/")


def grafted(params: Params) -> Params:
    """Moves an encoder's adapters into the layers that they adapt."""
    flat = traverse_util.flatten_dict({name: x for name, x in params.items() if name != NAME})
    return traverse_util.unflatten_dict(flat | traverse_util.flatten_dict(params.get(NAME, {})))


def folded(params: Params) -> Params:
    """Adds an encoder's adapters to its kernels, after which they cost nothing."""
    flat = traverse_util.flatten_dict(grafted(params))
    for *layer, _, _ in [path for path in flat if path[-2:] == (NAME, "down")]:
        change_DP = flat.pop((*layer, NAME, "down")) @ flat.pop((*layer, NAME, "up"))
        flat[*layer, "kernel"] = flat[*layer, "kernel"] + change_DP
    return traverse_util.unflatten_dict(flat)


def unstacked(stacked: Params, layers: int) -> list[Params]:
    """Returns each layer's part of arrays whose first axis is the layers."""
    arrays, structure = jax.tree.flatten(stacked)
    each = [jnp.unstack(array) for array in arrays]
    return [jax.tree.unflatten(structure, [own[n] for own in each]) for n in range(layers)]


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


def merge(weight_PD: Array, down_DR: Array, up_RP: Array) -> Array:
    """Returns one projection's weight with its adapter added, in float32."""
    return weight_PD.astype(jnp.float32) + up_RP.T @ down_DR.T


def in_int8(params: Params) -> Params:
    """As `merged`, with 8-bit projections. It reads one matrix at a time, to spare memory."""
    stacked, adapters = params[BASE]["layers"], params.get(NAME, {})

    def read(name: str, n: int) -> Any:
        weight = np.asarray(stacked[name][n])
        own = [adapters[name][side][n] for side in ("down", "up")] if name in adapters else []
        return jax.block_until_ready(_quantised(weight, *own)) if weight.ndim > 1 else weight

    layers = [{name: read(name, n) for name in stacked} for n in range(stacked["query"].shape[0])]
    rest = {name: np.asarray(x, np.float32) for name, x in params[BASE].items() if name != "layers"}
    # Decoding reads the whole output layer at each step. Scoring uses the exact one.
    return rest | {"layers": layers, INT8_OUTPUT: _quantised(rest.get("head", rest["token"]))}


@jax.jit
def _quantised(weight_PD: jax.Array, *adapter: jax.Array) -> int8.Matrix:
    return int8.quantise(merge(weight_PD, *adapter) if adapter else weight_PD.astype(jnp.float32))


def merged(params: Params) -> Params:
    """Returns a decoder's base in float32, with a list of layers that include their adapters."""
    base = jax.tree.map(lambda x: kernels.from_bits(x).astype(jnp.float32), params[BASE])
    layers = unstacked(params[BASE]["layers"], len(base["layers"]["query"]))
    for n, layer in enumerate(layers):
        layer.update({name: kernels.from_bits(x).astype(jnp.float32) for name, x in layer.items()})
        for name, adapter in params.get(NAME, {}).items():
            layer[name] = merge(layer[name], adapter["down"][n], adapter["up"][n])
    return base | {"layers": layers}
