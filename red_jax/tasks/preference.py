"""Direct preference optimisation, DPO (Rafailov et al. 2023), of any generator."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from red_jax import records
from red_jax.models import cross_entropy
from red_jax.models.inputs import REJECTED, Batch, Params
from red_jax.tasks import base, generation


@dataclasses.dataclass(frozen=True)
class PreferenceTask(generation.GeneratorTask):
    """An example's response is the chosen reply and then the rejected one. They share a context."""

    # For each example, how much likelier the starting model found the chosen reply, in nats. That
    # is all that DPO needs of it, so no second model is held.
    reference_N: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1))
    figures: ClassVar[tuple[str, ...]] = ("margin", "accuracy")

    def loss(self, params: Params, batch: Batch, key: jax.Array) -> jax.Array:
        return self.loss_and_figures(params, batch, key)[0]

    def loss_and_figures(
        self, params: Params, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, base.Sums]:
        batch = _in_branches(batch)
        predictions = self._predictions(params, batch, key)
        nll_N = self._nll(jax.lax.stop_gradient(predictions), batch)
        # The loss depends on the logits only through `nll_N`. So its gradient is that of a weighted
        # cross-entropy, which holds only a chunk of logits at a time.
        (loss, sums), weights_N = jax.value_and_grad(self._of_nll, has_aux=True)(nll_N, batch)
        weighted = self._weighted_loss(*predictions, weights_N)
        return loss + (weighted - jax.lax.stop_gradient(weighted)), sums

    def measure(self, params: Params, batch: Batch) -> base.Sums:
        batch = _in_branches(batch)
        nll_N = self._nll(self._predictions(params, batch, None), batch)
        loss, sums = self._of_nll(nll_N, batch)
        chosen_N = batch.response.branch.ravel() == 1
        return sums | {"loss": loss, "nll": nll_N.sum(where=chosen_N), "tokens": chosen_N.sum()}

    def gaps(self, params: Params, batch: Batch) -> jax.Array:
        """Returns `[B, E]`: how much likelier each chosen reply is than its rival, in nats."""
        batch = _in_branches(batch)
        return _gaps(self._nll(self._predictions(params, batch, None), batch), batch)

    def summary(self, sums: dict[str, np.ndarray], count: int) -> dict[str, float]:
        own = {name: float(sums[name] / count) for name in self.figures}
        return super().summary(sums, count) | own

    def has_loss(self, entries: np.ndarray) -> np.ndarray:
        return np.ones(len(entries), bool)

    def _nll(self, predictions: generation.Predictions, batch: Batch) -> jax.Array:
        return cross_entropy.token_losses(*predictions, batch.response.slot.ravel() > 0, self.chunk)

    def _of_nll(self, nll_N: jax.Array, batch: Batch) -> tuple[jax.Array, base.Sums]:
        response, filled_BE = batch.response, batch.slots.filled
        reference_BE = jnp.asarray(self.reference_N, jnp.float32)[batch.slots.example]
        margin_BE = self.weights.dpo_beta * (_gaps(nll_N, batch) - reference_BE)
        chosen = batch._replace(
            response=response._replace(slot=response.slot * (response.branch == 1))
        )
        loss = -jax.nn.log_sigmoid(margin_BE).sum(where=filled_BE)
        loss += self.weights.chosen_weight * jnp.sum(self._token_weights(chosen) * nll_N)
        ranked = jnp.sum(filled_BE & (margin_BE > 0), dtype=jnp.float32)
        return loss, {"margin": margin_BE.sum(where=filled_BE), "accuracy": ranked}


def _gaps(nll_N: jax.Array, batch: Batch) -> jax.Array:
    response = batch.response
    signed_BT = nll_N.reshape(response.id.shape) * jnp.where(response.branch == 1, -1, 1)
    return jnp.sum(response.members(batch.slots.filled.shape[1]) * signed_BT[:, None], axis=-1)


def _in_branches(batch: Batch) -> Batch:
    rejected_BT = batch.response.segment == REJECTED
    response = batch.response.in_branches(rejected_BT & ~jnp.roll(rejected_BT, 1, axis=1))
    segment_BT = jnp.where(rejected_BT, records.ROLES.index("listener"), response.segment)
    return batch._replace(response=response._replace(segment=segment_BT))
