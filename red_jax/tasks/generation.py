"""Training the generator to write each listener turn (paper, section 4)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from red_jax import losses, records
from red_jax.config import settings
from red_jax.features.examples import Examples
from red_jax.models.base import LanguageModel, Output
from red_jax.models.decoder import Decoder
from red_jax.models.inputs import CONTROL, Batch, Params
from red_jax.tasks import base

Predictions = tuple[jax.Array, Output, jax.Array]  # Hidden states, the output layer, and targets.

_COUNTED_TOKENS = 10_000_000
_UNSEEN_COUNT = 0.02


@dataclasses.dataclass(frozen=True)
class GeneratorTask(base.Task):
    module: LanguageModel
    weights: settings.ResponseLoss = dataclasses.field(default_factory=settings.ResponseLoss)
    chunk: int = 128
    reweigh: losses.Reweigh | None = None  # The user's own functions.
    token_loss: losses.TokenLoss | None = None

    def loss(self, params: Params, batch: Batch, key: jax.Array) -> jax.Array:
        batch = self._replies_apart(batch)
        return self._weighted_loss(
            *self._predictions(params, batch, key), self._token_weights(batch)
        )

    def _replies_apart(self, batch: Batch) -> Batch:
        """In a decoder's example, a target just after an end token begins another reply."""
        if not isinstance(self.module, Decoder):
            return batch
        response = batch.response
        after_end_BT = jnp.roll(response.id == self.module.end_token, 1, axis=1)
        starts_BT = after_end_BT & response.is_target() & (response.position > 0)
        return batch._replace(response=response.in_branches(starts_BT))

    def _weighted_loss(
        self, x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array
    ) -> jax.Array:
        predictions = x_ND, output, targets_N
        if self.token_loss:
            return losses.weighted_sum(self.token_loss, *predictions, weights_N, self.chunk)
        if output.cap is not None:  # The faster forms need logits that are linear in `x`.
            return losses.weighted_sum(self._cross_entropy, *predictions, weights_N, self.chunk)
        total = losses.weighted_nll(x_ND, _aligned(output), targets_N, weights_N, self.chunk)
        if smoothing := self.weights.label_smoothing:
            total += smoothing * jnp.sum(weights_N * losses.smoothing_gap(*predictions))
        return total

    def measure(self, params: Params, batch: Batch) -> base.Sums:
        """Its loss is always the plain cross-entropy, so runs with other losses can be compared."""
        batch = self._replies_apart(batch)
        weights_N, real_N = self._token_weights(batch), batch.response.is_target().ravel()
        x_ND, output, targets_N = self._predictions(params, batch, None)
        nll_N = losses.token_nll(x_ND, _aligned(output), targets_N, real_N, self.chunk)
        words_N = real_N & (batch.response.segment.ravel() != CONTROL)
        loss = jnp.sum(nll_N * weights_N)
        return {"loss": loss, "nll": nll_N.sum(where=words_N), "tokens": words_N.sum()}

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

    def has_loss(self, entries: np.ndarray) -> np.ndarray:
        if self.weights.token_weights == "rationale" and not (self.weights.floor or self.reweigh):
            return entries["has_rationale"].sum(axis=1) > 0
        return super().has_loss(entries)

    def _cross_entropy(self, logits_NV: jax.Array, targets_N: jax.Array) -> jax.Array:
        wanted_NV = jax.nn.one_hot(targets_N, logits_NV.shape[1])
        smoothed_NV = optax.smooth_labels(wanted_NV, self.weights.label_smoothing)
        return optax.softmax_cross_entropy(logits_NV, smoothed_NV)

    def _token_weights(self, batch: Batch) -> jax.Array:
        end = self.module.end_token
        return losses.token_weights(batch, end, self.weights, self.reweigh).ravel()

    def _predictions(self, params: Params, batch: Batch, key: jax.Array | None) -> Predictions:
        x_BTD, output = self.module.run(params, batch, key)
        return x_BTD.reshape(-1, x_BTD.shape[-1]), output, batch.response.id.ravel()


def _aligned(output: Output) -> Output:
    """The cast to bfloat16 copies the table anyway, and 50,265 is odd."""
    return output if output.table_VD.dtype == jnp.float32 else output.padded()
