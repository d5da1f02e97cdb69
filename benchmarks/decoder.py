"""The pretrained decoder, SmolLM2-135M: LoRA training against PEFT, and sampling replies."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
import peft
import transformers

from benchmarks import ctranslate, pytorch, timing, training, workload
from red_jax.config import settings
from red_jax.features.examples import Example
from red_jax.inference.generation import TextGenerator
from red_jax.inference.network import Network
from red_jax.models.architecture import DecoderConfig
from red_jax.pipeline.plans import Plan
from red_jax.runtime.hardware import Hardware

_BATCH, _UPDATES = (64, 5) if pytorch.ON_GPU else (32, 2)
_PROMPT, _REPLIES, _TOKENS = 128, 8, 32
_DECODING = settings.Decoding(
    method="sample", candidates=_REPLIES, temperature=0.6, min_length=_TOKENS, max_length=_TOKENS
)


def train(hardware: Hardware) -> timing.Benchmark:
    plan, examples = workload.decoder()
    batches = training.grouped_by_length(examples, _BATCH, _UPDATES)
    rank = cast(DecoderConfig, plan.part.spec.architecture).lora_rank
    adapters = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")

    def inputs(contexts: list[list[int]], responses: list[list[int]]) -> dict[str, Any]:
        pairs = list(zip(contexts, responses, strict=True))
        return {
            "input_ids": pytorch.padded([prompt + response for prompt, response in pairs]),
            "labels": pytorch.padded([[-100] * len(p) + response for p, response in pairs], -100),
            "use_cache": False,
        }

    model = peft.get_peft_model(_pretrained(plan), adapters)
    return training.compare("decoder_train", plan, examples, batches, model, inputs, hardware)


def sample(hardware: Hardware, with_ctranslate2: bool) -> timing.Benchmark:
    plan, examples = workload.decoder()
    assert plan.start is not None
    entry = examples.entries[np.argmax(examples.entries["context_length"] >= _PROMPT)]
    context = examples.tokens[entry["start"] :][: entry["context_length"]][-_PROMPT:]
    ids = context["id"].tolist()
    params = plan.start.read_params()
    part = plan.part.with_architecture(lora_rank=0)
    ours = TextGenerator(Network.place(part, params, hardware))
    baseline = functools.partial(_transformers, plan, ids)
    runs: dict[str, Callable[[], object]] = {
        timing.OURS: lambda: ours.generate([Example(context)], _DECODING),
        **pytorch.eager_and_compiled("transformers", baseline),
    }
    if with_ctranslate2:
        name = plan.start.name
        tokens = transformers.AutoTokenizer.from_pretrained(name).convert_ids_to_tokens(ids)
        runs |= ctranslate.baselines(name, functools.partial(_ctranslate2, tokens))
    weights = sum(math.prod(array.shape) for array in jax.tree.leaves(params))
    flops = 2 * weights * (_PROMPT + _REPLIES * _TOKENS)
    read = _TOKENS * weights * np.dtype(hardware.dtype).itemsize
    return timing.Benchmark("decoder_sample", "prompts", 1, flops, runs, read)


def _pretrained(plan: Plan) -> Any:
    assert plan.start is not None
    model = transformers.AutoModelForCausalLM.from_pretrained(
        plan.start.name, dtype=pytorch.PRECISION
    )
    return model.to(pytorch.DEVICE)


def _transformers(plan: Plan, ids: list[int], compiled: bool) -> Callable[[], object]:
    options = {
        "do_sample": True,
        "num_return_sequences": _REPLIES,
        "temperature": _DECODING.temperature,
        "top_p": _DECODING.top_p,
        "top_k": 0,
        "no_repeat_ngram_size": _DECODING.no_repeat_ngram,
        "min_new_tokens": _TOKENS,
        "max_new_tokens": _TOKENS,
        # With a static cache, Transformers compiles the step itself, into a CUDA graph.
        "cache_implementation": "static" if compiled else None,
    }
    generate = pytorch.generator(_pretrained(plan).eval(), options, len(ids) + _TOKENS)
    return lambda: generate([ids])


def _ctranslate2(tokens: list[str], load: ctranslate.Load) -> Callable[[], object]:
    generator = load("Generator")

    def run() -> None:
        (found,) = generator.generate_batch(
            [tokens],
            num_hypotheses=_REPLIES,
            sampling_topk=0,
            sampling_topp=_DECODING.top_p,
            sampling_temperature=_DECODING.temperature,
            no_repeat_ngram_size=_DECODING.no_repeat_ngram,
            min_length=_TOKENS,
            max_length=_TOKENS,
            include_prompt_in_result=False,  # So that it reads the prompt in one pass.
        )
        assert [len(reply) for reply in found.sequences_ids] == [_TOKENS] * _REPLIES

    return run
