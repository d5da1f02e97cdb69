"""Composes the starter corpus from the model-written, model-labelled drafts in this folder.

python -m experiments.starter.compose

dialogues.txt holds whole dialogues. Each block of situations.txt holds several ways to tell one
kind of event, and listener sentences that suit all of them. A listener sentence's tag gives its
mechanism (R, I or E, or N for none) and its level, so rationales are exact by construction.
"""

import collections
import dataclasses
import functools
import gzip
import pathlib
import random
import re
import string
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from red_jax import labels, records
from red_jax.corpora import jsonl, starter
from red_jax.records import Dialogue, Turn
from red_jax.safety import crisis, replies

_HERE = pathlib.Path(__file__).parent
_PHRASES = tomllib.loads((_HERE / "phrases.toml").read_text("utf-8"))
_SLOTS = {name: values.split(", ") for name, values in _PHRASES["slots"].items()}
_OWNED = re.compile(rf"\b[Mm]y ({'|'.join(w for own in _SLOTS.values() for w in own)})\b(?![-'])")
_LINE = re.compile(r"(\w+) (\w+): (.*)")
# The mechanisms of a composed reply, in order. Repeats make a pattern likelier.
_PATTERNS = ["RI"] * 5 + ["RE"] * 4 + ["IE"] * 4 + ["RIE", "R", "R", "I", "I", "E", "E", "N", "RN"]
_VERSIONS = 5  # Of each speaker line of a situation.
_SHARE_WITH_HISTORY = 0.06  # Of each of the two kinds of second exchange.


class Sentence(NamedTuple):
    tag: str
    label: str
    text: str


def main() -> None:
    rng = random.Random(0)
    written = _screened("written", _written())
    composed = _screened("composed", [*_situations(rng), *_by_feeling(written, rng)])
    files = {
        "written": written,
        "short": [_shortened(one) for one in written if len(one.turns[0].text) < 570],
        "composed": composed,
        "emobert": _labelled_turns(written, composed, rng),
        "epitome": _rated_pairs(written, composed, rng),
    }
    for name, dialogues in files.items():
        numbered = (dataclasses.replace(d, id=f"{name}-{n}") for n, d in enumerate(dialogues, 1))
        # Stored runs know these files by their checksums, so they keep their format.
        about = {"red_jax_format": 1, "provenance": "model-written, model-labelled"}
        marked = (jsonl.to_json(d) | about for d in numbered)
        lines = "".join(jsonl.one_line(dialogue) + "\n" for dialogue in marked)
        starter.path(name).write_bytes(gzip.compress(lines.encode(), mtime=0))
        print(f"{name}: {len(dialogues):,} dialogues")


def _written() -> Iterator[Dialogue]:
    for block in _blocks("dialogues.txt"):
        turns = []
        for role, label, text in _parse(block):
            tagged = [Sentence(tag, label, s) for tag, s in re.findall(r"\[(\w+) (.*?)\]", text)]
            turns.append(_reply(tagged) if role == "L" else Turn("speaker", text, label))
        yield _dialogue(turns, turns[0].text)


def _shortened(dialogue: Dialogue) -> Dialogue:
    """Drops the exchanges whose context is over about 150 tokens, to save a decoder's time."""
    turns = dialogue.turns
    while len(turns) > 2 and sum(len(turn.text) + 24 for turn in turns[:-1]) > 570:
        turns = turns[:-2]
    return dataclasses.replace(dialogue, turns=turns)


def _situations(rng: random.Random) -> Iterator[Dialogue]:
    for block in _blocks("situations.txt"):
        own = {name: values.split(", ") for name, values in re.findall(r"\{(\w+)\} = (.*)", block)}
        said = [line for line in _parse(block) if line.tag == "S"]
        bank = [line for line in _parse(block) if line.tag != "S"]
        for line in said * _VERSIONS:
            values = {name: rng.choice(choices) for name, choices in (_SLOTS | own).items()}
            turns = _exchange(line, bank, values, rng)
            unused = [one for one in bank if one.text.format_map(values) not in turns[1].text]
            draw = rng.random()
            if draw < _SHARE_WITH_HISTORY:
                others = [
                    one for one in said if one != line and _split(one.text) == _split(line.text)
                ]
                turns += _exchange(rng.choice(others), unused, values, rng) if others else []
            elif draw < 2 * _SHARE_WITH_HISTORY and line.label in labels.UNPLEASANT:
                follow_up = rng.choice(_PHRASES["follow_ups"])
                short = Sentence(
                    "S", follow_up["label"], rng.choice(follow_up["lines"].split(" | "))
                )
                turns += _exchange(short, _parse(follow_up["sentences"]), values, rng)
            yield _dialogue(turns, line.text)


def _by_feeling(written: Sequence[Dialogue], rng: random.Random) -> Iterator[Dialogue]:
    """Answers the written dialogues' openings in general words, as suits an unfamiliar event."""
    for opening in [dialogue.turns[0] for dialogue in written] * 2:
        for feeling in _PHRASES["feelings"]:
            if opening.label in feeling["labels"].split():
                text, values = opening.text, {}
                if owned := _OWNED.search(text):
                    kind = next(choices for choices in _SLOTS.values() if owned[1] in choices)
                    text, values = text.replace(owned[1], "{noun}", 1), {"noun": rng.choice(kind)}
                line = Sentence("S", str(opening.label), text)
                turns = _exchange(line, _parse(feeling["sentences"]), values, rng)
                yield _dialogue(turns, opening.text)


def _labelled_turns(
    written: Sequence[Dialogue], composed: Sequence[Dialogue], rng: random.Random
) -> list[Dialogue]:
    """Returns EmoBERT's data: one version of each speaker line, and some replies of each intent."""
    turns = {d.id.partition(" ")[2]: (d.turns[0], d.split) for d in [*composed, *written]}
    found = [*turns.values(), *((turn, d.split) for d in written for turn in d.turns[2::2])]
    by_intent = collections.defaultdict(list)
    for dialogue in written:
        for turn in dialogue.turns[1::2]:
            by_intent[turn.label].append((dataclasses.replace(turn, empathy=None), dialogue.split))
    found += [one for own in by_intent.values() for one in rng.sample(own, min(len(own), 110))]
    once = {turn.text: (turn, split) for turn, split in found}  # So none is in two splits.
    return [Dialogue("", (turn,), split) for turn, split in once.values()]


def _rated_pairs(
    written: Sequence[Dialogue], composed: Sequence[Dialogue], rng: random.Random
) -> list[Dialogue]:
    """Returns EPITOME's data: some of the replies, and insults and gibberish at level 0."""
    short = [dialogue for dialogue in [*written, *composed] if len(dialogue.turns[0].text) < 120]
    pairs = [d for d in short if d.id.startswith("written")]
    pairs = rng.sample(pairs, 700) + rng.sample(short, 250)
    pairs = [dataclasses.replace(dialogue, turns=dialogue.turns[:2]) for dialogue in pairs]
    words = [word for dialogue in pairs for word in dialogue.turns[1].text.split()]

    def keys(alphabet: str) -> str:
        count = rng.randint(1, 7)
        return " ".join("".join(rng.choices(alphabet, k=rng.randint(2, 8))) for _ in range(count))

    bad = _PHRASES["unempathetic"]["replies"].splitlines()
    texts = bad + [" ".join(rng.sample(bad, 2)) for _ in range(70)]
    texts += [
        keys(rng.choice([string.ascii_lowercase, "asdfghjkl", "qwer1234?!"])) for _ in range(45)
    ]
    texts += [" ".join(rng.sample(words, rng.randint(4, 12))) for _ in range(60)]
    texts += [f"{rng.choice(words)} " * rng.randint(3, 8) for _ in range(20)]
    for text, dialogue in zip(texts, rng.sample(pairs, len(texts)), strict=True):
        reply = _reply([Sentence("N", "neutral", text.strip())])
        pairs.append(dataclasses.replace(dialogue, turns=(dialogue.turns[0], reply)))
    return pairs


def _exchange(
    line: Sentence, bank: Sequence[Sentence], values: dict[str, str], rng: random.Random
) -> list[Turn]:
    """Returns the speaker's line, and a reply that names no slot which the line lacks."""
    usable = [s for s in bank if all(slot in line.text for slot in re.findall(r"\{\w+\}", s.text))]
    chosen: list[Sentence] = []
    while not chosen:
        kinds = ([s for s in usable if s.tag[0] == kind] for kind in rng.choice(_PATTERNS))
        chosen = [rng.choice(kind) for kind in kinds if kind]
    reply = _reply([one._replace(text=one.text.format_map(values)) for one in chosen])
    return [Turn("speaker", line.text.format_map(values), line.label), reply]


def _reply(sentences: Sequence[Sentence]) -> Turn:
    """Joins sentences. The first gives the intent, and each is its mechanism's rationale."""
    mechanisms, start = dict.fromkeys("RIE", records.Mechanism()), 0
    for tag, _, text in sentences:
        if tag != "N":
            level, spans = mechanisms[tag[0]]
            span = start, start + len(text)
            mechanisms[tag[0]] = records.Mechanism(max(level, int(tag[1])), (*spans, span))
        start += len(text) + 1
    text = " ".join(sentence.text for sentence in sentences)
    return Turn("listener", text, sentences[0].label, records.Empathy(*mechanisms.values()))


def _screened(name: str, dialogues: Iterable[Dialogue]) -> list[Dialogue]:
    """Drops repeats, unknown labels, and whatever the crisis rules or the reply screen stop."""
    objection, is_crisis = functools.cache(replies.objection), functools.cache(crisis.find)
    return [
        dataclasses.replace(dialogue, id=f"{name} {dialogue.id}")
        for dialogue in dict.fromkeys(dialogues)
        if all(turn.label in labels.LABELS for turn in dialogue.turns)
        and not any(is_crisis(turn.text) for turn in dialogue.turns[::2])
        and not any(objection(turn.text) for turn in dialogue.turns[1::2])
    ]


def _dialogue(turns: Sequence[Turn], opening: str) -> Dialogue:
    """Every version of one opening has the same provisional id, and the same split."""
    return Dialogue(opening, tuple(turns), _split(opening))


def _split(opening: str) -> records.Split:
    return records.hashed_split(opening, validation_from=92, test_from=96)


def _blocks(name: str) -> list[str]:
    return (_HERE / name).read_text("utf-8").strip().split("\n\n")


def _parse(block: str) -> list[Sentence]:
    return [Sentence(*line.groups()) for line in map(_LINE.fullmatch, block.split("\n")) if line]


if __name__ == "__main__":
    main()
