"""Percentile bootstrap intervals. All systems share the resamples, so differences are paired."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from red_jax import errors
from red_jax.system import storage

RESAMPLES = 1000
SEED = 0
CONFIDENCE = 0.95


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float
    n: int
    dialogues: int  # The groups of items that were resampled.
    resampled_R: np.ndarray
    sample: str  # Names the items, so that only estimates from the same ones are compared.

    @property
    def interval(self) -> tuple[float, float] | None:
        """`None` if the items all come from one dialogue, which says nothing of the spread."""
        if not len(self.resampled_R):
            return None
        low, high = np.nanquantile(self.resampled_R, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return float(low), float(high)

    def minus(self, other: "Estimate") -> "Estimate":
        assert self.sample == other.sample, "A paired difference needs the same items."
        change_R = self.resampled_R - other.resampled_R
        return Estimate(self.value - other.value, self.n, self.dialogues, change_R, self.sample)


Outcome = Estimate | errors.Missing
Scores = dict[str, Outcome]  # By the metric's name.


class Bootstrap:
    """Resamples whole dialogues, since the responses within one are not independent."""

    def __init__(
        self, dialogue_ids: Sequence[str], texts: Sequence[Sequence[str]] = (), seed: int = SEED
    ) -> None:
        """Takes each item's dialogue. Its `texts` tell the sample from another with those ids."""
        numbers: dict[str, int] = {}
        self._dialogue_N = np.array([numbers.setdefault(one, len(numbers)) for one in dialogue_ids])
        self._sample = storage.fingerprint([self._dialogue_N.tolist(), texts])
        self._dialogues = count = len(numbers)
        rng = np.random.default_rng(seed)
        self._draws = [
            np.bincount(rng.integers(count, size=count), minlength=count).astype(np.uint8)
            for _ in range(RESAMPLES if count > 1 else 0)
        ]

    def estimate(self, statistic: Callable[[np.ndarray], float]) -> Estimate:
        """`statistic` takes `[N]`, how often each item is drawn, and gives NaN if undefined."""
        size = len(self._dialogue_N)
        resampled = [statistic(draws[self._dialogue_N].astype(float)) for draws in self._draws]
        value = float(statistic(np.ones(size)))
        return Estimate(value, size, self._dialogues, np.array(resampled), self._sample)

    def mean(self, values: ArrayLike) -> Estimate:
        values_N = np.asarray(values, float)
        return self.estimate(lambda drawn_N: drawn_N @ values_N / drawn_N.sum())
