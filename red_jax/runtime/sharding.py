"""Shards parameters and optimiser state over the mesh's `fsdp` axis, for training and inference.

A matrix is sharded by its rows, and so is each of a stack of matrices. The rows are padded with
zeros, since sizes such as 300 and 50,265 are multiples of few mesh sizes. Zeros get no gradient, so
they stay zeros.
"""

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec as P

from red_jax.runtime import kernels

if TYPE_CHECKING:
    from red_jax.runtime.hardware import Hardware

DATA, FSDP = ROWS = "data", "fsdp"  # The rows of a batch are divided over both axes.


class Shard(flax.struct.PyTreeNode, nn.meta.AxisMetadata[jax.Array]):
    """A sharded parameter and, within `shard_map`, one device's part of it.

    Linen unboxes a parameter where a layer uses it, so the weights are gathered layer by layer. The
    gather's gradient sums over the `fsdp` axis, and leaves each device its own part.
    """

    value: jax.Array
    rows: int = flax.struct.field(pytree_node=False)  # Of the whole array, without padding.

    def unbox(self) -> jax.Array:
        whole, axis = self.value, _axis(self.value)
        if _is_divided():
            whole = jax.lax.all_gather(whole, FSDP, axis=axis, tiled=True)
        return jax.lax.slice_in_dim(whole, 0, self.rows, axis=axis)

    def replace_boxed(self, val: Any) -> Any:
        return self.replace(value=val)

    def add_axis(self, index: int, params: dict[Any, Any]) -> "Shard":
        return self

    def remove_axis(self, index: int, params: dict[Any, Any]) -> "Shard":
        return self


def specs(tree: Any) -> Any:
    return jax.tree.map(lambda x: P(*[None] * _axis(x), FSDP) if x.ndim else P(), tree)


def specs_of_boxes(tree: Any) -> Any:
    """As `specs`, for a tree in which only the boxed arrays are sharded."""
    return jax.tree.map(lambda x: specs(x) if _is_box(x) else P(), tree, is_leaf=_is_box)


def layout(tree: Any, hardware: "Hardware") -> Any:
    return jax.tree.map(lambda spec: hardware.sharding(*spec), specs(tree))


def abstract(tree: Any, hardware: "Hardware") -> Any:
    """Returns the shapes, types and shardings that `shard` gives."""

    def describe(x: Any, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
        shape, dtype = list(x.shape), np.dtype(x.dtype)
        if shape:
            shape[_axis(x)] += -shape[_axis(x)] % hardware.mesh.shape[FSDP]
        if hardware.mesh.devices.flat[0].platform == "cpu":
            dtype = kernels.BITS.get(dtype, dtype)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    return jax.tree.map(describe, tree, layout(tree, hardware))


def shard(tree: Any, hardware: "Hardware") -> Any:
    """Shards arrays that every host can read. A host holds only one of them at a time."""

    def place(array: Any, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        whole = np.asarray(array).view(wanted.dtype)
        if extra := np.subtract(wanted.shape, whole.shape).sum():
            padding = [(0, extra * (axis == _axis(whole))) for axis in range(whole.ndim)]
            whole = np.pad(whole, padding)
        placed = jax.make_array_from_callback(whole.shape, wanted.sharding, lambda at: whole[at])
        return placed.block_until_ready()

    arrays, structure = jax.tree.flatten(tree)
    targets = jax.tree.leaves(abstract(tree, hardware))
    # On a CPU the devices' memory is the host's, so the largest arrays go while it is still empty.
    for n in sorted(range(len(arrays)), key=lambda n: -targets[n].size):
        arrays[n] = place(arrays[n], targets[n])
    return jax.tree.unflatten(structure, arrays)


def to_host(tree: Any, shapes: Any) -> Any:
    """The inverse of `shard`. No device holds more than one whole matrix at a time."""

    def fetch(x: jax.Array) -> np.ndarray:
        if x.is_fully_addressable or x.is_fully_replicated:
            return np.array(x)
        if x.ndim > 2:
            return np.stack([fetch(x[n]) for n in range(len(x))])
        return multihost_utils.process_allgather(x, tiled=True)

    return jax.tree.map(lambda x, shape: unpadded(fetch(x), shape), tree, shapes)


def unpadded(array: np.ndarray, shape: Any) -> np.ndarray:
    """Keeps the first rows of each matrix or, as format 2 padded stacks, the first matrices."""
    own = array[: len(shape)] if shape.ndim else np.asarray(array)
    return (own[:, : shape.shape[1]] if shape.ndim > 2 else own).reshape(shape.shape)


def boxed(shards: Any, shapes: Any, hardware: "Hardware") -> Any:
    """Returns parameters that a Linen module reads as whole arrays."""
    if hardware.mesh.shape[FSDP] == 1:
        return shards
    return jax.tree.map(lambda x, shape: Shard(x, shape.shape[_axis(x)]), shards, shapes)


def gather(tree: Any) -> Any:
    """Returns the whole of each boxed array."""
    return nn.meta.unbox(tree)


def gather_unstacked(tree: Any) -> Any:
    """As `gather`, but leaves stacks of matrices to be gathered one layer at a time."""
    return jax.tree.map(
        lambda x: x.unbox() if _is_box(x) and x.value.ndim < 3 else x, tree, is_leaf=_is_box
    )


def anywhere(flags: jax.Array) -> jax.Array:
    """Whether any is true, on any device that shares the weights: those must loop in step."""
    return jax.lax.pmax(jnp.int32(flags.any()), FSDP) > 0 if _is_divided() else flags.any()


def sum_over_replicas(grads: Any) -> Any:
    """Within `shard_map`. Even over one device, a sum would copy every array."""
    return jax.lax.psum(grads, DATA) if jax.lax.axis_size(DATA) > 1 else grads


def _axis(x: Any) -> int:
    return max(x.ndim - 2, 0)


def _is_box(x: Any) -> bool:
    return isinstance(x, Shard)


def _is_divided() -> bool:
    return FSDP in jax.sharding.get_abstract_mesh().manual_axes and jax.lax.axis_size(FSDP) > 1
