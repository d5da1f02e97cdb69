"""A language model's cross-entropy, which never holds more than a chunk of tokens' logits."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from red_jax.models.base import Output
from red_jax.runtime import kernels

TokenLoss = Callable[[jax.Array, jax.Array], jax.Array]  # (logits_NV, targets_N) -> loss_N
_Sums = tuple[jax.Array, jax.Array, Output]  # The loss, and its gradients for `x` and the output.

_MAX_NATS = 70.0  # In training, no token counts as more than this much likelier than the target.


def token_losses(
    x_ND: jax.Array,
    output: Output,
    targets_N: jax.Array,
    mask_N: jax.Array,
    chunk: int,
    function: TokenLoss = optax.softmax_cross_entropy_with_integer_labels,
) -> jax.Array:
    """Returns each target's loss where the mask is true, and 0 elsewhere.

    A backward pass computes each chunk's logits again.
    """
    size, chunk = len(mask_N), min(chunk, len(mask_N))

    def losses(rows_C: jax.Array) -> jax.Array:
        # Zeros in place of padding's logits keep a NaN there out of the gradient.
        logits_VC = jnp.where(rows_C < size, output.logits(_take(x_ND, rows_C)), 0)
        return function(logits_VC.T, _take(targets_N, rows_C)).astype(jnp.float32)

    @jax.checkpoint
    def unless_empty(rows_C: jax.Array) -> jax.Array:
        return jax.lax.cond(rows_C[0] < size, losses, lambda _: jnp.zeros(chunk), rows_C)

    rows_KC = _chunks(mask_N, chunk)
    return jnp.zeros(size).at[rows_KC].set(jax.lax.map(unless_empty, rows_KC), mode="drop")


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def weighted_sum(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array, chunk: int
) -> jax.Array:
    """Returns the weighted sum of the cross-entropies. Tokens of no weight cost nothing.

    The gradient is written out, so that each chunk's logits are used while they exist instead of
    being stored or computed twice.
    """
    return jnp.sum(weights_N * token_losses(x_ND, output, targets_N, weights_N != 0, chunk))


def smoothing_gap(x_ND: jax.Array, output: Output, targets_N: jax.Array) -> jax.Array:
    """Returns each target's logit minus the mean logit, which needs no other logit.

    With label smoothing (Szegedy et al. 2016), a token's loss is its negative log-likelihood plus
    the smoothing times this.
    """
    table_VD = output.table_VD
    own_ND = table_VD[targets_N].astype(jnp.float32) - table_VD.mean(axis=0, dtype=jnp.float32)
    return jnp.sum(x_ND * own_ND, axis=-1) + output.bias_V[targets_N] - output.bias_V.mean()


def _forward(
    x_ND: jax.Array, output: Output, targets_N: jax.Array, weights_N: jax.Array, chunk: int
) -> tuple[jax.Array, tuple[jax.Array, Output]]:
    chunk = min(chunk, len(weights_N))
    total, dx_ND, doutput = _sum_chunks(x_ND, output, targets_N, weights_N, chunk=chunk)
    dtable_VD = doutput.table_VD.astype(x_ND.dtype)
    return total, (dx_ND.astype(x_ND.dtype), doutput._replace(table_VD=dtable_VD))


def _backward(
    chunk: int, gradients: tuple[jax.Array, Output], scale: jax.Array
) -> tuple[jax.Array, Output, None, None]:
    dx_ND, doutput = jax.tree.map(lambda x: x * scale.astype(x.dtype), gradients)
    return dx_ND, doutput, None, None


weighted_sum.defvjp(_forward, _backward)


def _sum_in_steps(x_ND: jax.Array, output: Output, *arrays: jax.Array, chunk: int) -> _Sums:
    """Compiles the last chunk in up to 16 lengths, or fewer where logits are cheap."""
    step = 32 * math.ceil(max(chunk / 16, 2**20 / len(output.bias_V)) / 32)
    return _sum_chunks.__wrapped__(x_ND, output, *arrays, chunk=chunk, step=step)  # type: ignore[attr-defined]


@kernels.on_cpu(_sum_in_steps)
def _sum_chunks(
    x_ND: jax.Array,
    output: Output,
    targets_N: jax.Array,
    weights_N: jax.Array,
    *,
    chunk: int,
    step: int = 0,
) -> _Sums:
    """Goes over the tokens that have weight. The last chunk's length is a multiple of `step`."""
    count, rows_KC, step = jnp.count_nonzero(weights_N), _chunks(weights_N, chunk), step or chunk

    def of_chunk(number: jax.Array, dx_ND: jax.Array, length: int = chunk) -> _Sums:
        rows_C = rows_KC[number, :length]
        x_CD, targets_C, weights_C = (_take(a, rows_C) for a in (x_ND, targets_N, weights_N))
        total, dx_CD, doutput = _softmax_gradients(x_CD, output, targets_C, weights_C)
        return total, dx_ND.at[rows_C].set(dx_CD, mode="drop"), doutput

    def add(number: jax.Array, sums: _Sums) -> _Sums:
        total, dx_ND, doutput = of_chunk(number, sums[1])
        return sums[0] + total, dx_ND, optax.tree.add(sums[2], doutput)

    last = jnp.maximum(count - 1, 0) // chunk
    forms = [functools.partial(of_chunk, length=n) for n in (*range(step, chunk, step), chunk)]
    sums = jax.lax.switch((count - last * chunk - 1) // step, forms, last, jnp.zeros(x_ND.shape))
    return jax.lax.fori_loop(0, last, add, sums) if len(rows_KC) > 1 else sums


def _softmax_gradients(
    x_CD: jax.Array, output: Output, targets_C: jax.Array, weights_C: jax.Array
) -> _Sums:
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


def _chunks(mask_N: jax.Array, chunk: int) -> jax.Array:
    """Returns `[K, C]`, the true rows first. The rest is `N`, which names no row."""
    size = len(mask_N)
    return jnp.nonzero(mask_N, size=size + -size % chunk, fill_value=size)[0].reshape(-1, chunk)


def _take(array: jax.Array, rows_C: jax.Array) -> jax.Array:
    return jnp.asarray(array).at[rows_C].get(mode="fill", fill_value=0)
