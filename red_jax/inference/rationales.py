"""From EPITOME's probabilities to a mechanism's levels and rationales, for many responses at once.

The axes are `R` responses, their `W` windows, those windows' `N` tokens, and `U` words.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from red_jax.checkpoints.parts import Decision
from red_jax.corpora import words
from red_jax.features.featuriser import Window
from red_jax.records import Mechanism, Span

# A rationale never cuts one of these. Only ASCII, or a script without spaces would be one word.
_WORD = re.compile(r"((?a:\w+(?:['\u2019]\w+)*)|\S)")


class Responses:
    """Texts as the lines of one string, and where their windows' tokens are in it."""

    def __init__(self, texts: Sequence[str], windows: Sequence[Window]) -> None:
        self.texts, self._lines = texts, "\n".join(texts)
        self._starts_R = np.cumsum([0, *(len(text) + 1 for text in texts[:-1])])
        self.owner_W = np.array([window.owner for window in windows])
        self.first_window_R = np.searchsorted(self.owner_W, range(len(texts)))
        self.window_N = np.arange(len(windows)).repeat([len(one.offsets_N2) for one in windows])
        self._line_N = self._starts_R[self.owner_W[self.window_N]]
        self._offsets_N2 = np.concatenate([w.offsets_N2 for w in windows]) + self._line_N[:, None]

    @functools.cached_property
    def sentence_N(self) -> np.ndarray:
        """Numbers each sentence, or the part of one that is in a window."""
        ends = np.cumsum([len(sentence) for sentence in words.written_sentences(self._lines)])
        last_N = np.maximum(self._offsets_N2[:, 1] - 1, self._line_N)
        return np.searchsorted(ends, last_N, side="right") + self.window_N

    def spans(self, marked_N: np.ndarray) -> list[tuple[Span, ...]]:
        """Widens the marked tokens to whole words, and joins those with only spaces between."""
        (starts_U, ends_U), owner_U = self._words
        firsts, lasts = _runs(marked_N, self.window_N)
        starts, ends = self._offsets_N2[firsts, 0], self._offsets_N2[lasts, 1]
        starts, ends = starts[starts < ends], ends[starts < ends]
        bounds = np.searchsorted(ends_U, starts, side="right"), np.searchsorted(starts_U, ends)
        opened_U, closed_U = (np.bincount(at, minlength=len(owner_U) + 1)[:-1] for at in bounds)
        firsts, lasts = _runs(np.cumsum(opened_U - closed_U) > 0, owner_U)
        lines = self._starts_R[owner_U[firsts]]
        starts, ends = starts_U[firsts] - lines, ends_U[lasts] - lines
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        counts_R = np.bincount(owner_U[firsts], minlength=len(self.texts))
        return [tuple(itertools.islice(spans, count)) for count in counts_R.tolist()]

    @functools.cached_property
    def _words(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each word starts and ends, and its response."""
        edges_2U = np.fromiter(map(len, _WORD.split(self._lines)), int).cumsum()[:-1]
        edges_2U = edges_2U.reshape(-1, 2).T
        return edges_2U, np.searchsorted(self._starts_R, edges_2U[0], side="right") - 1


class Evidence(NamedTuple):
    """The probabilities of one mechanism."""

    responses: Responses
    level_WC: np.ndarray
    marked_N: np.ndarray

    def decide(self, how: Decision, least_level: int = 0) -> list[Mechanism]:
        """A response has the highest level of any window, and the rationales of all above 0."""
        window_N, p_N = self.responses.window_N, self.marked_N
        level_W = np.maximum(self._window_levels(how), least_level)
        marked_N = p_N > how.token_threshold
        if how.whole_sentences:
            sentence_N, best_W = self.responses.sentence_N, np.zeros(len(level_W))
            p_N = np.bincount(sentence_N, p_N)[sentence_N] / np.bincount(sentence_N)[sentence_N]
            np.maximum.at(best_W, window_N, p_N)
            # A level above 0 has a rationale, so the likeliest sentence is always marked.
            marked_N = (p_N > how.token_threshold) | (p_N == best_W[window_N])
        spans = self.responses.spans(marked_N & (level_W > 0)[window_N])
        return list(map(Mechanism, self._highest(level_W).tolist(), spans))

    def levels(self, how: Decision) -> np.ndarray:
        return self._highest(self._window_levels(how))

    def probabilities(self, how: Decision) -> np.ndarray:
        """Level 0 is as likely as in its least sure window, and a higher one as in its surest."""
        level_R, owner_W = self.levels(how), self.responses.owner_W
        p_W = self.level_WC[np.arange(len(owner_W)), level_R[owner_W]]
        return np.where(level_R > 0, self._highest(p_W), -self._highest(-p_W))

    def _window_levels(self, how: Decision) -> np.ndarray:
        level_WC = self.level_WC * how.level_weights
        level_WC /= level_WC.sum(axis=1, keepdims=True)
        if how.level_threshold is None:
            return level_WC.argmax(axis=1)
        return (level_WC[:, 1:].argmax(axis=1) + 1) * (1 - level_WC[:, 0] > how.level_threshold)

    def _highest(self, x_W: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(x_W, self.responses.first_window_R)


def _runs(marked: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first and the last place of each run of marked places within a group."""
    places = np.flatnonzero(marked)
    line = places + group[places]  # Groups are in order, so this jumps at a gap and at a new one.
    return places[np.diff(line, prepend=-2) != 1], places[np.diff(line, append=-2) != 1]
