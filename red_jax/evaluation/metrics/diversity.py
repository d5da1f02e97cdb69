"""Reference-free metrics: the replies' length, repetition and diversity."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import scipy.special

from red_jax import errors
from red_jax.corpora import words
from red_jax.evaluation.metrics import tokenization
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate, Outcome, Scores
from red_jax.evaluation.prompts import Prompt


def score(
    replies: Sequence[str],
    bootstrap: Bootstrap,
    tokenizer: tokenization.Tokenizer = tokenization.WORDS,
) -> Scores:
    def counted() -> Iterator[list[str]]:
        """ESConv's code leaves out each reply's last n-gram."""
        return (tokenizer.split(one)[: -tokenizer.esconv_formulas or None] for one in replies)

    sentences = map(words.sentences, replies)
    # A reply with no words, such as an emoji, still differs from another.
    whole = ([words.joined(reply) or reply] for reply in replies)
    return {
        "distinct_1": distinct(counted(), bootstrap),
        "distinct_2": distinct(map(itertools.pairwise, counted()), bootstrap),
        "length": bootstrap.mean([len(tokenizer.split(reply)) for reply in replies]),
        "distinct_replies": distinct(whole, bootstrap),
        "repeats_a_sentence": bootstrap.mean([len(set(one)) < len(one) for one in sentences]),
        "empty_replies": bootstrap.mean([not reply.strip() for reply in replies]),
    }


def repeats_earlier(
    prompts: Sequence[Prompt], replies: Sequence[str], bootstrap: Bootstrap
) -> Outcome:
    """Of the replies that follow another in their dialogue, those that repeat its sentence."""
    repeats_N = np.full(len(prompts), np.nan)
    places = sorted((one.dialogue_id, len(one.turns), n) for n, one in enumerate(prompts))
    dialogues = ([*own] for _, own in itertools.groupby(places, lambda place: place[0]))
    for own in filter(lambda own: len(own) > 1, dialogues):
        first_at: dict[str | None, int] = {}  # By a sentence, or by `None` for any.
        for _, turn, n in own:
            start, *said = (
                first_at.setdefault(s, turn) for s in (None, *words.sentences(replies[n]))
            )
            if start < turn:
                repeats_N[n] = min(said, default=turn) < turn
    if np.isnan(repeats_N).all():
        return errors.Missing("No two prompts are turns of one dialogue.")
    return bootstrap.mean(repeats_N)


def skew(prefix: str, classes: Sequence[Hashable], bootstrap: Bootstrap) -> Scores:
    """Returns the commonest class's share, and the entropy of the classes in bits."""
    _, class_N = np.unique(np.array(classes), return_inverse=True)

    def shares(drawn_N: np.ndarray) -> np.ndarray:
        return np.bincount(class_N, drawn_N) / drawn_N.sum()

    bits = bootstrap.estimate(lambda drawn_N: scipy.special.entr(shares(drawn_N)).sum() / np.log(2))
    most = bootstrap.estimate(lambda drawn_N: shares(drawn_N).max())
    return {f"{prefix}_commonest_share": most, f"{prefix}_entropy": bits}


def distinct(items: Iterable[Iterable[Hashable]], bootstrap: Bootstrap) -> Estimate:
    """Returns distinct-n: the number of unique items over the total number (Li et al. 2016).

    A resample repeats replies, so its own share would be far too low. What is resampled instead
    is each reply's influence: how much the share moves, to first order, when it is left out.
    """
    sizes, held = [], []  # Hashes stand for the items, in a tenth of the memory.
    for own in items:
        sizes.append(len(hashes := [*map(hash, own)]))
        held.append(np.fromiter(set(hashes), np.int64))
    found_G, holders_G = np.unique_counts(np.concatenate(held))
    sizes_N, total = np.array(sizes), max(sum(sizes), 1)
    share = len(found_G) / total
    alone_N = np.array([np.count_nonzero(holders_G[found_G.searchsorted(x)] == 1) for x in held])
    influence_N = (alone_N - share * sizes_N) / total
    influence_N -= influence_N.mean()
    found = bootstrap.estimate(lambda drawn_N: share + (drawn_N - 1) @ influence_N)
    return dataclasses.replace(found, resampled_R=found.resampled_R.clip(0, 1))
