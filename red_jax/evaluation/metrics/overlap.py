"""BLEU, ROUGE-L and CIDEr, from their established libraries."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from red_jax import errors
from red_jax.corpora import words
from red_jax.evaluation.metrics import tokenization
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate, Scores
from red_jax.system import extras

References = Sequence[Sequence[str]]  # One or more for each reply.

BLEU = {f"bleu_{order}": order for order in (1, 2, 3, 4)}
_ESCONV_BETA = 1.2  # The weight of recall against precision.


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
    """Words are weighted by their rarity among these references, which no resample changes."""
    library = extras.require("pycocoevalcap.cider.cider", "metrics")
    wanted = {number: [*map(words.joined, own)] for number, own in enumerate(references)}
    written = {number: [words.joined(reply)] for number, reply in enumerate(replies)}
    if len(set(map(frozenset, wanted.values()))) < 2:
        raise errors.UserError(
            "CIDEr weighs words by rarity, so it needs prompts with different references."
        )
    return bootstrap.mean(library.Cider().compute_score(wanted, written)[1])
