"""What beam search and sampling share: their inputs, their result, and the forbidden tokens."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# (cache, last_BK, time, ancestry_BKT) -> (logits_VN, cache), where N = B * K, and
# `ancestry_BKT[b, k, t]` is the beam that held hypothesis `k` at time `t`. It is `None` for
# samples, each of which stays in its own beam.
Step = Callable[[Any, jax.Array, jax.Array, jax.Array | None], tuple[jax.Array, Any]]

_NO_TOKEN = jnp.iinfo(jnp.int32).max


class Rules(NamedTuple):
    start: int
    end: int
    max_length: int  # In tokens, with the end token.
    min_length: int = 0  # In tokens, before the end token.
    no_repeat_ngram: int = 0
    never: tuple[int, ...] = ()
    shorter: jax.Array | None = None  # A lower limit, which can change without compiling again.

    @property
    def limit(self) -> jax.Array | int:
        return self.max_length if self.shorter is None else self.shorter


class Hypotheses(NamedTuple):
    """Responses, the best first, each filled up with end tokens. An unused place scores -inf."""

    tokens_BKT: jax.Array
    scores_BK: jax.Array


def last_tokens(tokens_BKT: jax.Array, time: jax.Array, rules: Rules) -> jax.Array:
    """Returns what the decoder reads at `time`."""
    return jnp.where(time == 0, rules.start, tokens_BKT[..., time - 1])


def forbidden(tokens_NT: jax.Array, time: jax.Array, rules: Rules) -> jax.Array:
    """Lists, once each, the tokens that may not follow the first `time` of each response.

    The lists are filled up with a number that is past the end of any vocabulary.
    """
    rows, length = tokens_NT.shape
    always = jnp.array([*rules.never, jnp.where(time < rules.min_length, rules.end, _NO_TOKEN)])
    lists = [jnp.broadcast_to(always, (rows, len(always)))]
    n = rules.no_repeat_ngram
    if 0 < n <= length:
        # An n-gram is repeated by whichever token once followed the latest n - 1 tokens.
        places = length - n + 1
        repeats_NP = jnp.broadcast_to(jnp.arange(places) + n <= time, (rows, places))
        for offset in range(n - 1):
            latest_N = tokens_NT[:, time - (n - 1) + offset]
            repeats_NP &= tokens_NT[:, offset : offset + places] == latest_N[:, None]
        lists.append(jnp.where(repeats_NP, tokens_NT[:, n - 1 :], _NO_TOKEN))
    return jnp.concatenate(lists, axis=1)


def forbid(logits_VN: jax.Array, forbidden_NP: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the logits with -inf for each forbidden token, and what those logits were."""
    places = forbidden_NP, jnp.arange(len(forbidden_NP))[:, None]
    taken_NP = logits_VN.at[places].get(mode="fill", fill_value=-jnp.inf)
    # Writing values that depend on the ones read orders the two, so XLA needs no copy.
    return logits_VN.at[places].set(jnp.minimum(taken_NP, -jnp.inf), mode="drop"), taken_NP
