"""Turns the text files here into what training reads. All are model-written and model-labelled.

python -m experiments.listener.data written > runs/included/written.jsonl
python -m experiments.listener.data samples runs/included/sft > runs/included/samples.txt
python -m experiments.listener.data preferred > runs/included/preferred.jsonl

A blank line ends an item. Its `S:` and `L:` lines are the speaker's and the listener's turns.
`+ INTENT | TEXT` is a sendable reply, with its rationales marked as in `labellers/pairs.py`.
`- FAULTS | TEXT` is a faulty one. `preferred/` has the samples, marked and mended by `guide.md`.
"""

import dataclasses
import itertools
import pathlib
import re
import sys
from collections.abc import Callable, Iterator

import red_jax
from experiments.labellers import pairs
from red_jax import records
from red_jax.corpora import jsonl, turns
from red_jax.records import Dialogue, Turn

_HERE = pathlib.Path(__file__).parent
_LINE = re.compile(r"(?:([SL]):|([+-]) ([\w, ]+) \|) (.+)")


def items(folder: str) -> Iterator[tuple[Dialogue, list[tuple[str, str, str]]]]:
    """Yields each context, with each reply's sign, its intent or faults, and its text."""
    for file in sorted((_HERE / folder).glob("*.txt")):
        for number, item in enumerate(file.read_text("utf-8").strip().split("\n\n"), start=1):
            said, replies = [], []
            for line in item.strip().splitlines():
                if not (parts := _LINE.fullmatch(line.strip())):
                    raise ValueError(f"{file}, item {number}: {line!r} is no turn and no reply.")
                if parts[1]:
                    said.append(Turn("speaker" if parts[1] == "S" else "listener", parts[4]))
                else:
                    replies.append((parts[2], parts[3], parts[4]))
            split = records.hashed_split(records.opening(said), 97, 100)
            yield Dialogue(f"{file.stem}-{number}", turns.merge(said), split), replies


def answered(context: Dialogue, intent: str, text: str) -> Dialogue:
    reply = dataclasses.replace(pairs.rated_reply(text), intent=intent)
    return dataclasses.replace(context, turns=(*context.turns, reply))


def written() -> Iterator[str]:
    for context, replies in items("written"):
        for number, (_, intent, text) in enumerate(replies):
            record = jsonl.to_json(answered(context, intent, text))
            yield jsonl.one_line(record | {"id": f"{context.id}-{number}"})


def samples(model: str) -> Iterator[str]:
    contexts = [context for context, _ in items("contexts")]
    drawn = red_jax.load(model, precision="int8").batch_candidates(
        contexts, 2, raw=True, candidates=2, temperature=0.6
    )
    for context, replies in zip(contexts, drawn, strict=True):
        yield from (f"{turn.role[0].upper()}: {turn.text}" for turn in context.turns)
        yield from (f"+ {reply.intent} | {' '.join(reply.text.split())}" for reply in replies)
        yield ""


def preferred() -> Iterator[str]:
    """A faulty reply is paired with the sendable one on the line above it."""
    for context, replies in items("preferred"):
        for (sign, intent, chosen), (next_sign, _, rejected) in itertools.pairwise(replies):
            if sign + next_sign == "+-":
                reply = {"role": "listener", "text": chosen, "intent": intent}
                record = jsonl.to_json(context)
                pair = {"prompt": record.pop("turns"), "chosen": [reply], "rejected": rejected}
                yield jsonl.one_line(record | pair)


if __name__ == "__main__":
    commands: dict[str, Callable[..., Iterator[str]]]
    commands = {"written": written, "samples": samples, "preferred": preferred}
    print(*commands[sys.argv[1]](*sys.argv[2:]), sep="\n")
