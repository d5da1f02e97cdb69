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
    each_N: np.ndarray | None = None  # Each item's own value, if it has one. NaN is missing.
    scale: tuple[int, int] | None = None  # The lowest and highest step, if those values are steps.

    @property
    def interval(self) -> tuple[float, float] | None:
        """`None` if the items all come from one dialogue, which says nothing of the spread."""
        if np.isnan(self.resampled_R).all():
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
        draws = (
            np.bincount(rng.integers(count, size=count), minlength=count).astype(np.uint8)
            for _ in range(RESAMPLES if count > 1 else 0)
        )
        self._draws_RD = np.stack([np.ones(count, np.uint8), *draws])  # The sample itself is first.

    def estimate(self, statistic: Callable[[np.ndarray], float]) -> Estimate:
        """`statistic` takes `[N]`, how often each item is drawn, and gives NaN if undefined."""
        return self.estimate_at_once(lambda drawn_RN: np.array([*map(statistic, drawn_RN)]))

    def estimate_at_once(self, statistic: Callable[[np.ndarray], np.ndarray]) -> Estimate:
        """As `estimate`, but `statistic` takes `[R, N]`, a row for each of several resamples."""
        size = len(self._dialogue_N)
        blocks = np.array_split(self._draws_RD, min(len(self._draws_RD), 1 + size // 200))
        drawn = (x_RD.take(self._dialogue_N, axis=1).astype(float) for x_RD in blocks)
        found_R = np.concatenate([*map(statistic, drawn)])
        return Estimate(float(found_R[0]), size, self._dialogues, found_R[1:], self._sample)

    def mean(self, values: ArrayLike, scale: tuple[int, int] | None = None) -> Estimate:
        """Leaves out the items whose value is NaN."""
        values_N = np.asarray(values, float)
        is_known_N = ~np.isnan(values_N)
        both_N2 = np.column_stack([np.where(is_known_N, values_N, 0), is_known_N])
        with np.errstate(invalid="ignore"):
            found = self.estimate_at_once(lambda drawn_RN: np.divide(*(drawn_RN @ both_N2).T))
        return dataclasses.replace(found, n=int(is_known_N.sum()), each_N=values_N, scale=scale)
