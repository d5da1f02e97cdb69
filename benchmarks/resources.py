"""Measures memory, input throughput, scaling with the corpus size, and start-up time.

python -m benchmarks.resources [--only=NAME]
"""

import dataclasses
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import jax
from absl import flags

from benchmarks import timing, workload
from red_jax import cli
from red_jax.config import recipes
from red_jax.corpora import jsonl, sources
from red_jax.runtime import hardware
from red_jax.system import storage
from red_jax.training import loader, step

_KILOBYTE = 1 if sys.platform == "darwin" else 1024  # The unit of ru_maxrss.
_ONE_STEP = [
    f"--config.{part}train.max_steps=1" for part in ("", "emobert.", "epitome.", "predictor.")
]


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _KILOBYTE / 1e9


def update() -> dict[str, Any]:
    """Assembles `paper`-size updates of 512 examples, and runs one."""
    plan, examples = workload.epimeed("paper")
    machine = hardware.detect()
    task = plan.task(machine)
    schedule = recipes.complete(plan.train, plan.recipe, examples.size)
    source = loader.BatchLoader(task, examples, schedule, machine)
    seconds = timing.clock(lambda: sum(source.update(number).counts for number in range(200)))
    state = machine.replicate(step.initial_state(task, schedule, task.module.initial_params(0)))
    jax.block_until_ready(step.make_step(task, schedule, machine)(state, source.update(0)))
    return {
        "examples_in_an_update": schedule.batch_size,
        "examples_assembled_per_second": round(200 * schedule.batch_size / seconds),
        "peak_gb": peak_gb(),
    }


def growth(folder: pathlib.Path) -> dict[str, Any]:
    """Prepares 10 and 100 copies of the starter corpus, then trains on each at `tiny` size."""
    results: dict[str, Any] = {}
    for copies in (10, 100):
        source = folder / f"{copies}.jsonl"
        with source.open("w", encoding="utf-8") as file:
            for copy in range(copies):
                for dialogue in sources.read("starter_v1"):
                    renamed = dataclasses.replace(dialogue, id=f"{copy}-{dialogue.id}")
                    print(jsonl.dumps(renamed), file=file)
        words = ["train", "--config=configs/emoprepend.py:tiny", *_ONE_STEP]
        if not results:  # Trains the labellers, which do not depend on the corpus.
            _command(folder, *words, f"--workdir={folder / 'starter'}")
        words.append(f"--config.data.source={source}")
        earlier = set(folder.glob("stages/*/done.json"))
        _command(folder, *words, f"--workdir={folder / f'prepare-{copies}'}")
        stages = set(folder.glob("stages/*/done.json")) - earlier
        workdir = f"--workdir={folder / f'train-{copies}'}"
        trained = _command(folder, *words, workdir, "--config.train.max_steps=100")
        results[f"{copies} copies"] = {
            "preparation_seconds": sum(storage.read_json(path)["seconds"] for path in stages),
            "training_peak_gb": trained["peak_gb"],
        }
    return results


def startup(folder: pathlib.Path) -> dict[str, Any]:
    """Times one update and one reply at the paper's width, without and with compiled programs."""
    train = ["train", "--config=configs/epimeed_plus.py:cpu", *workload.PAPER_SHAPE, *_ONE_STEP]
    generate = ["generate", f"--model={folder / 'stages-done'}", "--text=Hello.", "--max_length=20"]
    generate.append("--nolearned_screen")
    _command(folder, *train, f"--workdir={folder / 'stages-done'}")
    (folder / "compiled").rename(folder / "forgotten")
    return {
        f"{start}_{words[0]}_seconds": _command(folder, *words)["seconds"]
        for start in ("first", "second")
        for words in ([*train, f"--workdir={folder / start}"], generate)
    }


def _command(cache: pathlib.Path, name: str, *words: str) -> dict[str, float]:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", f"red_jax.{name}", *words],
        env=os.environ | {"RED_JAX_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
    )
    # On Linux a child inherits its parent's peak memory, so these must run before `update`.
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"red_jax.{name} failed.")
    return {"seconds": time.perf_counter() - started, "peak_gb": usage.ru_maxrss * _KILOBYTE / 1e9}


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    results, only = {}, flags.FLAGS.only
    for measure in (growth, startup):
        if measure.__name__ in only:
            with tempfile.TemporaryDirectory() as folder:
                results[measure.__name__] = measure(pathlib.Path(folder))
    if "update" in only:
        hardware.prepare_process()
        results["update"] = update()
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    work = ["update", "growth", "startup"]
    flags.DEFINE_multi_enum("only", work, work, "What to measure.")
    cli.run(main)
