"""The device mesh, and the few choices that differ between a CPU and an accelerator."""

import contextlib
import ctypes
import dataclasses
import functools
import platform
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

from red_jax import errors
from red_jax.config import settings
from red_jax.runtime import sharding, tracing_cache
from red_jax.runtime.sharding import ROWS
from red_jax.system import machine, paths

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # The numbers in malloc.h.
_FORWARD_ROWS = 256  # About what a pool of short texts fills. With more, some devices would idle.


@dataclasses.dataclass(frozen=True)
class Hardware:
    """Where and how to compute. Only `dtype` and `int8` change a result by more than rounding."""

    mesh: Mesh
    dtype: DTypeLike
    align: int  # Row lengths are multiples of this.
    microbatch_tokens: int  # The most that one device takes at a time, at width 300.
    loss_chunk: int  # Tokens whose logits exist at once.
    search_rows: int  # Beams that one device extends at once.
    # On a CPU, padding costs time even in a tiny microbatch, so an update has only as many as it
    # needs. An accelerator is faster with the same shapes at every step.
    static_shapes: bool
    memory: int  # In bytes, of each device.
    max_tokens: int = sys.maxsize  # Those of one network that fit in it at a time.
    int8: bool = False  # Whether a decoder's projections are 8-bit. It is for inference alone.

    @property
    def devices(self) -> int:
        return self.mesh.size

    def matmul_precision(self) -> contextlib.AbstractContextManager[Any]:
        """By default, a float32 product is bfloat16 on a TPU, and TF32 on a recent GPU."""
        if self.dtype == jnp.float32:
            return jax.default_matmul_precision("highest")
        return contextlib.nullcontext()

    def local(self) -> "Hardware":
        """Returns this host's devices alone."""
        return dataclasses.replace(self, mesh=_mesh(self.mesh.local_devices, settings.Mesh()))

    def with_fsdp(self, fsdp: int) -> "Hardware":
        """Returns the same devices, with the weights divided among groups of so many."""
        mesh = _mesh(list(self.mesh.devices.flat), settings.Mesh(fsdp=fsdp))
        return dataclasses.replace(self, mesh=mesh)

    def forward_rows(self, length: int) -> int:
        """Returns the rows of a microbatch that is not trained on, over all devices."""
        tokens = min(self.microbatch_tokens // 2, self.max_tokens)
        return max(min(tokens // length, _FORWARD_ROWS // self.devices), 1) * self.devices

    def training_tokens(self, width: int) -> int:
        """Returns the most tokens that one device is given at a time, for a network so wide."""
        return min(int(self.microbatch_tokens * min(1, 300 / width)), self.max_tokens)

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, self.sharding())

    def sharding(self, *axes: str | tuple[str, ...] | None) -> NamedSharding:
        return NamedSharding(self.mesh, P(*axes))

    def data_parallel(
        self, function: Callable[[Any, Any], Any], description: object = None
    ) -> Callable[[Any, Any], Any]:
        """Compiles `function(params, rows)` to run on each device's share of the rows.

        The parameters are whole on each device, or `sharding.boxed`.
        With a description of the function, a command on a CPU traces it only in its first run.
        """

        def precise(params: Any, rows: Any) -> Any:
            with self.matmul_precision():
                return function(sharding.gather_unstacked(params), rows)

        @functools.wraps(function)
        def sharded(params: Any, rows: Any) -> Any:
            specs = sharding.specs_of_boxes(params), P(ROWS)
            return jax.shard_map(
                precise, mesh=self.mesh, in_specs=specs, out_specs=P(ROWS), check_vma=False
            )(params, rows)

        if description is None or self.devices > 1 or self.static_shapes:
            return jax.jit(sharded)
        return tracing_cache.program((description, self.dtype), jax.jit(sharded))


def detect(
    precision: settings.InferencePrecision = "auto",
    devices: Sequence[jax.Device] | None = None,
    shape: settings.Mesh | None = None,
) -> Hardware:
    """Describes the given devices, or all of this host's."""
    if precision not in (choices := typing.get_args(settings.InferencePrecision)):
        raise errors.UserError(
            f"Unknown precision {precision!r}. Choose from: {', '.join(choices)}."
        )
    if precision == "int8":
        return dataclasses.replace(detect("auto", devices, shape), int8=True)
    devices = devices or jax.local_devices()
    mesh = _mesh(devices, shape or settings.Mesh())
    if devices[0].platform != "cpu":
        return accelerator(mesh, precision)
    dtype = jnp.bfloat16 if precision == "bfloat16" else jnp.float32
    sizes: dict[str, Any] = {"microbatch_tokens": 2048, "loss_chunk": 512, "search_rows": 256}
    return Hardware(mesh, dtype, align=8, **sizes, static_shapes=False, memory=_memory(mesh))


def accelerator(mesh: Mesh, precision: settings.Precision) -> Hardware:
    """Returns the choices for a TPU or a GPU."""
    dtype = jnp.float32 if precision == "float32" else jnp.bfloat16
    sizes: dict[str, Any] = {"microbatch_tokens": 65536, "loss_chunk": 2048, "search_rows": 2048}
    return Hardware(mesh, dtype, align=64, **sizes, static_shapes=True, memory=_memory(mesh))


def _memory(mesh: Mesh) -> int:
    """An accelerator's limit is that of JAX's allocator. CPU devices share the machine's memory."""
    limit = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
    return limit or machine.memory() // len(mesh.local_devices)


def _mesh(devices: Sequence[jax.Device], shape: settings.Mesh) -> Mesh:
    fsdp = shape.fsdp or max(len(devices) // (shape.data or len(devices)), 1)
    data = shape.data or len(devices) // fsdp
    if data * fsdp != len(devices):
        raise errors.UserError(
            f"config.mesh.data ({shape.data or 'the rest'}) times config.mesh.fsdp ({fsdp}) "
            f"must be the number of devices, which is {len(devices)}."
        )
    # Adjacent devices share the `fsdp` axis, which keeps its traffic within a host.
    ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
    # Explicit axes would break Linen's `Embed`.
    return Mesh(np.reshape(np.array(ordered), (data, fsdp)), ROWS, (AxisType.Auto,) * 2)


def prepare_process() -> None:
    """Makes the process-wide choices of a command. A program that imports us keeps its own."""
    if not machine.has_accelerator():
        keep_freed_memory()
        if jax.config.values["jax_logging_level"] == "NOTSET":
            # On many CPUs, XLA logs pages of false errors for each cached program that it loads
            # (jax-ml/jax#38445). Real failures are raised as exceptions.
            jax.config.update("jax_logging_level", "CRITICAL")
    if not jax.distributed.is_initialized():
        machine.leave_slice()
    elif all(device.id != 0 for device in jax.local_devices()):
        # A TPU can crash on a cached program for devices that lack device 0 (jax-ml/jax#38004),
        # and such are this host's programs for labelling.
        jax.config.update("jax_enable_compilation_cache", False)
    elif jax.default_backend() == "gpu" and jax.process_count() > 1:
        # GPU processes share their autotuning, and each waits for the others' part. One that found
        # its program in a cache would never post its own, and JAX lets only the first one write.
        jax.config.update("jax_enable_compilation_cache", False)
    tracing_cache.enable(paths.cache() / "traced")
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(paths.cache() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the kernel, only to fault them in again.

    XLA's CPU backend allocates its scratch space anew for every call of a compiled program.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_MAX, 0)
    mallopt(_TRIM_THRESHOLD, -1)  # Never. A number could not be above 2 GB, as RoBERTa's step is.
    mallopt(_ARENA_MAX, 1)  # Other arenas cannot hold a block above 64 MB.


def return_freed_memory() -> None:
    """Undoes `keep_freed_memory`. Blocks of gigabytes would leave ever more gaps in the heap."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 65536)  # The default.
        libc.malloc_trim(0)
