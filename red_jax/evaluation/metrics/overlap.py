"""BLEU, ROUGE-L and CIDEr: the overlap of a reply with its references."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from red_jax import errors
from red_jax.corpora import words
from red_jax.evaluation.metrics import tokenization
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
    counter = library(tokenize="none", effective_order=True)
    # ESConv's code calls NLTK's `corpus_bleu` with smoothing method 3, which is sacrebleu's "exp".
    # NLTK counts one n-gram in a reply that is too short to have any.
    smoothing, least = ("exp", 1) if tokenizer.esconv_formulas else ("none", 0)
    rows = []
    for wanted, reply in zip(references, replies, strict=True):
        written, *others = (" ".join(tokenizer.split(text)) for text in (reply, *wanted))
        one = counter.sentence_score(written, others)
        rows.append([*one.counts, *np.maximum(one.totals, least), one.sys_len, one.ref_len])
    counts_NK = np.array(rows, float)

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
    if len({hash(frozenset(map(words.joined, own))) for own in references}) < 2:
        raise errors.UserError(
            "CIDEr weighs words by rarity, so it needs prompts with different references."
        )
    count, sizes_N = len(replies), np.array([len(own) for own in references])
    owner_R = np.arange(count).repeat(sizes_N)
    owns_NR = sparse.csr_array((np.ones(len(owner_R)), (owner_R, np.arange(len(owner_R)))))
    cosines_R, lengths = np.zeros(len(owner_R)), []
    for counts_TG in _ngram_counts([*replies, *itertools.chain(*references)]):
        holders_G = (owns_NR @ counts_TG[count:] > 0).sum(axis=0)
        weighted_TG = (counts_TG * np.log(count / np.maximum(holders_G, 1))).tocsr()
        x_RG, y_RG = weighted_TG[owner_R], weighted_TG[count:]
        norms_R = np.sqrt((x_RG * x_RG).sum(axis=1) * (y_RG * y_RG).sum(axis=1))
        cosines_R += (x_RG.minimum(y_RG) * y_RG).sum(axis=1) / np.where(norms_R, norms_R, 1)
        lengths.append(counts_TG.sum(axis=1))
    longer_R = lengths[1][owner_R] - lengths[1][count:]  # It counts bigrams.
    scores_R = 10 * cosines_R / len(lengths) * np.exp(-((longer_R / _CIDER_SIGMA) ** 2) / 2)
    return bootstrap.mean(owns_NR @ scores_R / sizes_N)


def _ngram_counts(texts: Sequence[str]) -> Iterator[sparse.csr_array]:
    """Yields how often each text has each n-gram, for n from 1 to 4."""
    numbers = collections.defaultdict[str, int](itertools.count().__next__)
    split = [np.array([numbers[word] for word in words.split(text)], int) for text in texts]
    word_W, text_W = np.concatenate(split), np.arange(len(texts)).repeat([*map(len, split)])
    gram_W = np.zeros(len(word_W) + 1, int)
    for extra in range(4):
        gram_W = np.unique_inverse(gram_W[:-1] * len(numbers) + word_W[extra:]).inverse_indices
        whole_W = text_W[: len(gram_W)] == text_W[extra:]
        places = text_W[extra:][whole_W], gram_W[whole_W]
        yield sparse.csr_array((np.ones(whole_W.sum()), places), (len(texts), len(word_W)))
