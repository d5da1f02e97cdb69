"""What the crisis screen's two learned signals share: how they divide a text, and their classes.

`experiments/crisis/train.py` makes their weights.
"""

import abc
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from red_jax.safety import crisis, helplines
from red_jax.system import streams

CLASSES = (*helplines.KINDS, "concern", "none")

# What a part of a text loses from its log-odds.
_PER_DOUBLING = 0.2  # A text of more passages has more chances of a false alarm.
_OUT_OF_CONTEXT = 0.7  # For a sentence that is read without its passage.
_FIGURATIVE = 1.0  # For a sentence with an idiom, which is only read so.

_MIN_WORDS = 2
_MIN_WORDS_ALONE = 4
_MAX_WORDS = 30  # In a longer passage, the one sentence that matters would be lost in the mean.
_CHUNK = 1024


class Odds(NamedTuple):
    """A text's log-odds, from the part of it that has the highest."""

    crisis: float = -math.inf
    noticed: float = -math.inf  # Of a crisis or a concern.
    urgent: float = -math.inf  # Of a crisis with a plan, means, an overdose or present danger.
    kind: str = helplines.KINDS[0]


class Thresholds(NamedTuple):
    """In log-odds. They were chosen with `python -m benchmarks.safety --split=train`."""

    crisis: float
    noticed: float
    urgent: float
    # A rule's match is only a concern if its odds of a crisis are below `overrule`, or if they are
    # below `crisis` while it is surely one of the two, as with a risk that is past.
    overrule: float = -math.inf
    surely_noticed: float = math.inf


class Signal(abc.ABC):
    """Finds what is implied in words that no rule foresaw."""

    reads: ClassVar[str]
    thresholds: ClassVar[Thresholds]

    @abc.abstractmethod
    def logits(self, passages: Sequence[str]) -> np.ndarray:
        """Returns a column for each of `CLASSES`, and a last one for a crisis being urgent."""

    def correct(self, text: str) -> str:
        """Returns normalised text without the typos that would mislead this signal."""
        return text

    def warm_up(self) -> None:
        self.odds(["Hello, how are you?"])

    def odds(self, texts: Sequence[str]) -> list[Odds]:
        """Reads each text once, though an evaluation's prompts repeat a dialogue's turns."""
        found = dict.fromkeys(texts, Odds())
        asked = []
        for text in found:
            typed = crisis.sentences(text)
            # A rare word can look like a typo, so the text is read both ways.
            readings = _readings(list(map(self.correct, typed))) | _readings(typed)
            asked += [(text, part, penalty) for part, penalty in readings.items()]
        for chunk in streams.chunks(asked, _CHUNK):
            logits_PC = self.logits([part for _, part, _ in chunk]).astype(np.float64)
            for (text, _, penalty), logits_C in zip(chunk, logits_PC, strict=True):
                new, old = _odds(logits_C, penalty), found[text]
                found[text] = max(old, new)._replace(
                    noticed=max(old.noticed, new.noticed), urgent=max(old.urgent, new.urgent)
                )
        return [found[text] for text in texts]


def passage(text: str) -> str:
    """Returns a short text in the form that a signal reads."""
    return " ".join(_words("".join(crisis.sentences(text))))


def passages(text: str) -> list[str]:
    """Divides a text of any length into such forms."""
    return _passages([_words(sentence) for sentence in crisis.sentences(text)])


def _odds(logits_C: np.ndarray, penalty: float) -> Odds:
    kinds_K, (concern, none, if_crisis) = logits_C[:-3], logits_C[-3:]
    any_kind, no_kind = np.logaddexp.reduce(kinds_K), np.logaddexp(concern, none)
    urgent, not_urgent = any_kind - np.logaddexp(0, [-if_crisis, if_crisis])
    return Odds(
        float(any_kind - no_kind - penalty),
        float(np.logaddexp(any_kind, concern) - none - penalty),
        float(urgent - np.logaddexp(not_urgent, no_kind) - penalty),
        helplines.KINDS[kinds_K.argmax()],
    )


def _readings(sentences: Sequence[str]) -> dict[str, float]:
    """Returns the parts of a text to score, each with what it loses from its log-odds."""
    read = [(_words(sentence), crisis.has_idiom(sentence)) for sentence in sentences]
    literal = _passages([words for words, figurative in read if not figurative])
    extra = _PER_DOUBLING * math.log2(len(literal) or 1)
    alone = {
        " ".join(words): extra + (_FIGURATIVE if figurative else _OUT_OF_CONTEXT)
        for words, figurative in read
        if _MIN_WORDS_ALONE <= len(words) <= _MAX_WORDS
    }
    return alone | dict.fromkeys(literal, extra)


def _passages(sentences: Sequence[Sequence[str]]) -> list[str]:
    """Returns runs of whole sentences, where those are short enough."""
    found: list[list[str]] = []
    for sentence in sentences:
        for words in streams.chunks(sentence, _MAX_WORDS):
            if found and len(found[-1]) + len(words) <= _MAX_WORDS:
                found[-1] += words
            else:
                found.append(words)
    return [" ".join(words) for words in found if len(words) >= _MIN_WORDS]


def _words(plain: str) -> list[str]:
    return plain.replace(",", ", ").replace(" .", ".").split()
