"""Reference-free metrics: the replies' length, repetition and diversity."""

import collections
import dataclasses
import itertools
from collections.abc import Hashable, Sequence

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
    split = [tokenizer.split(reply) for reply in replies]
    # ESConv's code leaves out each reply's last n-gram.
    counted = [one[:-1] for one in split] if tokenizer.esconv_formulas else split
    sentences = [words.sentences(reply) for reply in replies]
    # A reply with no words, such as an emoji, still differs from another.
    whole = [[words.joined(reply) or reply] for reply in replies]
    return {
        "distinct_1": distinct(counted, bootstrap),
        "distinct_2": distinct([list(itertools.pairwise(one)) for one in counted], bootstrap),
        "length": bootstrap.mean([len(one) for one in split]),
        "distinct_replies": distinct(whole, bootstrap),
        "repeats_a_sentence": bootstrap.mean([len(set(one)) < len(one) for one in sentences]),
        "empty_replies": bootstrap.mean([not reply.strip() for reply in replies]),
    }


def repeats_earlier(
    prompts: Sequence[Prompt], replies: Sequence[str], bootstrap: Bootstrap
) -> Outcome:
    """Of the replies that follow another in their dialogue, those that repeat its sentence."""
    first_at: dict[tuple[str, str | None], int] = {}  # By the dialogue, and a sentence or any.
    repeats_N = np.full(len(prompts), np.nan)
    for n in sorted(range(len(prompts)), key=lambda n: len(prompts[n].turns)):
        dialogue, turn = prompts[n].dialogue_id, len(prompts[n].turns)
        start, *said = (
            first_at.setdefault((dialogue, one), turn)
            for one in (None, *words.sentences(replies[n]))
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


def distinct(items: Sequence[Sequence[Hashable]], bootstrap: Bootstrap) -> Estimate:
    """Returns distinct-n: the number of unique items over the total number (Li et al. 2016).

    A resample repeats replies, so its own share would be far too low. What is resampled instead
    is each reply's influence: how much the share moves, to first order, when it is left out.
    """
    holders = collections.Counter(item for own in items for item in set(own))
    sizes_N = np.array([len(own) for own in items])
    total = max(sizes_N.sum(), 1)
    share = len(holders) / total
    alone_N = np.array([sum(holders[item] == 1 for item in set(own)) for own in items])
    influence_N = (alone_N - share * sizes_N) / total
    influence_N -= influence_N.mean()
    found = bootstrap.estimate(lambda drawn_N: share + (drawn_N - 1) @ influence_N)
    return dataclasses.replace(found, resampled_R=found.resampled_R.clip(0, 1))
