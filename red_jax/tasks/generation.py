"""Training the generator to write each listener turn (paper, section 4)."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from red_jax import records
from red_jax.config import settings
from red_jax.features.examples import Examples
from red_jax.models import cross_entropy
from red_jax.models.base import LanguageModel, Output
from red_jax.models.decoder import Decoder
from red_jax.models.inputs import CONTROL, Batch, Params, Tokens
from red_jax.tasks import base

Predictions = tuple[jax.Array, Output, jax.Array]  # Hidden states, the output layer, and targets.
Reweigh = Callable[[jax.Array, Tokens], jax.Array]  # (weights_BT, response) -> weights_BT

_COUNTED_TOKENS = 10_000_000
_UNSEEN_COUNT = 0.02


def token_weights(
    batch: Batch, end: int, loss: settings.ResponseLoss, reweigh: Reweigh | None = None
) -> jax.Array:
    """Returns `[B, T]`: each target's weight, divided by the length of its response."""
    response = batch.response
    members_BET = response.members(batch.slots.filled.shape[1]) & response.is_target()[:, None]
    weights_BT = jnp.ones(response.id.shape)
    weighted_BE = batch.slots.filled
    if loss.token_weights == "rationale":
        levels_BT = response.rationale.sum(axis=-1)
        weights_BT = loss.floor + (levels_BT if loss.sum_levels else levels_BT > 0)
        weighted_BE = batch.slots.has_rationale.any(axis=-1) | (loss.floor > 0)
    weights_BT = jnp.where(response.id == end, loss.end_weight, weights_BT)
    weights_BT = jnp.where(response.segment == CONTROL, 1, weights_BT)
    if reweigh:
        counted_BT = jnp.any(weighted_BE[..., None] & members_BET, axis=1)
        weights_BT = jnp.where(response.is_target(), reweigh(weights_BT * counted_BT, response), 0)
        weighted_BE = batch.slots.filled
    # Dividing by length rather than by total weight follows the authors' code:
    # a response with more rationale tokens counts for more.
    share_BE = weighted_BE / jnp.maximum(members_BET.sum(axis=-1), 1)
    return weights_BT * jnp.sum(share_BE[..., None] * members_BET, axis=1)


@dataclasses.dataclass(frozen=True)
class GeneratorTask(base.Task):
    module: LanguageModel
    weights: settings.ResponseLoss = dataclasses.field(default_factory=settings.ResponseLoss)
    chunk: int = 128
    reweigh: Reweigh | None = None  # The user's own functions.
    token_loss: cross_entropy.TokenLoss | None = None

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
        if self.token_loss or output.cap is not None:  # The faster form needs linear logits.
            how = weights_N != 0, self.chunk, self.token_loss or self._cross_entropy
            return jnp.sum(weights_N * cross_entropy.token_losses(*predictions, *how))
        total = cross_entropy.weighted_sum(x_ND, _aligned(output), targets_N, weights_N, self.chunk)
        if smoothing := self.weights.label_smoothing:
            total += smoothing * jnp.sum(weights_N * cross_entropy.smoothing_gap(*predictions))
        return total

    def measure(self, params: Params, batch: Batch) -> base.Sums:
        """Its loss is always the plain cross-entropy, so runs with other losses can be compared."""
        batch = self._replies_apart(batch)
        weights_N, real_N = self._token_weights(batch), batch.response.is_target().ravel()
        x_ND, output, targets_N = self._predictions(params, batch, None)
        nll_N = cross_entropy.token_losses(x_ND, _aligned(output), targets_N, real_N, self.chunk)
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
        return token_weights(batch, end, self.weights, self.reweigh).ravel()

    def _predictions(self, params: Params, batch: Batch, key: jax.Array | None) -> Predictions:
        x_BTD, output = self.module.run(params, batch, key)
        return x_BTD.reshape(-1, x_BTD.shape[-1]), output, batch.response.id.ravel()


def _aligned(output: Output) -> Output:
    """The cast to bfloat16 copies the table anyway, and 50,265 is odd."""
    return output if output.table_VD.dtype == jnp.float32 else output.padded()
