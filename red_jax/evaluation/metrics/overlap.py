"""BLEU and CIDEr from their established libraries, and ROUGE-L."""

import collections
import functools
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
_BLOCK = 8192  # Tokens whose bit masks are held at once.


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

    def statistic(order: int, drawn_N: np.ndarray) -> float:
        summed = (drawn_N @ counts_NK).astype(int).tolist()
        matched, total, lengths = summed[:4], summed[4:8], summed[8:]
        found = library.compute_bleu(
            matched[:order], total[:order], *lengths, smoothing, max_ngram_order=order
        )
        return min(found.score / 100, 1.0)  # Rounding takes a perfect score just above 100.

    return {name: bootstrap.estimate(functools.partial(statistic, n)) for name, n in BLEU.items()}


def rouge_l(
    references: References,
    replies: Sequence[str],
    bootstrap: Bootstrap,
    tokenizer: tokenization.Tokenizer = tokenization.WORDS,
) -> Estimate:
    """The F1 with the best reference, or ESConv's F-measure of the best precision and recall."""

    def measure(wanted: Sequence[str], written: Sequence[str]) -> tuple[float, float, float]:
        if not (common := longest_common_subsequence(wanted, written)):
            return 0, 0, 0
        return (
            common / len(written),
            common / len(wanted),
            2 * common / (len(wanted) + len(written)),
        )

    def score(wanted: Sequence[str], reply: str) -> float:
        written = tokenizer.split(reply)
        each = [measure(tokenizer.split(reference), written) for reference in wanted]
        precision, recall, f1 = np.max(each, axis=0)
        if not (tokenizer.esconv_formulas and f1):
            return f1
        return (1 + _ESCONV_BETA**2) * precision * recall / (recall + _ESCONV_BETA**2 * precision)

    return bootstrap.mean([score(*pair) for pair in zip(references, replies, strict=True)])


def longest_common_subsequence(first: Sequence[str], second: Sequence[str]) -> int:
    """Returns its length, in linear space, by the bit-parallel method (Crochemore et al. 2001).

    A row of the usual table is an integer, with a 0 at each token of `first` where the row grows.
    """
    length, carries = 0, [0] * len(second)
    for start in range(0, len(first), _BLOCK):
        block = first[start : start + _BLOCK]
        places = collections.defaultdict[str, int](int)
        for place, token in enumerate(block):
            places[token] |= 1 << place
        row = ones = (1 << len(block)) - 1
        for n, token in enumerate(second):
            matches = row & places.get(token, 0)
            total = row + matches + carries[n]
            row, carries[n] = (total | (row ^ matches)) & ones, total >> len(block)
        length += len(block) - row.bit_count()
    return length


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
