"""Beam search: ours against Transformers and CTranslate2, all with the same random weights."""

import copy
import functools
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import transformers

from benchmarks import ctranslate, pytorch, timing, workload
from red_jax.checkpoints import encoder_weights, parts
from red_jax.config import settings
from red_jax.features.examples import Example
from red_jax.inference.generation import TextGenerator
from red_jax.inference.network import Network
from red_jax.runtime.hardware import Hardware
from red_jax.system import streams

BATCH_SIZES = (1, 8)
_PROMPTS, _BEAMS, _NGRAM, _TOKENS = 8, 32, 4, 20
_DECODING = settings.Decoding(
    beam_size=_BEAMS, no_repeat_ngram=_NGRAM, min_length=_TOKENS, max_length=_TOKENS
)

Search = Callable[[Sequence[np.ndarray]], object]


def benchmarks(hardware: Hardware, with_ctranslate2: bool) -> Iterator[timing.Benchmark]:
    plan, examples = workload.epimeed()
    entries = examples.entries[np.random.default_rng(0).permutation(examples.size)[:_PROMPTS]]
    contexts = [examples.tokens[entry["start"] :][: entry["context_length"]] for entry in entries]
    sizes = plan.part.sizes
    model = pytorch.bart(sizes)
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.Vocabulary().name)
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        searches = {
            timing.OURS: _ours(plan.part, folder, hardware),
            **pytorch.eager_and_compiled("transformers", functools.partial(_transformers, model)),
        }
        if with_ctranslate2:
            searches |= ctranslate.baselines(name, functools.partial(_ctranslate2, tokenizer))

    def run(search: Search, size: int) -> None:
        for batch in streams.chunks(contexts, size):
            search(batch)

    # At the first step a prompt has only one beam.
    rows = _PROMPTS * (1 + _BEAMS * (_TOKENS - 1))
    flops = timing.generator_flops(sizes, sum(map(len, contexts)), rows)
    for size in BATCH_SIZES:
        runs = {name: functools.partial(run, search, size) for name, search in searches.items()}
        steps = _TOKENS * _PROMPTS // size
        read = steps * timing.generator_flops(sizes, 0, 1) // 2 * np.dtype(hardware.dtype).itemsize
        yield timing.Benchmark(f"beam_batch_{size}", "prompts", _PROMPTS, flops, runs, read)


def _ours(part: parts.Part, folder: pathlib.Path, hardware: Hardware) -> Search:
    weights = encoder_weights.read([folder / "model.safetensors"], "bart")
    params = encoder_weights.overlay(part.module().initial_params(0), weights, "BART")
    writer = TextGenerator(Network(part, hardware.replicate(params), hardware))
    return lambda contexts: writer.generate([Example(context) for context in contexts], _DECODING)


def _transformers(model: Any, compiled: bool) -> Search:
    model = pytorch.for_inference(copy.deepcopy(model))
    model.forward = pytorch.forward(model, compiled)
    options = {
        "num_beams": _BEAMS,
        "no_repeat_ngram_size": _NGRAM,
        "min_new_tokens": _TOKENS,
        "max_new_tokens": _TOKENS,
        "decoder_start_token_id": 0,
    }
    generate = pytorch.generator(model, options, 1 + _TOKENS)
    return lambda contexts: generate([context["id"].tolist() for context in contexts])


def _ctranslate2(tokenizer: Any, load: ctranslate.Load) -> Search:
    translator = load("Translator")

    def search(contexts: Sequence[np.ndarray]) -> object:
        found = translator.translate_batch(
            [tokenizer.convert_ids_to_tokens(context["id"].tolist()) for context in contexts],
            beam_size=_BEAMS,
            no_repeat_ngram_size=_NGRAM,
            min_decoding_length=_TOKENS,
            max_decoding_length=_TOKENS,
        )
        assert all(len(result.hypotheses[0]) == _TOKENS for result in found)
        return found

    return search
