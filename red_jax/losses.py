"""The generator's loss (paper, section 4), which never holds more than a chunk of logits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from red_jax.config import settings
from red_jax.features import packing
from red_jax.models.base import Output
from red_jax.models.inputs import CONTROL, Batch, Tokens
from red_jax.runtime import kernels

Gradients = tuple[jax.Array, Output]
Reweigh = Callable[[jax.Array, Tokens], jax.Array]  # (weights_BT, response) -> weights_BT
TokenLoss = Callable[[jax.Array, jax.Array], jax.Array]  # (logits_NV, targets_N) -> loss_N

_MAX_NATS = 70.0  # In training, no token counts as more than this much likelier than the target.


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


def smoothing_gap(x_ND: jax.Array, output: Output, targets_N: jax.Array) -> jax.Array:
    """Returns each target's logit minus the mean logit, which needs no other logit.

    With label smoothing (Szegedy et al. 2016), a token's loss is its negative log-likelihood plus
    the smoothing times this.
    """
    table_VD = output.table_VD
    own_ND = table_VD[targets_N].astype(jnp.float32) - table_VD.mean(axis=0, dtype=jnp.float32)
    return jnp.sum(x_ND * own_ND, axis=-1) + output.bias_V[targets_N] - output.bias_V.mean()


def weighted_sum(
    function: TokenLoss,
    x_ND: jax.Array,
    output: Output,
    targets_N: jax.Array,
    weights_N: jax.Array,
    chunk: int,
) -> jax.Array:
    """`weighted_nll` for any loss. The backward pass computes each chunk's logits again."""

    @jax.checkpoint
    def chunk_sum(inputs: tuple[jax.Array, ...]) -> jax.Array:
        x_CD, targets_C, weights_C = inputs
        # Zeros in place of padding's logits keep a NaN there out of the gradient.
        counted_C = weights_C != 0
        logits_CV = jnp.where(counted_C[:, None], output.logits(x_CD).T, 0)
        return jnp.sum(weights_C * function(logits_CV, targets_C), where=counted_C)

    chunks = tuple(_in_chunks(a, min(chunk, len(a))) for a in (x_ND, targets_N, weights_N))
    return jax.lax.map(chunk_sum, chunks).sum()


def token_nll(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, mask_N: jax.Array, chunk: int
) -> jax.Array:
    """Returns each target's negative log-likelihood where the mask is true, and 0 elsewhere."""
    chunk, rows_N = min(chunk, len(mask_N)), _true_rows(mask_N)

    def add_chunk(number: jax.Array, nll_N: jax.Array) -> jax.Array:
        rows_C = _part(rows_N, number * chunk, chunk)
        x_CD, targets_C = _take(x_ND, rows_C), _take(targets_N, rows_C)
        logits_VC = output.logits(x_CD)
        nll_C = jax.nn.logsumexp(logits_VC, axis=0) - logits_VC[targets_C, jnp.arange(len(rows_C))]
        return nll_N.at[rows_C].set(nll_C, mode="drop")

    return jax.lax.fori_loop(0, -(-mask_N.sum() // chunk), add_chunk, jnp.zeros(len(mask_N)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def weighted_nll(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array, chunk: int
) -> jax.Array:
    """Returns the weighted sum of `token_nll`. On a CPU, tokens of no weight cost nothing.

    The gradient is written out, so that each chunk's logits are used while they exist instead of
    being stored or computed twice.
    """
    return jnp.sum(weights_N * token_nll(x_ND, output, targets_N, weights_N != 0, chunk))


def _weighted_nll_forward(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array, chunk: int
) -> tuple[jax.Array, Gradients]:
    total, dx_ND, dtable_VD, dbias_V = _sum_chunks(x_ND, output, targets_N, weights_N, chunk=chunk)
    return total, (dx_ND.astype(x_ND.dtype), Output(dtable_VD.astype(x_ND.dtype), dbias_V))


def _sum_weighted_chunks(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array, *, chunk: int
) -> tuple[jax.Array, ...]:
    """`_sum_chunks` over the tokens that have weight, so its loop's length depends on the data."""
    size, count, rows_N = len(weights_N), jnp.count_nonzero(weights_N), _true_rows(weights_N)

    def chunk_sums(start: jax.Array | int, length: int) -> tuple[jax.Array, ...]:
        rows_C = _part(rows_N, start, length)
        x_CD, targets_C, weights_C = (_take(a, rows_C) for a in (x_ND, targets_N, weights_N))
        total, dx_CD, doutput = _softmax_gradients(x_CD, output, targets_C, weights_C)
        return total, jnp.zeros(x_ND.shape).at[rows_C].set(dx_CD, mode="drop"), *doutput[:2]

    # Whole chunks, after a last one that is compiled in several lengths so that little is padding.
    chunk = min(chunk, size)
    whole = jnp.maximum(count - 1, 0) // chunk
    step = _length_step(chunk, len(output.bias_V))
    lengths = [*range(step, chunk, step), chunk]
    sums = jax.lax.switch(
        (count - whole * chunk - 1) // step,
        [functools.partial(chunk_sums, length=length) for length in lengths],
        whole * chunk,
    )
    if size > chunk:
        sums = jax.lax.fori_loop(
            0, whole, lambda n, sums: optax.tree.add(sums, chunk_sums(n * chunk, chunk)), sums
        )
    return tuple(sums)


@kernels.on_cpu(_sum_weighted_chunks)
def _sum_chunks(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array, *, chunk: int
) -> tuple[jax.Array, ...]:
    """Returns the loss, and its gradients for `x`, the output table and the bias."""
    size, chunk = len(weights_N), min(chunk, len(weights_N))

    def add(sums: tuple[jax.Array, Output], inputs: tuple[jax.Array, ...]) -> Any:
        total, dx_CD, doutput = _softmax_gradients(inputs[0], output, *inputs[1:])
        return optax.tree.add(sums, (total, doutput)), dx_CD

    zeros = jnp.float32(0), optax.tree.zeros_like(output, jnp.float32)
    chunks = tuple(_in_chunks(array, chunk) for array in (x_ND, targets_N, weights_N))
    (total, doutput), dx = jax.lax.scan(add, zeros, chunks)
    return total, dx.reshape(-1, x_ND.shape[1])[:size], *doutput[:2]


def _weighted_nll_backward(
    chunk: int, gradients: Gradients, scale: jax.Array
) -> tuple[jax.Array, Output, None, None]:
    dx_ND, doutput = jax.tree.map(lambda x: x * scale.astype(x.dtype), gradients)
    return dx_ND, doutput, None, None


weighted_nll.defvjp(_weighted_nll_forward, _weighted_nll_backward)


def _softmax_gradients(
    x_CD: jax.Array, output: Output, targets_C: jax.Array, weights_C: jax.Array
) -> tuple[jax.Array, jax.Array, Output]:
    """Returns the weighted loss of a chunk, and its gradients.

    There is one pass over the logits: the target's logit is subtracted in place of the maximum, and
    the softmax's denominator divides the smaller operand of each product.
    """
    dot = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
    own_CD = output.table_VD[targets_C]
    own_C = dot("cd,cd->c", x_CD, own_CD) + output.bias_V[targets_C]
    logits_CV = dot("cd,vd->cv", x_CD, output.table_VD) + output.bias_V
    odds_CV = jnp.exp(jnp.minimum(logits_CV - own_C[:, None], _MAX_NATS))
    total_C = odds_CV.sum(axis=1)
    scale_C1, weights_C1 = (weights_C / total_C)[:, None], weights_C[:, None]
    narrow_CV, scaled_CD = odds_CV.astype(x_CD.dtype), (x_CD * scale_C1).astype(x_CD.dtype)
    dtable_DV = kernels.matmul(kernels.transpose(scaled_CD), narrow_CV)
    return (
        jnp.sum(weights_C * jnp.log(total_C)),
        kernels.matmul(narrow_CV, output.table_VD) * scale_C1 - own_CD * weights_C1,
        Output(
            dtable_DV.T.at[targets_C].add(-x_CD * weights_C1),
            dot("c,cv->v", scale_C1[:, 0], odds_CV).at[targets_C].add(-weights_C),
        ),
    )


def _length_step(chunk: int, vocabulary: int) -> int:
    """Allows up to 16 lengths, and fewer where the logits are too cheap to repay compiling them."""
    return packing.round_up(max(chunk / 16, 2**20 / vocabulary), 32)


def _in_chunks(array: jax.Array, chunk: int) -> jax.Array:
    padding = [(0, -len(array) % chunk)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(-1, chunk, *array.shape[1:])


def _true_rows(mask_N: jax.Array) -> jax.Array:
    """Lists the true rows first. The rest is `N`, which names no row."""
    return jnp.nonzero(mask_N, size=len(mask_N), fill_value=len(mask_N))[0]


def _part(rows_N: jax.Array, start: jax.Array | int, length: int) -> jax.Array:
    return rows_N.at[start + jnp.arange(length)].get(mode="fill", fill_value=len(rows_N))


def _take(array: jax.Array, rows_C: jax.Array) -> jax.Array:
    return array.at[rows_C].get(mode="fill", fill_value=0)
