"""Training the generator to write each listener turn (paper, section 4)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from red_jax import losses, records, settings
from red_jax.examples import Examples
from red_jax.models import generator
from red_jax.models.inputs import Batch, Params, Tokens
from red_jax.tasks import base

_COUNTED_TOKENS = 10_000_000
_UNSEEN_COUNT = 0.02


@dataclasses.dataclass(frozen=True)
class GeneratorTask(base.Task):
    module: generator.Generator
    start: int
    end: int
    weights: settings.ResponseLoss = dataclasses.field(default_factory=settings.ResponseLoss)
    chunk: int = 128
    reads_response = True

    def inputs(self, batch: Batch) -> tuple[object, ...]:
        """The decoder reads each response one token late, after the start token."""
        response = batch.response
        late_BT = jnp.where(response.position == 0, self.start, jnp.roll(response.id, 1, axis=1))
        written = response._replace(id=late_BT)
        if self.module.architecture.end_before_start:
            written = _preceded(written, self.end, batch.slots.filled.shape[1])
        return batch.context, written

    def apply(self, params: Params, batch: Batch, key: jax.Array | None = None) -> Any:
        """Returns a vector for each token of the responses, and the output layer."""
        x_BTD, output = super().apply(params, batch, key)
        return x_BTD[:, : batch.response.id.shape[1]], output

    def loss(self, params: Params, batch: Batch, key: jax.Array) -> jax.Array:
        weights_N = losses.token_weights(batch, self.end, self.weights).ravel()
        return losses.weighted_nll(*self._predictions(params, batch, key), weights_N, self.chunk)

    def measure(self, params: Params, batch: Batch) -> base.Sums:
        weights_N = losses.token_weights(batch, self.end, self.weights).ravel()
        real_N = batch.response.slot.ravel() > 0
        nll_N = losses.token_nll(*self._predictions(params, batch, None), real_N, self.chunk)
        return {"loss": jnp.sum(nll_N * weights_N), "nll": nll_N.sum(), "tokens": real_N.sum()}

    def summary(self, sums: dict[str, np.ndarray], count: int) -> dict[str, float]:
        return {
            "loss": float(sums["loss"] / count),
            "perplexity_given_labels": float(np.exp(sums["nll"] / sums["tokens"])),
        }

    def adapt(self, params: Params, examples: Examples) -> Params:
        """Starts the output bias at the listeners' word frequencies, which saves many updates."""
        sample = examples.tokens[:: 1 + len(examples.tokens) // _COUNTED_TOKENS]
        spoken = sample["id"][sample["segment"] == records.ROLES.index("listener")]
        counts_V = np.bincount(spoken, minlength=len(params["output_bias"])) + _UNSEEN_COUNT
        return params | {"output_bias": np.log(counts_V / counts_V.sum()).astype(np.float32)}

    def teaches(self, entries: np.ndarray) -> np.ndarray:
        if self.weights.token_weights == "rationale" and self.weights.floor == 0:
            return entries["has_rationale"].sum(axis=1) > 0
        return super().teaches(entries)

    def _predictions(
        self, params: Params, batch: Batch, key: jax.Array | None
    ) -> tuple[jax.Array, generator.Output, jax.Array]:
        x_BTD, output = self.apply(params, batch, key)
        if x_BTD.dtype != jnp.float32:  # The cast copies the table anyway, and 50,265 is odd.
            output = output.padded()
        return x_BTD.reshape(-1, x_BTD.shape[-1]), output, batch.response.id.ravel()


def _preceded(written: Tokens, token: int, slots: int) -> Tokens:
    """Puts a token before each example: at the row's end, since attention goes by position."""
    members_BET = written.members(slots)
    first_BE = members_BET.argmax(axis=-1)
    firsts = jax.tree.map(lambda x: jax.vmap(lambda row, at_E: row[at_E])(x, first_BE), written)
    leading = firsts._replace(
        id=jnp.full_like(firsts.id, token), slot=firsts.slot * members_BET.any(axis=-1)
    )
    following = written._replace(position=written.position + 1)
    return jax.tree.map(lambda *sides: jnp.concatenate(sides, axis=1), following, leading)
