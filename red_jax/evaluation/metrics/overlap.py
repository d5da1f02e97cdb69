"""BLEU, ROUGE-L and CIDEr: the overlap of a reply with its references."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from red_jax import errors
from red_jax.corpora import words
from red_jax.evaluation.metrics import ngrams, tokenization
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate, Scores
from red_jax.system import extras

References = Sequence[Sequence[str]]  # One or more for each reply.

BLEU = {f"bleu_{order}": order for order in (1, 2, 3, 4)}
_ESCONV_BETA = 1.2  # The weight of recall against precision.
_CIDER_SIGMA = 6


def bleu(
    references: References,
    replies: Sequence[str],
    bootstrap: Bootstrap,
    tokenizer: tokenization.Tokenizer = tokenization.WORDS,
) -> Scores:
    """Corpus-level: counts are summed over the replies before any division."""
    library = extras.require("sacrebleu.metrics", "metrics").BLEU
    # ESConv's code calls NLTK's `corpus_bleu` with smoothing method 3, which is sacrebleu's "exp".
    # NLTK counts one n-gram in a reply that is too short to have any.
    smoothing, least = ("exp", 1) if tokenizer.esconv_formulas else ("none", 0)
    chunks = ngrams.count(references, replies, tokenizer.split)
    counts_NK = np.concatenate([_bleu_counts(orders, least) for orders in chunks])

    def of_counts(order: int, counts_K: np.ndarray) -> float:
        summed = counts_K.astype(int).tolist()
        matched, total, lengths = summed[:4], summed[4:8], summed[8:]
        found = library.compute_bleu(
            matched[:order], total[:order], *lengths, smoothing, max_ngram_order=order
        )
        return min(found.score / 100, 1.0)  # Rounding takes a perfect score just above 100.

    def estimate(order: int) -> Estimate:
        found = bootstrap.estimate(lambda drawn_N: of_counts(order, drawn_N @ counts_NK))
        return dataclasses.replace(found, each_N=np.array([of_counts(order, x) for x in counts_NK]))

    return {name: estimate(order) for name, order in BLEU.items()}


def _bleu_counts(orders: Sequence[ngrams.Counts], least: int) -> np.ndarray:
    """Returns for each reply its matches and n-grams of each order, and the two lengths."""
    matched = [one.reply_NG.minimum(one.most_in_a_reference()).sum(axis=1) for one in orders]
    totals = [one.reply_NG.sum(axis=1) for one in orders]
    length_R, owner_R = orders[0].reference_RG.sum(axis=1), orders[0].owner_R
    # The reference that counts is the nearest in length, and of two such the shorter.
    order_R = np.lexsort((length_R, abs(length_R - totals[0][owner_R]), owner_R))
    nearest_N = length_R[order_R[np.unique(owner_R, return_index=True)[1]]]
    return np.column_stack([*matched, *np.maximum(totals, least), totals[0], nearest_N])


def rouge_l(
    references: References,
    replies: Sequence[str],
    bootstrap: Bootstrap,
    tokenizer: tokenization.Tokenizer = tokenization.WORDS,
) -> Estimate:
    """The F1 with the best reference, or ESConv's F-measure of the best precision and recall."""
    common_length = extras.require("rapidfuzz.distance", "metrics").LCSseq.similarity

    def score(wanted: Sequence[str], reply: str) -> float:
        written, others = tokenizer.split(reply), [tokenizer.split(text) for text in wanted]
        common_K = np.array([common_length(other, written) for other in others])
        if not common_K.any():
            return 0
        lengths_K = np.array([max(len(other), 1) for other in others])
        if not tokenizer.esconv_formulas:
            return max(2 * common_K / (lengths_K + len(written)))
        precision, recall = max(common_K) / len(written), max(common_K / lengths_K)
        return (1 + _ESCONV_BETA**2) * precision * recall / (recall + _ESCONV_BETA**2 * precision)

    return bootstrap.mean([score(*pair) for pair in zip(references, replies, strict=True)])


def cider(references: References, replies: Sequence[str], bootstrap: Bootstrap) -> Estimate:
    """CIDEr-D (Vedantam et al. 2015), as pycocoevalcap computes it but on sparse matrices.

    N-grams are weighted by their rarity among these references, which no resample changes.
    """
    wanted = (set(map(words.joined, own)) for own in references)
    if all(one == other for one, other in itertools.pairwise(wanted)):
        raise errors.UserError(
            "CIDEr weighs words by rarity, so it needs prompts with different references."
        )
    # The first pass gives the second's keys, since both meet the words in the same order.
    held: list[list[np.ndarray]] = [[] for _ in range(ngrams.ORDERS)]
    for orders in ngrams.count(references, replies, words.split):
        for keys, one in zip(held, orders, strict=True):
            keys.append(one.key_G[one.most_in_a_reference().indices])
    sorted_keys = [np.sort(np.concatenate(held.pop(0))) for _ in range(ngrams.ORDERS)]

    def score(orders: Sequence[ngrams.Counts]) -> np.ndarray:
        owner_R, cosines = orders[0].owner_R, []
        for keys, one in zip(sorted_keys, orders, strict=True):
            holders_G = keys.searchsorted(one.key_G, "right") - keys.searchsorted(one.key_G)
            weight_G = np.log(len(replies) / np.maximum(holders_G, 1))
            x_RG, y_RG = ((x * weight_G).tocsr() for x in (one.reply_NG[owner_R], one.reference_RG))
            norms_R = np.sqrt((x_RG * x_RG).sum(axis=1) * (y_RG * y_RG).sum(axis=1))
            cosines.append((x_RG.minimum(y_RG) * y_RG).sum(axis=1) / np.where(norms_R, norms_R, 1))
        bigrams = orders[1]  # Lengths are counted in these.
        longer_R = bigrams.reply_NG.sum(axis=1)[owner_R] - bigrams.reference_RG.sum(axis=1)
        scores_R = 10 * np.mean(cosines, axis=0) * np.exp(-((longer_R / _CIDER_SIGMA) ** 2) / 2)
        return np.bincount(owner_R, scores_R) / np.bincount(owner_R)

    chunks = ngrams.count(references, replies, words.split)
    return bootstrap.mean(np.concatenate([*map(score, chunks)]))
