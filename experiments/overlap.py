"""Measures how much of each test split is in the labellers' training data.

python -m experiments.overlap
"""

import re
from collections.abc import Iterable, Sequence

from red_jax import cli
from red_jax.config import settings
from red_jax.corpora import sources
from red_jax.evaluation.reports import tables

_TESTED = "esconv", "empathetic_dialogues", "empathetic_intents", "epitome"
_FEWEST_WORDS = 6  # Unrelated people write the same "I am sorry to hear".


def sentences(text: str) -> set[tuple[str, ...]]:
    """Returns the words of each sentence that is long enough, ignoring case and punctuation."""
    each = (tuple(re.findall(r"\w+", one)) for one in re.split(r"[.!?]+", text.lower()))
    return {words for words in each if len(words) >= _FEWEST_WORDS}


def count_shared(tested: Iterable[str], trained: Iterable[str]) -> int:
    """Counts the tested texts that share a sentence with a trained one."""
    seen = {one for text in trained for one in sentences(text)}
    return sum(not seen.isdisjoint(sentences(text)) for text in tested)


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    read = {name: list(sources.read(name)) for name in _TESTED}
    trained = [
        [turn.text for one in read[name] if one.split == "train" for turn in one.turns]
        for name in settings.PUBLIC_SETS.values()
    ]
    rows = []
    for name, dialogues in read.items():
        for role in ("speaker", "listener"):
            turns = (turn for one in dialogues if one.split == "test" for turn in one.turns)
            if texts := [turn.text for turn in turns if turn.role == role]:
                rows.append([name, role, len(texts), *(count_shared(texts, t) for t in trained)])
    caption = "Test turns that share a sentence with a labeller's training split"
    header = ["source", "role", "turns", *settings.PUBLIC_SETS]
    print(tables.to_markdown(tables.Table(caption, header, rows)))


if __name__ == "__main__":
    cli.run(main)
