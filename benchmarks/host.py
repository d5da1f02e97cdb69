"""Measures the host's CPU time and memory for each dialogue, at two sizes ten times apart.

python -m benchmarks.host --model=runs/tiny/model

The time is the main thread's, which is what keeps an accelerator waiting. Each figure is the growth
from the smaller size to the larger, so start-up is left out.
"""

import concurrent.futures
import itertools
import json
import multiprocessing
import os
import pathlib
import random
import runpy
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

from absl import flags

import red_jax
from benchmarks import resources, workload
from red_jax import cli, records
from red_jax.corpora import jsonl, sources, words
from red_jax.inference import screening
from red_jax.system import memo, streams, table_files

_WORDS_IN_A_TURN, _CHANCE_OF_ANOTHER_TURN = 75, 0.4  # RED has 2.66 turns of 85 tokens.


def dialogues(count: int) -> Iterator[records.Dialogue]:
    """Yields different dialogues of RED's shape, from the shuffled sentences of real posts."""
    pairs, rng = list(sources.read("epitome")), random.Random(0)
    texts = [[pair.turns[side].text for pair in pairs] for side in (0, 1)]
    pools = [
        [one.strip() for text in own for one in words.written_sentences(text)] for own in texts
    ]
    for number in range(count):
        turns: list[records.Turn] = []
        while len(turns) < 2 or rng.random() < _CHANCE_OF_ANOTHER_TURN:
            text, length = "", rng.expovariate(1 / (_WORDS_IN_A_TURN - 10))
            while len(text.split()) < length:
                text = f"{text} {rng.choice(pools[len(turns) % 2])}".strip()
            turns.append(records.Turn(records.ROLES[len(turns) % 2], text))
        yield records.Dialogue(str(number), tuple(turns))


def write_inputs(folder: pathlib.Path, count: int) -> None:
    made = list(dialogues(count))
    (folder / "dialogues.jsonl").write_text("\n".join(map(jsonl.dumps, made)), "utf-8")
    rows = [{"id": d.id, "role": turn.role, "text": turn.text} for d in made for turn in d.turns]
    table_files.write(folder / "dialogues.csv", rows)
    replies = (
        {"context": [d.turns[0].text], "reference": d.turns[1].text, "reply": other.turns[1].text}
        for d, other in itertools.pairwise([made[-1], *made])
    )
    (folder / "replies.jsonl").write_text("\n".join(map(json.dumps, replies)), "utf-8")


def labelling(folder: pathlib.Path, model: str) -> None:
    loaded = red_jax.load(model)
    for chunk in streams.chunks(jsonl.read(folder / "dialogues.jsonl"), 1024):
        loaded.label(chunk)


def preparation(folder: pathlib.Path, model: str) -> None:
    """Reads, stores and tokenises."""
    workload.generator("configs/epimeed_plus.py:tiny", [], str(folder / "dialogues.jsonl"))


def screens(folder: pathlib.Path, model: str) -> None:
    """Runs the rules of the crisis screen, and of the reply screen."""
    loaded = red_jax.load(model, learned_screen=False)
    for chunk in streams.chunks(jsonl.read(folder / "dialogues.jsonl"), 64):
        asked = [*map(records.up_to_speaker, chunk)]
        with memo.scope():  # As `Model.replies` has.
            for given, found in zip(chunk, loaded.screen(asked), strict=True):
                screening.objection_for(given, found.risk)(given.turns[1].text[:200])


def evaluation(folder: pathlib.Path, model: str) -> None:
    flags = f"--replies={folder}/replies.jsonl", f"--judge={model}", "--size=0", "--encoder="
    _command("evaluate", *flags, f"--output={folder}/report")


def labelling_to_csv(folder: pathlib.Path, model: str) -> None:
    files = f"--input={folder}/dialogues.csv", f"--output={folder}/labelled.csv"
    _command("label", f"--model={model}", *files)


def _command(name: str, *words: str) -> None:
    sys.argv[1:] = words
    try:
        runpy.run_module(f"red_jax.{name}", run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, f"red_jax.{name} failed."


WORK = {
    work.__name__: work for work in (labelling, preparation, screens, evaluation, labelling_to_csv)
}


def _cost(name: str, folder: pathlib.Path, model: str) -> tuple[float, float]:
    WORK[name](folder, model)
    return time.thread_time(), 1e9 * resources.peak_gb()


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    asked, results = flags.FLAGS, {}
    sizes = asked.size, 10 * asked.size
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as alone,
    ):
        os.environ["RED_JAX_CACHE"] = scratch
        folders = [pathlib.Path(scratch, name) for name in ("compiling", "small", "large")]
        for folder, size in zip(folders, [sizes[0], *sizes], strict=True):
            folder.mkdir()
            alone.submit(write_inputs, folder, size).result()
        for name in asked.only:
            _, small, large = (alone.submit(_cost, name, f, asked.model).result() for f in folders)
            seconds, memory = (
                (b - a) / (sizes[1] - sizes[0]) for a, b in zip(small, large, strict=True)
            )
            results[name] = {"milliseconds": round(1e3 * seconds, 2), "bytes": round(memory)}
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    flags.DEFINE_string("model", None, "A saved model of `tiny` size.", required=True)
    flags.DEFINE_integer("size", 2000, "The dialogues of the smaller size.", lower_bound=1)
    flags.DEFINE_multi_enum("only", [*WORK], [*WORK], "What to measure.")
    cli.run(main)
