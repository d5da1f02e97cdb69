"""The interface between a model and the training loop."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import jax
import numpy as np

from red_jax.features import examples as examples_lib
from red_jax.models.base import Model
from red_jax.models.inputs import Batch, Params

Sums = dict[str, jax.Array]


class Task(abc.ABC):
    """Losses and measurements are sums over examples, so they add up across batches and devices."""

    module: Model
    figures: ClassVar[tuple[str, ...]] = ()  # What each step logs beside its loss.

    @abc.abstractmethod
    def loss(self, params: Params, batch: Batch, key: jax.Array) -> jax.Array:
        """Returns the training loss, with dropout."""

    def loss_and_figures(
        self, params: Params, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Sums]:
        """Returns the loss, and the sum over examples of each of `figures`."""
        return self.loss(params, batch, key), {}

    @abc.abstractmethod
    def measure(self, params: Params, batch: Batch) -> Sums:
        """Returns what `summary` needs, without dropout."""

    @abc.abstractmethod
    def summary(self, sums: dict[str, np.ndarray], count: int) -> dict[str, float]:
        """Returns the figures for `count` examples. One of them is `loss`."""

    def with_module(self, **changes: Any) -> Self:
        return dataclasses.replace(self, module=self.module.clone(**changes))  # type: ignore[type-var]

    def cost(self, summary: dict[str, float]) -> float:
        """The checkpoint for which this is lowest is kept."""
        return summary["loss"]

    def has_loss(self, entries: np.ndarray) -> np.ndarray:
        """Marks the examples whose loss can be above 0. The others need not be computed."""
        return np.ones(len(entries), bool)

    def adapt(self, params: Params, examples: examples_lib.Examples) -> Params:
        """Adjusts freshly initialised parameters to the statistics of the corpus."""
        return params
