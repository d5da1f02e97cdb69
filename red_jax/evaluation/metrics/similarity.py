"""Similarity of meaning between a reply and its reference (Liu et al. 2016; thesis, table 4.2).

With several references, each measure takes the nearest.
"""

import collections
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from red_jax.corpora import words
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate, Scores

Embed = Callable[[Sequence[str]], np.ndarray]  # Gives each text a vector of unit length.

_BLOCK = 512  # Words whose cosines with the other text's are held at once.


def of_sentences(
    references: Sequence[Sequence[str]], replies: Sequence[str], embed: Embed, bootstrap: Bootstrap
) -> Estimate:
    """An empty reply scores 0, whatever vector the encoder has for no text."""
    wanted_TD, written_ND = embed([text for own in references for text in own]), embed(replies)
    wanted = np.split(wanted_TD, np.cumsum(list(map(len, references)))[:-1])
    cosines_N = np.array([(x_KD @ y_D).max() for x_KD, y_D in zip(wanted, written_ND, strict=True)])
    has_text_N = np.array([bool(reply.strip()) for reply in replies])
    return bootstrap.mean(cosines_N.clip(-1, 1) * has_text_N)


def of_words(
    references: Sequence[Sequence[str]],
    replies: Sequence[str],
    vectors: Mapping[str, np.ndarray],
    bootstrap: Bootstrap,
) -> Scores:
    """Words without a vector are skipped, and a pair with none on one side scores 0."""
    measures = {
        "embedding_average": embedding_average,
        "vector_extrema": vector_extrema,
        "greedy_matching": greedy_matching,
    }

    def compare(*pair: str) -> list[float]:
        x_SD, y_TD = (np.array([vectors[w] for w in words.split(t) if w in vectors]) for t in pair)
        return [
            measure(x_SD, y_TD) if len(x_SD) and len(y_TD) else 0.0 for measure in measures.values()
        ]

    scores_NM = np.array([
        np.max([compare(reference, reply) for reference in wanted], axis=0)
        for wanted, reply in zip(references, replies, strict=True)
    ])  # fmt: skip
    return dict(zip(measures, map(bootstrap.mean, scores_NM.clip(-1, 1).T), strict=True))


def embedding_average(x_SD: np.ndarray, y_TD: np.ndarray) -> float:
    return float(_unit(x_SD.sum(axis=0)) @ _unit(y_TD.sum(axis=0)))


def vector_extrema(x_SD: np.ndarray, y_TD: np.ndarray) -> float:
    """Compares, in each dimension, the value furthest from 0 (Forgues et al. 2014)."""

    def extrema(z_SD: np.ndarray) -> np.ndarray:
        high_D, low_D = z_SD.max(axis=0), z_SD.min(axis=0)
        return _unit(np.where(high_D >= -low_D, high_D, low_D))

    return float(extrema(x_SD) @ extrema(y_TD))


def greedy_matching(x_SD: np.ndarray, y_TD: np.ndarray) -> float:
    """Matches each word to its nearest, and averages both directions (Rus and Lintean 2012)."""
    return (_mean_of_nearest(x_SD, y_TD) + _mean_of_nearest(y_TD, x_SD)) / 2


def _mean_of_nearest(x_SD: np.ndarray, y_TD: np.ndarray) -> float:
    (x_UD, counts_U), (y_VD, _) = _distinct(x_SD), _distinct(y_TD)
    blocks = np.split(x_UD, range(_BLOCK, len(x_UD), _BLOCK))
    nearest_U = np.concatenate([(x_BD @ y_VD.T).max(axis=1) for x_BD in blocks])
    return float(np.average(nearest_U, weights=counts_U))


def _distinct(x_SD: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Returns each different vector at unit length, and how often it occurs."""
    counts = collections.Counter(x_D.tobytes() for x_D in x_SD)
    x_UD = np.frombuffer(b"".join(counts), x_SD.dtype).reshape(len(counts), -1)
    return _unit(x_UD), list(counts.values())


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)
