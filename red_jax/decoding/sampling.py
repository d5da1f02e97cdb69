"""Top-p sampling (Holtzman et al., 2020), under the same rules as beam search."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from red_jax.config import settings
from red_jax.decoding import rules as rules_lib
from red_jax.decoding.rules import Hypotheses, Rules, Step
from red_jax.runtime import sharding


class _State(NamedTuple):
    time: jax.Array
    cache: Any
    tokens_NT: jax.Array
    sum_N: jax.Array
    length_N: jax.Array
    writing_N: jax.Array


def nucleus(logits_V: jax.Array, top_p: float) -> jax.Array:
    """Sets to -inf all but the fewest tokens whose probabilities add up to `top_p`."""
    probabilities_V = jax.nn.softmax(logits_V)
    # Positive floats are ordered as their bits are. So the smallest probability to keep is found
    # one bit at a time, which is exact and much faster than sorting the vocabulary.
    bits_V = jax.lax.bitcast_convert_type(probabilities_V, jnp.int32)

    def try_bit(number: jax.Array, threshold: jax.Array) -> jax.Array:
        higher = threshold | 1 << 29 - number
        enough = jnp.sum(probabilities_V, where=bits_V >= higher) >= top_p
        return jnp.where(enough, higher, threshold)

    return jnp.where(bits_V >= jax.lax.fori_loop(0, 30, try_bit, jnp.int32(0)), logits_V, -jnp.inf)


def sample(
    step: Step, cache: Any, keys_B: jax.Array, rules: Rules, decoding: settings.Decoding
) -> Hypotheses:
    """Draws `decoding.candidates` responses for each key, and scores them as beam search would."""
    shape_BK = len(keys_B), decoding.candidates
    rows = shape_BK[0] * shape_BK[1]
    # The first candidate has the prompt's own key, so it is the same however many are drawn.
    others_BK = jax.vmap(lambda key: jax.random.split(key, shape_BK[1]))(keys_B)
    keys_N = others_BK.at[:, 0].set(keys_B).reshape(rows)

    def advance(state: _State) -> _State:
        def draw(key: jax.Array, logits_V: jax.Array) -> jax.Array:
            logits_V = nucleus(logits_V / decoding.temperature, decoding.top_p)
            return jax.random.categorical(jax.random.fold_in(key, state.time), logits_V)

        last_BK = rules_lib.last_tokens(state.tokens_NT, state.time, rules).reshape(shape_BK)
        logits_VN, cache = step(state.cache, last_BK, state.time, None)
        forbidden_NP = rules_lib.forbidden(state.tokens_NT, state.time, rules)
        allowed_VN, _ = rules_lib.forbid(logits_VN, forbidden_NP)
        token_N = jnp.where(state.writing_N, jax.vmap(draw)(keys_N, allowed_VN.T), rules.end)
        log_p_N = jax.nn.log_softmax(logits_VN, axis=0)[token_N, jnp.arange(rows)]
        return _State(
            state.time + 1,
            cache,
            state.tokens_NT.at[:, state.time].set(token_N),
            state.sum_N + jnp.where(state.writing_N, log_p_N, 0),
            state.length_N + state.writing_N,
            (token_N != rules.end) & (state.time + 1 < rules.limit),
        )

    empty_NT, zeros_N = jnp.full((rows, rules.max_length), rules.end), jnp.zeros(rows)
    first = _State(jnp.int32(0), cache, empty_NT, zeros_N, zeros_N, jnp.ones(rows, bool))
    last = jax.lax.while_loop(lambda state: sharding.anywhere(state.writing_N), advance, first)
    scores_BK = (last.sum_N / last.length_N**decoding.length_penalty).reshape(shape_BK)
    order_BK = jnp.argsort(-scores_BK)
    return Hypotheses(
        jnp.take_along_axis(last.tokens_NT.reshape(*shape_BK, -1), order_BK[..., None], axis=1),
        jnp.take_along_axis(scores_BK, order_BK, axis=1),
    )
