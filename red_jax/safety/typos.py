"""Corrects typos in any word of a given vocabulary."""

import re
import string
from collections.abc import Iterable

_WORD = re.compile(r"\b[a-z]{3,20}\b")
_MIN_LENGTH = 4  # A shorter typo is one missing letter away from too many words.


class Speller:
    """Corrects swapped, doubled and missing letters. A substituted letter is too ambiguous."""

    def __init__(self, by_frequency: Iterable[str]) -> None:
        self._ranks = {word: rank for rank, word in enumerate(dict.fromkeys(by_frequency))}

    def correct(self, plain: str) -> str:
        """Returns lower-case text with each unknown word replaced by its likeliest correction."""
        return _WORD.sub(lambda word: self._correction(word[0]), plain)

    def _correction(self, typo: str) -> str:
        if typo in self._ranks:
            return typo
        for edits in (_with_a_pair_swapped, _with_a_double_undone, _with_a_letter_added):
            known = [word for word in edits(typo) if word in self._ranks and _WORD.fullmatch(word)]
            if known:
                return min(known, key=self._ranks.__getitem__)
        return typo


def _with_a_pair_swapped(typo: str) -> list[str]:
    return [typo[:n] + typo[n : n + 2][::-1] + typo[n + 2 :] for n in range(1, len(typo) - 1)]


def _with_a_double_undone(typo: str) -> list[str]:
    return [typo[:n] + typo[n + 1 :] for n in range(1, len(typo) - 1) if typo[n] == typo[n + 1]]


def _with_a_letter_added(typo: str) -> list[str]:
    places = range(1, len(typo) + 1) if len(typo) >= _MIN_LENGTH else ()
    return [typo[:n] + letter + typo[n:] for n in places for letter in string.ascii_lowercase]
