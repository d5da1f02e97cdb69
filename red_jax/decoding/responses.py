"""Joins the generator to a way of decoding."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from red_jax import settings
from red_jax.decoding import beam, sampling
from red_jax.decoding.rules import Hypotheses, Rules
from red_jax.models.generator import Generator
from red_jax.models.inputs import Array, Params, Tokens


class Request(NamedTuple):
    """Contexts, one to a row, and what is asked of each response."""

    context: Tokens
    intent_B: Array
    level_B: Array
    seed_B: Array  # For sampling.


def write(
    generator: Generator,
    rules: Rules,
    decoding: settings.Decoding,
    params: Params,
    request: Request,
) -> Hypotheses:
    """Returns responses to each context of the request."""

    def call(method: str, *arguments: Any) -> Any:
        return generator.apply({"params": params}, *arguments, method=method)

    prompt = call("read", request.context, request.intent_B, request.level_B)
    logits = call("output").padded().folded()
    lead = int(generator.architecture.end_before_start)

    def step(
        cache: Any, last_BK: jax.Array, time: jax.Array, ancestry_BKT: jax.Array
    ) -> tuple[jax.Array, Any]:
        ancestry_BKT = jnp.pad(ancestry_BKT, ((0, 0), (0, 0), (lead, 0)))
        x_BKD, cache = call("extend", prompt, cache, last_BK, time + lead, ancestry_BKT)
        return logits(x_BKD.reshape(-1, x_BKD.shape[-1])), cache

    prompts = len(request.intent_B)
    beams = decoding.beam_size if decoding.method == "beam" else 1
    cache = generator.empty_cache(prompts * beams, lead + rules.max_length)
    if lead:
        zeros_BK = jnp.zeros((prompts, beams), jnp.int32)
        _, cache = call("extend", prompt, cache, zeros_BK + rules.end, 0, zeros_BK[..., None])
    if decoding.method == "sample":
        keys_B = jax.vmap(jax.random.key)(request.seed_B)
        return sampling.sample(step, cache, keys_B, rules, decoding)
    return beam.search(step, cache, prompts, rules, decoding)
