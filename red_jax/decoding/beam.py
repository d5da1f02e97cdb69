"""Batched beam search (thesis, 3.3.3). It runs wholly on the device, inside one loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from red_jax.config import settings
from red_jax.decoding import rules as rules_lib
from red_jax.decoding.rules import Hypotheses, Rules, Step
from red_jax.runtime import kernels, sharding

_BLOCK = 64


class _State(NamedTuple):
    time: jax.Array
    cache: Any
    live: Hypotheses  # Unfinished beams, scored by their summed log-probability.
    ancestry_BKT: jax.Array
    finished: Hypotheses  # Scored by that sum over length ** length_penalty.
    searching_B: jax.Array


def search(
    step: Step, cache: Any, prompts: int, rules: Rules, decoding: settings.Decoding
) -> Hypotheses:
    """Returns each prompt's best responses, which do not depend on the other prompts."""
    beams = decoding.beam_size

    def advance(state: _State) -> _State:
        time, live = state.time, state.live
        ancestry_BKT = state.ancestry_BKT.at[:, :, time].set(jnp.arange(beams))
        last_BK = rules_lib.last_tokens(live.tokens_BKT, time, rules)
        logits_VN, cache = step(state.cache, last_BK, time, ancestry_BKT)

        # Twice as many candidates as beams, since as many as half of them may end here.
        sums_BC, parents_BC, tokens_BC = _best_continuations(
            logits_VN, live, time, rules, 2 * beams
        )
        grown_BCT = _pick(live.tokens_BKT, parents_BC).at[:, :, time].set(tokens_BC)
        ends_BC = (tokens_BC == rules.end) | (time + 1 == rules.limit)

        sums_BK, kept_BK = kernels.top_k(jnp.where(ends_BC, -jnp.inf, sums_BC), beams)
        # As in Transformers, a response may finish only from a place within the beam.
        finishes_BK = ends_BC[:, :beams] & state.searching_B[:, None]
        scores_BK = sums_BC[:, :beams] / (time + 1) ** decoding.length_penalty
        newly = Hypotheses(grown_BCT[:, :beams], jnp.where(finishes_BK, scores_BK, -jnp.inf))
        finished = _merge(state.finished, newly)

        # A log-probability only falls, so at best an unfinished beam keeps it to the limit.
        horizon = rules.limit if decoding.stop == "certain" else time + 1
        best_possible_B = sums_BK[:, 0] / horizon**decoding.length_penalty
        return _State(
            time + 1,
            cache,
            Hypotheses(_pick(grown_BCT, kept_BK), sums_BK),
            _pick(ancestry_BKT, _pick(parents_BC, kept_BK)),
            finished,
            state.searching_B & (best_possible_B > finished.scores_BK[:, -1]),
        )

    shape_BKT = (prompts, beams, rules.max_length)
    nothing = Hypotheses(jnp.full(shape_BKT, rules.end), jnp.full(shape_BKT[:2], -jnp.inf))
    first = _State(
        time=jnp.int32(0),
        cache=cache,
        live=nothing._replace(scores_BK=nothing.scores_BK.at[:, 0].set(0.0)),
        ancestry_BKT=jnp.zeros(shape_BKT, jnp.int32),
        finished=nothing,
        searching_B=jnp.ones(prompts, bool),
    )
    return jax.lax.while_loop(lambda s: sharding.anywhere(s.searching_B), advance, first).finished


def _best_continuations(
    logits_VN: jax.Array, live: Hypotheses, time: jax.Array, rules: Rules, count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the summed log-probability, beam and token of each prompt's best continuations.

    The best `count` of them lie in the `count` blocks of the vocabulary with the highest peaks,
    so only those blocks are sorted. The result is exact.
    """
    prompts, beams, length = live.tokens_BKT.shape
    forbidden_NP = rules_lib.forbidden(live.tokens_BKT.reshape(-1, length), time, rules)
    logits_VN, taken_NP = rules_lib.forbid(logits_VN, forbidden_NP)
    padding = ((0, -len(logits_VN) % _BLOCK), (0, 0))
    logits_JWN = jnp.pad(logits_VN, padding, constant_values=-jnp.inf).reshape(
        -1, _BLOCK, prompts * beams
    )
    peaks_JN = kernels.cpu_barrier(logits_JWN.max(axis=1))  # Or their maximum is another pass.

    # The softmax's denominator, which still counts the forbidden tokens. The peaks save it a pass.
    top_N = jnp.maximum(peaks_JN.max(axis=0), taken_NP.max(axis=1))
    mass_N = _sum_exp(logits_JWN, top_N) + jnp.exp(taken_NP.T - top_N).sum(axis=0)
    base_BK = live.scores_BK - (top_N + jnp.log(mass_N)).reshape(prompts, beams)

    logits_JWBK = logits_JWN.reshape(-1, _BLOCK, prompts, beams)
    peaks_BN = (peaks_JN.reshape(-1, prompts, beams) + base_BK).swapaxes(0, 1).reshape(prompts, -1)
    _, chosen_BC = kernels.top_k(peaks_BN, min(count, peaks_BN.shape[1]))
    blocks_BC, parents_BC = jnp.divmod(chosen_BC, beams)
    logits_BCW = logits_JWBK[blocks_BC, :, jnp.arange(prompts)[:, None], parents_BC]
    sums_BCW = logits_BCW + _pick(base_BK, parents_BC)[..., None]

    sums_BC, best_BC = kernels.top_k(sums_BCW.reshape(prompts, -1), count)
    which_BC, within_BC = jnp.divmod(best_BC, _BLOCK)
    return sums_BC, _pick(parents_BC, which_BC), _pick(blocks_BC, which_BC) * _BLOCK + within_BC


@kernels.on_cpu(kernels.sum_exp)
def _sum_exp(logits_JWN: jax.Array, top_N: jax.Array) -> jax.Array:
    return jnp.exp(logits_JWN - top_N).sum(axis=(0, 1))


def _merge(old: Hypotheses, new: Hypotheses) -> Hypotheses:
    both = jax.tree.map(lambda *pair: jnp.concatenate(pair, axis=1), old, new)
    scores_BK, best_BK = kernels.top_k(both.scores_BK, old.scores_BK.shape[1])
    return Hypotheses(_pick(both.tokens_BKT, best_BK), scores_BK)


def _pick(array: jax.Array, index_BK: jax.Array) -> jax.Array:
    """Chooses along the second axis, separately for each prompt."""
    return jax.vmap(lambda rows, index_K: rows[index_K])(array, index_BK)
