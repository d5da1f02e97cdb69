"""Decodes responses from any generator, by beam search or by sampling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from red_jax.config import settings
from red_jax.decoding import beam, sampling, weights
from red_jax.decoding.rules import Hypotheses, Rules
from red_jax.models.base import LanguageModel
from red_jax.models.inputs import Array, Params, Tokens


class Request(NamedTuple):
    """Contexts, one to a row, and what is asked of each response."""

    context: Tokens
    intent_B: Array
    level_B: Array
    seed_B: Array  # For sampling.
    cache: Any = None  # From `Decoder.read_prompts`, if a decoder has read the contexts already.
    # A temperature, a top-p and a length limit in place of the compiled ones, the same in each row.
    settings_B3: Array | None = None


def write(
    generator: LanguageModel,
    rules: Rules,
    decoding: settings.Decoding,
    params: Params,
    request: Request,
) -> Hypotheses:
    """Returns responses to each context of the request."""

    def call(method: str, *arguments: Any) -> Any:
        return generator.apply({"params": params}, *arguments, method=method)

    if request.settings_B3 is not None:
        temperature, top_p, limit = jnp.asarray(request.settings_B3)[0]
        decoding = decoding.replace(temperature=temperature, top_p=top_p)
        rules = rules._replace(shorter=limit.astype(jnp.int32))
    asked = request.context, request.intent_B, request.level_B, decoding.width, rules.max_length
    prompt, cache = call("prefill", *asked, *[request.cache] * (request.cache is not None))
    logits = weights.output_layer(generator, params)

    def first_logits(x_BKD: jax.Array) -> jax.Array:
        """All of a prompt's responses are still empty, so one stands for them all."""
        return jnp.repeat(logits(x_BKD[:, 0]), decoding.width, axis=1)

    def later_logits(x_BKD: jax.Array) -> jax.Array:
        return logits(x_BKD.reshape(-1, x_BKD.shape[-1]))

    def step(
        cache: Any, last_BK: jax.Array, time: jax.Array, ancestry_BKT: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        x_BKD, cache = call("decode_step", prompt, cache, last_BK, time, ancestry_BKT)
        return jax.lax.cond(time == 0, first_logits, later_logits, x_BKD), cache

    if decoding.method == "sample":
        keys_B = jax.vmap(jax.random.key)(request.seed_B)
        return sampling.sample(step, cache, keys_B, rules, decoding)
    return beam.search(step, cache, len(request.intent_B), rules, decoding)
