"""Turns the text files here into what training reads. All are model-written and model-labelled.

python -m experiments.listener.data written > runs/included/written.jsonl

A blank line ends an item. Its `S:` and `L:` lines are the speaker's and the listener's turns.
`+ INTENT | TEXT` is a sendable reply, with its rationales marked as in `labellers/pairs.py`.
"""

import dataclasses
import pathlib
import re
import sys
from collections.abc import Iterator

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


def written() -> Iterator[dict]:
    for context, replies in items("written"):
        for number, (_, intent, text) in enumerate(replies):
            yield jsonl.to_json(answered(context, intent, text)) | {"id": f"{context.id}-{number}"}


if __name__ == "__main__":
    for record in {"written": written}[sys.argv[1]]():
        print(jsonl.one_line(record))
