"""Measures what a model's replies are like, on people's short descriptions of a moment.

python -m benchmarks.replies --model=runs/epimeed_plus/model > replies.txt

The prompts are EmpatheticDialogues' situations. It prints each reply, since only reading finds a
wrong detail.
"""

import csv
import functools
import statistics
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from absl import flags

import red_jax
from benchmarks import resources, timing
from red_jax import cli, errors, labels, records
from red_jax.corpora import downloads
from red_jax.evaluation.metrics import specificity
from red_jax.evaluation.metrics.bootstrap import Bootstrap
from red_jax.inference import embedding, labellers, reranking
from red_jax.inference.model import Model
from red_jax.runtime import hardware

_WORK = ["specificity", "controls", "latency", "int8"]
_ONLY = flags.DEFINE_multi_enum("only", _WORK[:-1], _WORK, "What to measure.")
_MODEL = flags.DEFINE_string("model", "included", "A saved EPIMEED+.")
_SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "Tune on validation only.")
_CONTROLLED = flags.DEFINE_integer("controlled", 8, "Prompts for each intent and each level.", 1)
_GOOD_NEWS = 32


def situations(split: str, emotions: Collection[str], count: int) -> list[str]:
    """Returns a fixed sample of the situations that were written for these emotions."""
    found = []
    for path in downloads.fetch(downloads.CORPORA["empathetic_dialogues"]):
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file) if path.stem in emotions else ():
                if row["Type"] == "situation" and records.hashed_split(row["Dialog_ID"]) == split:
                    text = row["Text"].replace("_comma_", ",").strip()
                    found.append(
                        records.Dialogue(row["Dialog_ID"], (records.Turn("speaker", text),))
                    )
    return [dialogue.turns[0].text for dialogue in records.frozen_sample(found, count)]


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    hardware.prepare_process()
    model = red_jax.load(_MODEL.value)
    prompts = situations(_SPLIT.value, labels.UNPLEASANT, specificity.POOL)
    few = prompts[: _CONTROLLED.value]
    if "latency" in _ONLY.value:
        _latency(model, prompts)
    if "controls" in _ONLY.value:
        _controls(model, few)
    if "int8" in _ONLY.value:
        _int8(model, few)
    if "specificity" in _ONLY.value:
        _specificity(model, prompts)


def _specificity(model: Model, prompts: Sequence[str]) -> None:
    replies = _answer(model, prompts)
    _answer(model, situations(_SPLIT.value, labels.PLEASANT, _GOOD_NEWS))

    encoder = embedding.load(hardware.detect(), specificity.ENCODER)
    specific = specificity.score(
        prompts,
        replies,
        lambda texts: encoder.sentences([f"query: {text}" for text in texts]),
        Bootstrap(prompts),
    )
    assert not isinstance(specific, errors.Missing)
    print(f"Specificity: {specific.value:.2f}, interval {specific.interval}")
    print("Distinct:", len(set(replies)))
    print("Copied:", sum(reranking.copies(r, [p]) for p, r in zip(prompts, replies, strict=True)))
    print("Words:", statistics.mean(len(reply.split()) for reply in replies))


def _answer(model: Model, prompts: Sequence[str], **controls: Any) -> list[str]:
    replies = model.replies(prompts, **controls)
    for number, (prompt, reply) in enumerate(zip(prompts, replies, strict=True), start=1):
        print(f"{number}. {prompt}\n    {'[crisis]' if reply.crisis else reply.text}", flush=True)
    return [reply.text for reply in replies]


def _controls(model: Model, prompts: Sequence[str]) -> None:
    """Asks the model's own labellers whether the replies have the requested intent and level."""
    classify = labellers.EmoBert(model.network("emobert"))
    judge = labellers.Epitome(model.network("epitome"))
    for intent in labels.INTENTS[:-1]:
        found = classify(_answer(model, prompts, intent=intent))
        print(f"Intent {intent}: {found.count(intent)} of {len(found)}", flush=True)
    for level in range(labels.MAX_COMMUNICATION + 1):
        texts = _answer(model, prompts, empathy_level=level)
        totals = [sum(one.level for one in empathy) for empathy in judge(prompts, texts)]
        print(f"Level {level}: EPITOME's total is {np.mean(totals):.2f}", flush=True)


def _int8(model: Model, prompts: Sequence[str]) -> None:
    """Compares greedy replies with those in float32, up to the first token that differs."""
    exact, changed, compared = red_jax.load(_MODEL.value, precision="float32"), 0, 0
    for prompt in prompts:
        own = model.reply(prompt, raw=True)
        other = exact.reply(prompt, raw=True, intent=own.intent, empathy_level=own.empathy_level)
        (a, _), (b, _) = model.network("generator").part.tokenizer.encode([own.text, other.text])
        compared += 1 + int(np.cumprod(a[: len(b)] == b[: len(a)]).sum())
        changed += own.text != other.text
    print(f"int8 changed {changed} of {compared} greedy tokens", flush=True)


def _latency(model: Model, prompts: Sequence[str]) -> None:
    """Times single replies to posts of 100 tokens, after one that compiles."""
    tokenizer = model.network("generator").part.tokenizer
    joined = tokenizer.encode([" ".join(prompts[n : n + 12]) for n in range(0, 72, 12)])
    posts = [tokenizer.decode(ids[:100].tolist()) for ids, _ in joined]
    seconds = [timing.clock(functools.partial(model.reply, post)) for post in posts][1:]
    print("Seconds for a warm reply:", ", ".join(f"{one:.1f}" for one in sorted(seconds)))
    print("Peak GB:", round(resources.peak_gb(), 2), flush=True)


if __name__ == "__main__":
    cli.run(main)
