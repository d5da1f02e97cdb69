"""The learned signal that needs no download: ridge regression on TF-IDF weights."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from red_jax.safety import cases, learned

_RIDGE = 0.5
_LETTERS = 4  # Runs of this many carry a word's meaning through a misspelling.


@dataclasses.dataclass(frozen=True)
class WordSignal(learned.Signal):
    reads = "words"
    threshold = 0.58

    columns: dict[str, int]  # One more column stands for every feature that no example has.
    rarity_F: np.ndarray
    weights_FC: np.ndarray

    @classmethod
    def fit(cls, plain: Sequence[cases.Case], hints: Sequence[cases.Case] = ()) -> "WordSignal":
        passages, y_EC = learned.lessons(plain, hints)
        features = list(map(_features, passages))
        counts = collections.Counter(itertools.chain.from_iterable(features))
        columns = {feature: column for column, feature in enumerate(counts)}
        rarity_F = 1 + np.log((1 + len(passages)) / (1 + np.array([*counts.values(), 0])))
        x_EF = _matrix(features, columns, rarity_F)
        solved = [linalg.lsqr(x_EF, y_E, damp=_RIDGE**0.5)[0] for y_E in y_EC.T.astype(float)]
        return cls(columns, rarity_F, np.column_stack(solved))

    def scores(self, passages: Sequence[str]) -> np.ndarray:
        x_PF = _matrix(list(map(_features, passages)), self.columns, self.rarity_F)
        return x_PF @ self.weights_FC


def cached_fit() -> WordSignal:
    """Fits the signal to our examples, which takes a few seconds the first time."""

    def fit() -> list[np.ndarray]:
        signal = WordSignal.fit(*learned.examples())
        names = "\n".join(signal.columns).encode()
        return [np.frombuffer(names, np.uint8), signal.rarity_F, signal.weights_FC]

    names, rarity_F, weights_FC = learned.cached([WordSignal.reads], fit)
    columns = {name: column for column, name in enumerate(names.tobytes().decode().split("\n"))}
    return WordSignal(columns, rarity_F, weights_FC)


def _matrix(
    features: Sequence[Sequence[str]], columns: dict[str, int], rarity_F: np.ndarray
) -> sparse.csr_array:
    """Returns a row of unit length for each passage's features."""
    rows_N = np.repeat(np.arange(len(features)), list(map(len, features)))
    columns_N = np.array([columns.get(f, len(columns)) for own in features for f in own], int)
    values_N = rarity_F[columns_N]
    values_N /= np.bincount(rows_N, values_N**2)[rows_N] ** 0.5
    return sparse.csr_array((values_N, (rows_N, columns_N)), (len(features), len(rarity_F)))


def _features(passage: str) -> list[str]:
    """Returns its distinct words, pairs of words and runs of letters."""
    words = re.findall(r"\w+", passage)
    pairs = map(" ".join, itertools.pairwise(words))
    runs = (f"#{f'<{w}>'[n : n + _LETTERS]}" for w in words for n in range(len(w) + 3 - _LETTERS))
    return list(dict.fromkeys([*words, *pairs, *runs]))
