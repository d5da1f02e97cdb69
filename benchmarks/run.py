"""Times red_jax and each baseline library on the same work, and writes runs/bench.json."""

import importlib.metadata
import os
import pathlib
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import torch
from absl import flags

from benchmarks import decoder, labelling, llama_cpp, pytorch, search, timing, training
from red_jax import cli, errors
from red_jax.runtime import hardware
from red_jax.system import storage

_WORK = ["train", "beam", "label", "decoder_train", "decoder_sample", "reply"]
_ONLY = flags.DEFINE_multi_enum("only", _WORK, _WORK, "The work to measure.")
_ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed rounds, after one to warm up.", lower_bound=1)
_OUTPUT = flags.DEFINE_string("output", "runs/bench.json", "The file to write.")
_CTRANSLATE2 = flags.DEFINE_bool(
    "ctranslate2", True, "Whether to measure CTranslate2, which on a GPU needs CUDA 12's cuBLAS."
)
_BEAM = [f"beam_batch_{size}" for size in search.BATCH_SIZES]
_RATIOS = {
    "train": ("transformers", ["train"]),
    "beam_transformers": ("transformers", _BEAM),
    "beam_ctranslate2": ("ctranslate2", _BEAM),
    "label": ("pytorch", ["label"]),
    "decoder_train": ("transformers", ["decoder_train"]),
    "decoder_sample": ("transformers", ["decoder_sample"]),
    "reply_llama_cpp": ("llama.cpp", ["reply"]),
}


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Baselines share the GPU.
    hardware.prepare_process()  # Its allocator settings apply to the baselines too.
    if jax.default_backend() != ("gpu" if pytorch.ON_GPU else "cpu"):
        raise errors.UserError(
            f"JAX would use the {jax.default_backend()} and PyTorch the {pytorch.DEVICE}. Run "
            "launch/install.sh cuda, or set JAX_PLATFORMS=cpu and CUDA_VISIBLE_DEVICES=''."
        )
    torch.set_num_threads(pytorch.THREADS)
    machine = hardware.detect(devices=jax.devices()[:1])
    limits = timing.machine_limits(machine.dtype)
    print(f"{limits.flops / 1e9:,.0f} GFLOP/s, {limits.bytes_read / 1e9:,.1f} GB/s\n", flush=True)

    results = {}
    for benchmark in _benchmarks(machine):
        results[benchmark.name] = implementations = timing.measure(benchmark, _ROUNDS.value, limits)
        for name, side in implementations.items():
            print(
                f"{benchmark.name:15} {name:22} {side['median']:8.2f} {side['unit']:11}"
                f"({side['lowest']:.2f} to {side['highest']:.2f}), "
                f"{side['share_of_limit']:.0%} of the matmul rate, "
                f"{side['share_of_bandwidth']:.0%} of the bandwidth, speed-up {side['ratio']:.2f}",
                flush=True,
            )
    ratios = dict(_ratios(results))
    print("\nRatios:", ", ".join(f"{key} {ratio:.2f}" for key, ratio in ratios.items()))
    report = {"ratios": ratios, "results": results, "machine": _describe(machine, limits)}
    storage.write_json(pathlib.Path(_OUTPUT.value), report)


def _ratios(results: dict[str, dict[str, Any]]) -> Iterator[tuple[str, float]]:
    """Yields each lowest ratio: over the batch sizes, and a baseline's eager and compiled forms."""
    for key, (baseline, names) in _RATIOS.items():
        found = [
            side["ratio"]
            for name in names
            for implementation, side in results.get(name, {}).items()
            if implementation.removesuffix(pytorch.COMPILED) == baseline
        ]
        if found:
            yield key, min(found)


def _benchmarks(machine: hardware.Hardware) -> Iterator[timing.Benchmark]:
    if "train" in _ONLY.value:
        yield training.benchmark(machine)
    if "beam" in _ONLY.value:
        yield from search.benchmarks(machine, _CTRANSLATE2.value)
    if "label" in _ONLY.value:
        yield labelling.benchmark(machine)
    if "decoder_train" in _ONLY.value:
        yield decoder.train(machine)
    if "decoder_sample" in _ONLY.value:
        yield decoder.sample(machine, _CTRANSLATE2.value)
    if "reply" in _ONLY.value and not pytorch.ON_GPU:
        with llama_cpp.benchmark() as reply:
            yield reply


def _describe(machine: hardware.Hardware, limits: timing.Limits) -> dict[str, Any]:
    packages = ("jax", "torch", "transformers", "peft", *["ctranslate2"] * _CTRANSLATE2.value)
    return {
        "platform": platform.platform(),
        "device": jax.devices()[0].device_kind,
        "threads": pytorch.THREADS,
        "dtype": np.dtype(machine.dtype).name,
        "matrix_gflops": limits.flops / 1e9,
        "memory_gigabytes_per_second": limits.bytes_read / 1e9,
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }


if __name__ == "__main__":
    cli.run(main)
