"""Chooses the limits on a context and a response that a config leaves open."""

import numpy as np

from red_jax.checkpoints import pretrained
from red_jax.config import settings
from red_jax.features import packing
from red_jax.models.architecture import DecoderConfig
from red_jax.pipeline import resolved
from red_jax.pipeline.corpus import Corpus

_PAPER = 100  # Tokens, on either side (paper, section 4).
_SHARE = 0.98  # Of a decoder's contexts and responses, so many are to be whole.
# The least is ample for what people type, whatever the corpus. The most keeps rows affordable.
_CONTEXT, _RESPONSE = (576, 1024), (_PAPER, 512)
_PREDICTOR = 512  # An encoder's usual limit.
_TEMPLATE_TOKENS, _TOKENS_BETWEEN_TURNS = 80, 5


def complete(config: settings.AnyRun, corpus: Corpus) -> settings.AnyRun:
    """A decoder gets lengths that suit the corpus, and any other model the paper's."""
    if not isinstance(config, settings.PredictorRun):
        return config
    data, chosen = config.data, {"data.context_length": _PAPER, "data.response_length": _PAPER}
    if data.context_length and data.response_length:
        return config
    if isinstance(config, settings.GeneratorRun) and config.model.init_from:
        start = pretrained.find(config.model.init_from, "generator")
        if isinstance(start.architecture, DecoderConfig):
            chosen = _for_decoder(config, start, corpus)
    given = resolved.flat(config)
    return resolved.update(config, {key: n for key, n in chosen.items() if given[key] is None})


def _for_decoder(
    config: settings.GeneratorRun, start: pretrained.Checkpoint, corpus: Corpus
) -> dict[str, int]:
    data, contexts, responses = config.data, [0], [0]
    before = _TEMPLATE_TOKENS + len(start.tokenizer.encode([data.system_prompt])[0].ids)
    for dialogue in corpus.sample():
        used, encodings = before, start.tokenizer.encode([turn.text for turn in dialogue.turns])
        for turn, (ids, _) in zip(dialogue.turns, encodings, strict=True):
            if turn.role == "listener":
                contexts.append(used)
                responses.append(len(ids) + 1)
            used += len(ids) + _TOKENS_BETWEEN_TURNS

    def limit(lengths: list[int], least: int, most: int) -> int:
        return min(max(packing.round_up(float(np.quantile(lengths, _SHARE)), 32), least), most)

    whole = min(data.pass_length or start.architecture.positions, start.architecture.positions)
    response = min(limit(responses, *_RESPONSE), (whole - (data.context_length or whole // 2)))
    response = data.response_length or max(response, config.decoding.max_length or 8)
    context = data.context_length or max(min(limit(contexts, *_CONTEXT), whole - response), 8)
    chosen = {"data.context_length": context, "data.response_length": response}
    return chosen | ({"predictor.context_length": _PREDICTOR} if context > _PREDICTOR else {})
