"""From EPITOME's probabilities to a mechanism's level and rationale."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from red_jax.checkpoints.parts import Decision
from red_jax.corpora import words
from red_jax.records import Mechanism, Span

# A place inside a word, such as "I'm". Only ASCII, or a script without spaces would be one word.
_INSIDE_WORD = re.compile(r"(?<=\w)(?=['\u2019]?\w)|(?<=\w['\u2019])(?=\w)", re.ASCII)


class Evidence(NamedTuple):
    """The probabilities of one mechanism in one window of a response."""

    level_C: np.ndarray
    marked_N: np.ndarray
    offsets_N2: np.ndarray


def decide(
    text: str, windows: Sequence[Evidence], how: Decision, least_level: int = 0
) -> Mechanism:
    """A response has the highest level of any window, and the rationales of all above 0."""
    highest, pieces = 0, list[Span]()
    for level_C, marked_N, offsets_N2 in windows:
        if not (level := max(level_of(level_C, how), least_level)):
            continue
        threshold = how.token_threshold
        if how.whole_sentences and len(marked_N):
            ends = np.cumsum([len(sentence) for sentence in words.written_sentences(text)])
            sentence_N = np.searchsorted(ends, offsets_N2[:, 1] - 1, side="right")
            marked_N = (
                np.bincount(sentence_N, marked_N)[sentence_N] / np.bincount(sentence_N)[sentence_N]
            )
            # A level above 0 has a rationale, so the likeliest sentence is always marked.
            threshold = min(threshold, np.nextafter(marked_N.max(), 0))
        highest = max(highest, level)
        edges = np.flatnonzero(np.diff(marked_N > threshold, prepend=False, append=False))
        starts, ends = offsets_N2[edges[::2], 0], offsets_N2[edges[1::2] - 1, 1]
        pieces += zip(starts.tolist(), ends.tolist(), strict=True)  # Of each run of marked tokens.
    return Mechanism(highest, join_spans(text, pieces))


def level_of(plain_C: np.ndarray, how: Decision) -> int:
    """Returns the level of one window."""
    level_C = plain_C * how.level_weights / (plain_C @ how.level_weights)
    if how.level_threshold is None:
        return int(level_C.argmax())
    return int(level_C[1:].argmax()) + 1 if 1 - level_C[0] > how.level_threshold else 0


def probability(decided: Mechanism, windows: Sequence[Evidence]) -> float:
    """Level 0 is as likely as in its least sure window, and a higher one as in its surest."""
    each = [window.level_C[decided.level] for window in windows]
    return float(max(each) if decided.level else min(each))


def join_spans(text: str, pieces: Iterable[Span]) -> tuple[Span, ...]:
    """Widens tokens' spans to whole words, and joins those with only spaces between them."""
    words = (_whole_words(text, *run) for run in _joined(text, pieces))
    return tuple(_joined(text, filter(None, words)))


def _joined(text: str, pieces: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(pieces):
        if joined and not text[joined[-1][1] : start].strip():
            start, before = joined.pop()
            end = max(end, before)
        joined.append((start, end))
    return joined


def _whole_words(text: str, start: int, end: int) -> Span | None:
    if not (piece := text[start:end]).strip():
        return None
    start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
    while _INSIDE_WORD.match(text, start):
        start -= 1
    while _INSIDE_WORD.match(text, end):
        end += 1
    return start, end
