"""Times several sides in turn, so that a noisy machine treats them alike."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from red_jax.models.architecture import Architecture

OURS = "red_jax"
_SETTLE_SECONDS = 0.3  # Lets the last side's threads stop spinning.


@dataclasses.dataclass(frozen=True)
class Contest:
    """The same work for each side. A side returns only when its work is finished."""

    name: str
    unit: str
    count: int
    useful_flops: float
    sides: Mapping[str, Callable[[], object]]


def measure(contest: Contest, rounds: int, matrix_rate: float) -> dict[str, Any]:
    """Returns each side's speed in units a second, and ours over theirs, round by round."""
    for side in contest.sides.values():
        side()
    seconds: dict[str, list[float]] = {name: [] for name in contest.sides}
    for number in range(rounds):
        for name in list(contest.sides)[:: -1 if number % 2 else 1]:
            time.sleep(_SETTLE_SECONDS)
            seconds[name].append(clock(contest.sides[name]))
    return {
        name: summarise(own, seconds[OURS], contest, matrix_rate) for name, own in seconds.items()
    }


def summarise(
    seconds: list[float], ours: list[float], contest: Contest, matrix_rate: float
) -> dict[str, Any]:
    speeds = [contest.count / one for one in seconds]
    return {
        "unit": f"{contest.unit}/s",
        "median": statistics.median(speeds),
        "lowest": min(speeds),
        "highest": max(speeds),
        "ratio": statistics.median(theirs / own for theirs, own in zip(seconds, ours, strict=True)),
        "share_of_limit": contest.useful_flops / statistics.median(seconds) / matrix_rate,
    }


def clock(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def matrix_rate(dtype: DTypeLike) -> float:
    """Returns the best FLOP/s of a large square product."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, multiply = jnp.ones((size, size), dtype), jax.jit(jnp.matmul)
    times = [clock(lambda: multiply(matrix, matrix).block_until_ready()) for _ in range(12)]
    return 2 * size**3 / min(times)


def encoder_flops(sizes: Architecture) -> int:
    """Returns the forward cost of a token in the dense layers. Attention's scores are left out."""
    return 2 * sizes.layers * sizes.width * (4 * sizes.width + 2 * sizes.hidden)


def generator_flops(sizes: Architecture, context_tokens: int, response_tokens: int) -> int:
    memory = 2 * sizes.decoder_layers * 2 * sizes.width**2
    decoder = 2 * sizes.decoder_layers * sizes.width * (6 * sizes.width + 2 * sizes.hidden)
    output = 2 * sizes.width * sizes.vocabulary
    return context_tokens * (encoder_flops(sizes) + memory) + response_tokens * (decoder + output)
