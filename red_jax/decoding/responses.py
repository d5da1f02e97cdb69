"""Joins the generator to a way of decoding."""

from typing import Any, NamedTuple

import jax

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

    def step(cache: Any, *position: jax.Array) -> tuple[jax.Array, Any]:
        x_BKD, cache = call("extend", prompt, cache, *position)
        return logits(x_BKD.reshape(-1, x_BKD.shape[-1])), cache

    prompts = len(request.intent_B)
    if decoding.method == "sample":
        keys_B = jax.vmap(jax.random.key)(request.seed_B)
        cache = generator.empty_cache(prompts, rules.max_length)
        return sampling.sample(step, cache, keys_B, rules, decoding)
    cache = generator.empty_cache(prompts * decoding.beam_size, rules.max_length)
    return beam.search(step, cache, prompts, rules, decoding)
