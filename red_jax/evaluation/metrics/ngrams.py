"""Counts n-grams in sparse matrices, for a few replies at a time, so that memory stays flat."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

ORDERS = 4
_CHUNK = 256
_MIX = np.uint64(0x9E3779B97F4A7C15)  # An n-gram's key is a polynomial in this, modulo 2 ** 64.


class Counts(NamedTuple):
    """How often `N` replies and their `R` references have each of `G` n-grams of one order."""

    reply_NG: sparse.csr_array
    reference_RG: sparse.csr_array
    owner_R: np.ndarray  # Each reference's reply.
    key_G: np.ndarray  # An n-gram has the same key in every chunk.

    def most_in_a_reference(self) -> sparse.csr_array:
        """Returns `[N, G]`."""
        found, (replies, grams) = self.reference_RG.tocoo(), self.reply_NG.shape
        places, own = np.unique_inverse(self.owner_R[found.row] * grams + found.col)
        np.maximum.at(most := np.zeros(len(places)), own, found.data)
        return sparse.csr_array((most, np.divmod(places, grams)), (replies, grams))


def count(
    references: Sequence[Sequence[str]], replies: Sequence[str], split: Callable[[str], list[str]]
) -> Iterator[list[Counts]]:
    """Yields for each chunk of the replies its counts of each order."""
    numbers = collections.defaultdict[str, int](itertools.count().__next__)
    for start in range(0, len(replies), _CHUNK):
        written, wanted = replies[start : start + _CHUNK], references[start : start + _CHUNK]
        texts = [split(text) for text in itertools.chain(written, *wanted)]
        word_W = np.fromiter(map(numbers.__getitem__, itertools.chain(*texts)), np.uint64)
        text_W = np.arange(len(texts)).repeat([*map(len, texts)])
        owner_R = np.arange(len(written)).repeat([*map(len, wanted)])
        key_W, orders = np.zeros(len(word_W) + 1, np.uint64), []
        for extra in range(ORDERS):
            key_W = key_W[:-1] * _MIX + word_W[extra:]
            whole_W = text_W[: len(key_W)] == text_W[extra:]
            key_G, gram_W = np.unique_inverse(key_W[whole_W])
            places, shape = (text_W[extra:][whole_W], gram_W), (len(texts), len(key_G))
            both = sparse.csr_array((np.ones(len(gram_W)), places), shape)
            orders.append(Counts(both[: len(written)], both[len(written) :], owner_R, key_G))
        yield orders
