"""Writes what the included EPITOME learns from: the public pairs, and two kinds of extra ones.

python -m experiments.labellers.pairs > runs/included/epitome.jsonl

The text files here are model-written and model-labelled. `[X2 Why now?]` marks a rationale of
explorations at level 2. E is for emotional reactions, and I for interpretations.
"""

import dataclasses
import pathlib
import random
import re
from collections.abc import Iterator, Sequence

from red_jax.corpora import jsonl, sources
from red_jax.records import Dialogue, Empathy, Mechanism, Turn

_MARK = re.compile(r"\[([EIX])([12]) ([^\]]+)\]")


def with_extra(public: Sequence[Dialogue]) -> list[Dialogue]:
    return [*public, *written(), *mismatched([one for one in public if one.split == "train"])]


def mismatched(training: Sequence[Dialogue]) -> Iterator[Dialogue]:
    """A specific question explores nothing once it is put to another post."""
    rng, nothing = random.Random(0), Empathy(*[Mechanism()] * 3)
    for one in [*training, *written()]:
        empathy = one.turns[1].empathy
        if empathy and empathy.explorations.level == 2 and not empathy.reactions.level:
            reply = dataclasses.replace(one.turns[1], empathy=nothing)
            yield Dialogue(f"mismatched-{one.id}", (rng.choice(training).turns[0], reply))


def written() -> Iterator[Dialogue]:
    for file in sorted(pathlib.Path(__file__).parent.glob("*.txt")):
        for n, (post, reply) in enumerate(re.findall(r"S: (.+)\nR: (.+)", file.read_text("utf-8"))):
            yield Dialogue(f"{file.stem}-{n}", (Turn("speaker", post), rated_reply(reply.strip())))


def rated_reply(marked: str) -> Turn:
    text, found = _MARK.sub(r"\3", marked), dict.fromkeys("EIX", Mechanism())
    for mark in _MARK.finditer(marked):
        start = len(_MARK.sub(r"\3", marked[: mark.start()]))
        spans = *found[mark[1]].spans, (start, start + len(mark[3]))
        found[mark[1]] = Mechanism(int(mark[2]), spans)
    return Turn("listener", text, empathy=Empathy(*found.values()))


if __name__ == "__main__":
    print(*map(jsonl.dumps, with_extra(list(sources.read("epitome")))), sep="\n")
