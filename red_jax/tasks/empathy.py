"""Training EPITOME on levels and rationales together (thesis, 3.2.2)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from red_jax import labels
from red_jax.config import settings
from red_jax.models import epitome
from red_jax.models.inputs import Batch, Params
from red_jax.tasks import base, scores


@dataclasses.dataclass(frozen=True)
class EpitomeTask(base.Task):
    module: epitome.Epitome
    weights: settings.EpitomeLoss = dataclasses.field(default_factory=settings.EpitomeLoss)

    def loss(self, params: Params, batch: Batch, key: jax.Array) -> jax.Array:
        return self._loss(self.module.run(params, batch, key), batch)

    def measure(self, params: Params, batch: Batch) -> base.Sums:
        judgement, slots = self.module.run(params, batch), batch.slots
        sums = {"loss": self._loss(judgement, batch)}
        predicted_BEM = judgement.level_BEMC.argmax(axis=-1)
        for number, name in enumerate(labels.MECHANISMS):
            pair = slots.levels[..., number], predicted_BEM[..., number]
            sums[name] = scores.confusion(*pair, slots.filled, labels.MAX_LEVEL + 1)
        marked = batch.response.rationale > 0, judgement.rationale_BTM > 0
        true_BTM, predicted_BTM = (mask.astype(jnp.int32) for mask in marked)
        sums["rationale"] = scores.confusion(true_BTM, predicted_BTM, _shares(batch) > 0, 2)
        return sums

    def summary(self, sums: dict[str, np.ndarray], count: int) -> dict[str, float]:
        each = {f"{name}_macro_f1": scores.macro_f1(sums[name]) for name in labels.MECHANISMS}
        return {
            "loss": float(sums["loss"] / count),
            "macro_f1": float(np.mean(list(each.values()))),
            **each,
            "rationale_f1": float(scores.f1(sums["rationale"])[1]),
        }

    def cost(self, summary: dict[str, float]) -> float:
        return -summary["macro_f1"]

    def _loss(self, judgement: epitome.Judgement, batch: Batch) -> jax.Array:
        """The three mechanisms' losses, added: each is what the thesis trains alone."""
        level_BEM = optax.softmax_cross_entropy_with_integer_labels(
            judgement.level_BEMC, batch.slots.levels
        )
        rationale_BTM = optax.sigmoid_binary_cross_entropy(
            judgement.rationale_BTM, batch.response.rationale > 0
        )
        level = jnp.sum(level_BEM, where=batch.slots.filled[..., None])
        rationale = jnp.sum(rationale_BTM * _shares(batch))
        return self.weights.level_weight * level + self.weights.rationale_weight * rationale


def _shares(batch: Batch) -> jax.Array:
    """Returns `[B, T, M]`: one over its response's length for each token, or 0.

    Level 0 has no rationale, so a rationale head learns only from the responses that have one.
    """
    members_BET = batch.response.members(batch.slots.filled.shape[1])
    share_BEM = batch.slots.has_rationale / jnp.maximum(members_BET.sum(-1, keepdims=True), 1)
    return jnp.sum(members_BET[..., None] * share_BEM[:, :, None], axis=1)
