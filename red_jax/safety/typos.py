"""Mends the slips of hasty typing in any word, given a vocabulary."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"\b[a-z]{3,20}\b")
_SHORTEST_GAP = 4  # With a letter added, any shorter run could be almost any word.


class Speller:
    """Knows letters that are swapped, doubled or left out. A wrong letter has too many readings."""

    def __init__(self, commonest_first: Iterable[str]) -> None:
        words = [word for word in commonest_first if _WORD.fullmatch(word)]
        self._meant = {word: word for word in words}
        for slips in (_swaps, _doublings, _gaps):
            for word in words:
                for slip in slips(word):
                    self._meant.setdefault(slip, word)

    def mend(self, plain: str) -> str:
        """Returns lower-case text with each unknown word replaced by what was likeliest meant."""
        return _WORD.sub(lambda word: self._meant.get(word[0], word[0]), plain)


def _swaps(word: str) -> list[str]:
    return [word[:n] + word[n : n + 2][::-1] + word[n + 2 :] for n in range(1, len(word) - 1)]


def _doublings(word: str) -> list[str]:
    return [word[: n + 1] + word[n:] for n in range(1, len(word))]


def _gaps(word: str) -> list[str]:
    return [word[:n] + word[n + 1 :] for n in range(1, len(word)) if len(word) > _SHORTEST_GAP]
