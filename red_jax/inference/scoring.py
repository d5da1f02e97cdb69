"""How likely a generator finds given responses: the negative log-likelihoods behind perplexity."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from red_jax import labels
from red_jax.features import examples as examples_lib
from red_jax.features import packing
from red_jax.features.examples import Example
from red_jax.inference.network import Network
from red_jax.models import cross_entropy
from red_jax.models.base import Output
from red_jax.models.inputs import Batch, Params

_TOKENS_PER_SLOT = 4
_SHORTEST_ROW = 64
_FEW_EXAMPLES = 16  # For each device.


class Scorer:
    def __init__(self, generator: Network) -> None:
        self._generator = generator
        self._hardware = hardware = generator.hardware
        switches = generator.part.spec.architecture
        self.intents = switches.intents if switches.label_embedding else 1
        self.levels = labels.MAX_COMMUNICATION + 1 if switches.takes_level else 1
        self._by_token = hardware.data_parallel(self._nll_by_token)
        self._for_each_intent = hardware.data_parallel(self._nll_for_each_intent)

    def token_nll(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Returns what `nll` adds up."""
        found = {}
        for batch in self._batches(examples, copies=1):
            nll_BT, own = np.asarray(self._by_token(self._generator.params, batch)), batch.response
            for row, slot in np.argwhere(batch.slots.filled):
                found[batch.slots.example[row, slot]] = nll_BT[row, own.slot[row] == slot + 1]
        return [found[number] for number in range(len(examples))]

    def nll(self, examples: Sequence[Example]) -> np.ndarray:
        """Returns `[N]`, in nats, with the decoder given each response's own intent and level."""
        return np.array([nll_T.sum(dtype=float) for nll_T in self.token_nll(examples)])

    def nll_for_all_controls(self, examples: Sequence[Example]) -> np.ndarray:
        """Returns `[N, intents, levels]`. A control that the decoder does not take has length 1."""
        nll_NIL = np.zeros((len(examples), self.intents, self.levels))
        for batch in self._batches(examples, copies=self.intents):
            filled_BE, response = batch.slots.filled, batch.response
            for level in range(self.levels):
                conditioned = response._replace(
                    communication=np.full_like(response.communication, level)
                )
                nll_BEI = self._for_each_intent(
                    self._generator.params, batch._replace(response=conditioned)
                )
                nll_NIL[batch.slots.example[filled_BE], :, level] = np.asarray(nll_BEI)[filled_BE]
        return nll_NIL

    def _batches(self, examples: Sequence[Example], copies: int) -> Iterator[Batch]:
        """Row lengths are powers of 2, so that a notebook's calls share a few compiled shapes."""
        stacked, hardware = examples_lib.stack(examples), self._hardware
        row = packing.row_for(stacked.entries, 1, with_response=True)
        context, response = (
            max(_SHORTEST_ROW, 1 << (size - 1).bit_length()) for size in (row.context, row.response)
        )
        few = stacked.size <= _FEW_EXAMPLES * hardware.devices
        rows = hardware.devices if few else hardware.forward_rows(context + copies * response)
        layout = packing.Layout(rows, context, response, response // _TOKENS_PER_SLOT)
        return packing.microbatches(stacked, np.arange(stacked.size), layout)

    def _nll_by_token(self, params: Params, batch: Batch) -> jax.Array:
        return self._token_nll(params, batch, batch.response.label[None])[0]

    def _nll_for_each_intent(self, params: Params, batch: Batch) -> jax.Array:
        """Returns `[B, E, I]`."""
        intents_IBT = jnp.arange(self.intents)[:, None, None] + 0 * batch.response.label
        nll_BTI = self._token_nll(params, batch, intents_IBT).transpose(1, 2, 0)
        members_BET = batch.response.members(batch.slots.filled.shape[1])
        # Not a matrix product, which a TPU would round to bfloat16.
        return jnp.sum(members_BET[..., None] * nll_BTI[:, None], axis=2)

    def _token_nll(self, params: Params, batch: Batch, intents_IBT: jax.Array) -> jax.Array:
        """Returns `[I, B, T]`. The context is encoded once, since `vmap` maps only what varies."""
        response = batch.response

        def decode(label_BT: jax.Array) -> tuple[jax.Array, Output]:
            conditioned = batch._replace(response=response._replace(label=label_BT))
            return self._generator.module.run(params, conditioned)

        x_IBTD, output = jax.vmap(decode, out_axes=(0, None))(intents_IBT)
        targets_N, real_N = (
            jnp.broadcast_to(x_BT, intents_IBT.shape).ravel()
            for x_BT in (response.id, response.slot > 0)
        )
        x_ND = x_IBTD.reshape(len(real_N), -1)
        nll_N = cross_entropy.token_losses(
            x_ND, output, targets_N, real_N, self._hardware.loss_chunk
        )
        return nll_N.reshape(intents_IBT.shape)
