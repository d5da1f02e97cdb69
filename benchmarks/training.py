"""Training: our packed updates against Transformers on batches that are grouped by length."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks import pytorch, timing, workload
from red_jax.features.examples import Examples
from red_jax.pipeline.plans import Plan
from red_jax.runtime.hardware import Hardware
from red_jax.training import throughput

_BATCH, _UPDATES = (512, 10) if pytorch.ON_GPU else (64, 5)
_POOL = 50  # Batches that are sorted together, as Transformers' LengthGroupedSampler does.

# Takes a batch's contexts and responses, and returns the baseline's keyword arguments.
Inputs = Callable[[list[list[int]], list[list[int]]], dict[str, Any]]


def benchmark(hardware: Hardware) -> timing.Benchmark:
    def inputs(contexts: list[list[int]], responses: list[list[int]]) -> dict[str, Any]:
        ids, labels = pytorch.padded(contexts), pytorch.padded(responses, -100)
        return {"input_ids": ids, "attention_mask": ids != pytorch.PAD, "labels": labels}

    plan, examples = workload.epimeed()
    batches = grouped_by_length(examples, _BATCH, _UPDATES)
    model = pytorch.bart(plan.part.sizes)
    return compare("train", plan, examples, batches, model, inputs, hardware)


def grouped_by_length(examples: Examples, size: int, count: int) -> np.ndarray:
    """Returns evenly spaced batches of a sorted pool, so that they represent it."""
    pool = np.random.default_rng(0).permutation(examples.size)[: _POOL * size]
    entries, stride = examples.entries[pool], _POOL // count
    order = np.argsort(entries["context_length"] + entries["response_length"], stable=True)
    return pool[order].reshape(_POOL, size)[stride // 2 :: stride]


def compare(
    name: str,
    plan: Plan,
    examples: Examples,
    batches: np.ndarray,
    model: Any,
    inputs: Inputs,
    hardware: Hardware,
) -> timing.Benchmark:
    """The baseline trains `model` on the batches. red_jax gets the same examples, shuffled."""
    same = examples._replace(entries=examples.entries[batches.ravel()])
    tokens = (int(same.entries[side].sum()) for side in ("context_length", "response_length"))
    sides = (zip(*(workload.ids(examples, n) for n in batch), strict=True) for batch in batches)
    baseline = functools.partial(_baseline, model, [inputs(*map(list, both)) for both in sides])
    runs = {
        timing.OURS: workload.trainer(plan, examples, same, batches.shape[1], hardware),
        **pytorch.eager_and_compiled("transformers", baseline),
    }
    flops = throughput.flops(plan.task(hardware), *tokens)
    return timing.Benchmark(name, "examples", same.size, flops, runs)


def _baseline(model: Any, batches: list[dict[str, Any]], compiled: bool) -> Callable[[], None]:
    model = copy.deepcopy(model) if compiled else model
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.Adam(trained, 1e-4, (0.9, 0.98), 1e-6, fused=True)
    forward = pytorch.forward(model.train(), compiled)

    def run() -> None:
        for batch in batches:
            with pytorch.precision():
                loss = forward(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        pytorch.finish()

    return run
