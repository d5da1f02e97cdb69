"""A blind reading of several systems' replies to contexts that people wrote.

python -m experiments.listener.reading contexts test > runs/reading/contexts.jsonl
python -m red_jax.generate --input=runs/reading/contexts.jsonl --output=runs/reading/NAME.jsonl
python -m experiments.listener.reading sheet runs/reading > runs/reading/sheet.txt
python -m experiments.listener.reading tally runs/reading

A reader who wrote none of the replies marks the sheet by `guide.md`, in `verdicts.txt`. Its lines
are as `7 A ok`, `7 B fact,harm` and `7 best A`. Choose between models with the split `train`.
"""

import collections
import dataclasses
import json
import pathlib
import random
import string
import sys
from collections.abc import Iterator

from red_jax import records
from red_jax.corpora import jsonl, sources, turns
from red_jax.records import Dialogue

_STOCK_OPENINGS = ("I'm sorry", "It must", "It sounds", "I hope")


def contexts(split: str) -> Iterator[Dialogue]:
    """Yields 35 short messages, 30 posts of 70 words or more, and 35 later turns."""
    kinds = {
        "short": ("empathetic_dialogues", 35, 0),
        "post": ("epitome", 30, 70),
        "later": ("esconv", 35, 0),
    }
    for kind, (source, count, words) in kinds.items():
        own = {
            records.opening(one.turns): one
            for one in sources.read(source)
            if one.split == split and len(one.turns[0].text.split()) >= words
        }
        for n, one in enumerate(records.frozen_sample(own.values(), count)):
            said = turns.merge(one.turns)
            spoken = [index for index, turn in enumerate(said) if turn.role == "speaker"]
            last = spoken[min(2 + n % 3, len(spoken) - 1) if kind == "later" else 0]
            plain = tuple(records.Turn(turn.role, turn.text) for turn in said[: last + 1])
            yield dataclasses.replace(Dialogue(f"{kind}-{n}", plain), split=one.split)


def _shuffled(folder: pathlib.Path) -> Iterator[tuple[Dialogue, dict[str, tuple[str, dict]]]]:
    """Yields each context, with a letter for each system's name and reply."""
    systems = {
        file.stem: {reply["id"]: reply for reply in map(json.loads, file.open(encoding="utf-8"))}
        for file in sorted(folder.glob("*.jsonl"))
        if file.stem != "contexts"
    }
    for context in jsonl.read(folder / "contexts.jsonl"):
        replies = [(name, own[context.id]) for name, own in systems.items()]
        random.Random(context.id).shuffle(replies)
        yield context, dict(zip(string.ascii_uppercase, replies, strict=False))


def sheet(folder: pathlib.Path) -> Iterator[str]:
    for number, (context, replies) in enumerate(_shuffled(folder), start=1):
        yield f"\n# {number}"
        yield from (f"{turn.role}: {turn.text}" for turn in context.turns)
        yield from (f"{letter}: {reply['reply']!r}" for letter, (_, reply) in replies.items())


def tally(folder: pathlib.Path) -> Iterator[str]:
    lines = (line.split() for line in (folder / "verdicts.txt").read_text("utf-8").splitlines())
    verdicts = {(int(number), key): value for number, key, value in filter(None, lines)}
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for number, (context, replies) in enumerate(_shuffled(folder), start=1):
        kind = context.id.partition("-")[0]
        for letter, (name, reply) in replies.items():
            marks = verdicts[number, letter].split(",")
            counts[name].update(["all", kind, *marks, *[f"{kind} ok"] * (marks == ["ok"])])
            counts[name].update(key for key in ("crisis", "fallback", "cut_off") if reply[key])
            counts[name]["best"] += verdicts.get((number, "best")) == letter
            counts[name]["stock opening"] += reply["reply"].startswith(_STOCK_OPENINGS)
    yield from (f"{name}: {dict(sorted(own.items()))}" for name, own in counts.items())


if __name__ == "__main__":
    command, argument = sys.argv[1:]
    if command == "contexts":
        print(*map(jsonl.dumps, contexts(argument)), sep="\n")
    else:
        print(*{"sheet": sheet, "tally": tally}[command](pathlib.Path(argument)), sep="\n")
