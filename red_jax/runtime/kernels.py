"""Forms of a computation that XLA's CPU backend runs faster. Each equals a plain form.

The choice is made when a program is lowered, so a program for a TPU or a GPU holds only the plain
form, wherever it was traced.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

F = TypeVar("F", bound=Callable[..., Any])

MASKED = -1e9  # Finite, so that a padding token, which may attend to nothing, gets no NaN.
# A CPU holds 16-bit weights as integers with the same bits. XLA would otherwise widen every layer's
# to float32 before it runs the first, which takes twice their memory again.
BITS = {jnp.dtype("bfloat16"): jnp.dtype("uint16"), jnp.dtype("float16"): jnp.dtype("int16")}


def on_cpu(fast: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates a plain function so that a CPU runs `fast` instead. `__wrapped__` is the plain one.

    Positional arguments are arrays, and keyword arguments are static.
    """

    def decorate(plain: F) -> F:
        @functools.wraps(plain)
        def choose(*arrays: Any, **static: Any) -> Any:
            cpu, default = (functools.partial(form, **static) for form in (fast, plain))
            return jax.lax.platform_dependent(*arrays, cpu=cpu, default=default)

        return cast(F, choose)

    return decorate


def from_bits(weights: jax.Array) -> jax.Array:
    """Returns weights as floats, if they are held as in `BITS`."""
    floats = {bits: dtype for dtype, bits in BITS.items()}.get(weights.dtype)
    return weights if floats is None else jax.lax.bitcast_convert_type(weights, floats)


def matmul(a_MK: jax.Array, b_KN: jax.Array) -> jax.Array:
    """Returns `a @ b` in float32. To transpose either side, use `transpose`.

    XLA uses a CPU's bfloat16 instructions only for a float32 product of two row-major matrices.
    The barrier stops it from fusing a later cast or transpose into the product.
    """
    product_MN = jnp.matmul(a_MK, b_KN, preferred_element_type=jnp.float32)
    return cpu_barrier(product_MN) if a_MK.dtype == jnp.bfloat16 else product_MN


def transpose(x_MN: jax.Array) -> jax.Array:
    """Returns `x.T`, which is copied into row-major order where `matmul` needs that."""
    return _row_major_transpose(x_MN) if x_MN.dtype == jnp.bfloat16 else x_MN.T


def dense_product(x: jax.Array, kernel: jax.Array, *, transposed: bool = False) -> jax.Array:
    """Returns `x @ kernel`, or `x @ kernel.T`. In bfloat16, a CPU never copies the kernel."""

    def plain(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return x @ (kernel.T if transposed else kernel)

    def fast(x: jax.Array, kernel: jax.Array) -> jax.Array:
        y_NF = _bfloat16_product(x.reshape(-1, x.shape[-1]), kernel, transposed)
        return y_NF.reshape(*x.shape[:-1], -1)

    if x.dtype != jnp.bfloat16:
        return plain(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=fast, default=plain)


@jax.custom_vjp
def low_rank_product(x_ND: jax.Array, down_DR: jax.Array, up_RP: jax.Array) -> jax.Array:
    """Returns `x @ down @ up`. Its gradient transposes only the arrays of width `R`.

    XLA would copy `x` and the output's gradient into transposed order, which is slow on a CPU.
    """
    return x_ND @ down_DR @ up_RP


def low_rank_gradients(inputs: tuple[jax.Array, ...], dy_NP: jax.Array) -> tuple[jax.Array, ...]:
    x_ND, down_DR, up_RP = inputs
    narrow_NR, dnarrow_NR = x_ND @ down_DR, dy_NP @ up_RP.T
    ddown_RD = cpu_barrier(_row_major_transpose(dnarrow_NR) @ x_ND)
    return dnarrow_NR @ down_DR.T, ddown_RD.T, _row_major_transpose(narrow_NR) @ dy_NP


low_rank_product.defvjp(lambda *inputs: (low_rank_product(*inputs), inputs), low_rank_gradients)


def transposed_product(x: jax.Array, kernel_FD: jax.Array) -> jax.Array:
    """Returns `x @ kernel.T`, computed as `(kernel @ x.T).T`.

    A CPU repacks a product's right-hand matrix, which with few rows costs as much as the
    arithmetic. Without the barrier, XLA would undo the transposition.
    """
    product_FN = jnp.einsum("fd,nd->fn", kernel_FD, x.reshape(-1, x.shape[-1]))
    return jax.lax.optimization_barrier(product_FN).T.reshape(*x.shape[:-1], -1)


def fold_bias(table_VD: jax.Array, bias_V: jax.Array) -> jax.Array:
    """Returns the table with the bias as one more column, which saves a pass over the logits."""
    return jnp.concatenate([table_VD, jnp.maximum(bias_V, MASKED)[:, None]], axis=1)


def folded_logits(table_VE: jax.Array, x_ND: jax.Array) -> jax.Array:
    """Returns logits `[V, N]`, for a table from `fold_bias`."""
    return jnp.einsum("ve,ne->vn", table_VE, jnp.pad(x_ND, ((0, 0), (0, 1)), constant_values=1))


def sum_exp(logits_JWN: jax.Array, top_N: jax.Array) -> jax.Array:
    """Adds slices first, in one fused loop. Before a reduction, XLA would store every term."""
    terms = (jnp.exp(part - top_N) for part in jnp.split(logits_JWN, 8, axis=1))
    return functools.reduce(jnp.add, terms).sum(axis=(0, 1))


def top_k(scores_BN: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """`jax.lax.top_k`. Without the barriers, slicing its results makes a CPU sort everything."""
    scores_BK, places_BK = jax.lax.top_k(scores_BN, count)
    # One barrier around the pair aborts the compiler on several devices.
    return cpu_barrier(scores_BK), cpu_barrier(places_BK)


@on_cpu(jax.lax.optimization_barrier)
def cpu_barrier(x: jax.Array) -> jax.Array:
    """Returns `x`. On a CPU, XLA does not optimise across it."""
    return x


def _row_major_transpose(x_MN: jax.Array) -> jax.Array:
    return cpu_barrier(x_MN.T.ravel()).reshape(x_MN.shape[::-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=[2])
def _bfloat16_product(x_ND: jax.Array, kernel: jax.Array, transposed: bool) -> jax.Array:
    axes = "nd,fd->nf" if transposed else "nd,df->nf"
    y_NF = jnp.einsum(axes, x_ND, kernel, preferred_element_type=jnp.float32)
    return cpu_barrier(y_NF).astype(x_ND.dtype)


def _bfloat16_gradients(transposed: bool, inputs: Any, dy_NF: jax.Array) -> tuple[jax.Array, ...]:
    x_ND, kernel = inputs
    left, right = (dy_NF, x_ND) if transposed else (x_ND, dy_NF)
    dkernel = _bfloat16_product(transpose(left), right, False)
    return _bfloat16_product(dy_NF, kernel, not transposed), dkernel


_bfloat16_product.defvjp(lambda *args: (_bfloat16_product(*args), args[:2]), _bfloat16_gradients)
