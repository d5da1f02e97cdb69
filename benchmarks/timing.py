"""Times several implementations in turn, so that a noisy machine treats them alike."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax.models.architecture import Architecture

OURS = "red_jax"
_SETTLE_SECONDS = 0.3  # Lets the previous implementation's threads stop spinning.


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Implementations of the same work. Each must block until its work is finished."""

    name: str
    unit: str
    count: int
    useful_flops: float
    implementations: Mapping[str, Callable[[], object]]
    bytes_read: int = 0  # For decoding: the weights, once for each step.


class Limits(NamedTuple):
    """What the machine can do in a second."""

    flops: float
    bytes_read: float


def measure(benchmark: Benchmark, rounds: int, limits: Limits) -> dict[str, Any]:
    """Returns each implementation's throughput, and our median speed-up over it."""
    for warm_up in benchmark.implementations.values():
        warm_up()
    seconds: dict[str, list[float]] = {name: [] for name in benchmark.implementations}
    for number in range(rounds):
        for name in list(benchmark.implementations)[:: -1 if number % 2 else 1]:
            time.sleep(_SETTLE_SECONDS)
            seconds[name].append(clock(benchmark.implementations[name]))
    return {name: summarise(own, seconds[OURS], benchmark, limits) for name, own in seconds.items()}


def summarise(
    seconds: list[float], ours: list[float], benchmark: Benchmark, limits: Limits
) -> dict[str, Any]:
    speeds = [benchmark.count / one for one in seconds]
    return {
        "unit": f"{benchmark.unit}/s",
        "median": statistics.median(speeds),
        "lowest": min(speeds),
        "highest": max(speeds),
        "ratio": statistics.median(theirs / own for theirs, own in zip(seconds, ours, strict=True)),
        "share_of_limit": benchmark.useful_flops / statistics.median(seconds) / limits.flops,
        "share_of_bandwidth": benchmark.bytes_read / statistics.median(seconds) / limits.bytes_read,
    }


def clock(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def machine_limits(dtype: DTypeLike) -> Limits:
    """Takes the best of several large square products, and of matrix-vector products."""

    def fastest(left: jax.Array, right: jax.Array) -> float:
        return min(clock(lambda: jnp.matmul(left, right).block_until_ready()) for _ in range(40))

    size = 2048 if jax.default_backend() == "cpu" else 8192
    # A GPU multiplies constant matrices faster than real ones.
    square = jax.random.normal(jax.random.key(0), (size, size), dtype)
    tall = jnp.tile(square[:, : size // 2], (2**17 // size, 1))
    return Limits(2 * size**3 / fastest(square, square), tall.nbytes / fastest(tall, tall[0]))


def encoder_flops(sizes: Architecture) -> int:
    """Returns the forward cost of a token in the dense layers. Attention's scores are left out."""
    return 2 * sizes.layers * sizes.width * (4 * sizes.width + 2 * sizes.hidden)


def generator_flops(sizes: Architecture, context_tokens: int, response_tokens: int) -> int:
    memory = 2 * sizes.decoder_layers * 2 * sizes.width**2
    decoder = 2 * sizes.decoder_layers * sizes.width * (6 * sizes.width + 2 * sizes.hidden)
    output = 2 * sizes.width * sizes.vocabulary
    return context_tokens * (encoder_flops(sizes) + memory) + response_tokens * (decoder + output)
