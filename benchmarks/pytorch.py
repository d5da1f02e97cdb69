"""Shared by the PyTorch baselines: the device, the precision, and a BART of our model's size."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import transformers

from red_jax.models.architecture import Architecture

T = TypeVar("T")

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PRECISION = "bfloat16" if ON_GPU else "float32"
PAD = 1
COMPILED = "_compiled"  # Ends the name of a baseline that runs under torch.compile.


def bart(sizes: Architecture) -> Any:
    torch.manual_seed(0)
    config = transformers.BartConfig(
        vocab_size=sizes.vocabulary,
        d_model=sizes.width,
        encoder_layers=sizes.layers,
        decoder_layers=sizes.decoder_layers,
        encoder_attention_heads=sizes.heads,
        decoder_attention_heads=sizes.heads,
        encoder_ffn_dim=sizes.hidden,
        decoder_ffn_dim=sizes.hidden,
        max_position_embeddings=sizes.positions,
        dropout=sizes.dropout,
        attention_dropout=sizes.attention_dropout,
        activation_dropout=0.0,
        decoder_start_token_id=0,
        forced_eos_token_id=None,
        normalize_before=False,  # CTranslate2's converter reads it.
    )
    return transformers.BartForConditionalGeneration(config).to(DEVICE)


def eager_and_compiled(name: str, build: Callable[[bool], T]) -> dict[str, T]:
    """Returns a baseline, and on a GPU its compiled form too. Either may be the faster."""
    return {name: build(False)} | ({name + COMPILED: build(True)} if ON_GPU else {})


def for_inference(model: Any) -> Any:
    """Casts the weights in place, so that they need no cast at each step."""
    return model.to(DEVICE, getattr(torch, PRECISION)).eval()


def generator(
    model: Any, options: dict[str, Any], length: int
) -> Callable[[Sequence[Sequence[int]]], object]:
    """Returns a function from prompts to what Transformers generates, `length` tokens for each."""
    how = transformers.GenerationConfig(pad_token_id=PAD, eos_token_id=2, **options)

    def generate(prompts: Sequence[Sequence[int]]) -> object:
        ids, mask = padded(prompts), padded([[1] * len(prompt) for prompt in prompts], 0)
        with torch.inference_mode():
            found = model.generate(ids, attention_mask=mask, generation_config=how)
        assert found.shape[1] == length
        return found.tolist()

    return generate


def forward(model: Any, compiled: bool) -> Any:
    return torch.compile(model.forward, dynamic=True) if compiled else model.forward


def precision() -> contextlib.AbstractContextManager[object]:
    return torch.autocast("cuda", torch.bfloat16) if ON_GPU else contextlib.nullcontext()


def padded(rows: Sequence[Sequence[int]], value: int = PAD) -> Any:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[value] * (width - len(row))] for row in rows], device=DEVICE)


def finish() -> None:
    if ON_GPU:
        torch.cuda.synchronize()
