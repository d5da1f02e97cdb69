import collections
import types

import numpy as np
import pytest

from red_jax import errors
from red_jax.evaluation.metrics import similarity, specificity, texts
from red_jax.evaluation.metrics.bootstrap import Bootstrap


def score(contexts, replies):
    """A text is an angle, so the nearest contexts are known."""

    def embed(own):
        angles = np.array([float(text or 0) for text in own]) / 1000
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)

    contexts = list(map(str, contexts))
    return specificity.score(contexts, list(map(str, replies)), embed, Bootstrap(contexts))


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (2.4, 1), (2.6, 0.05)])
def test_a_reply_counts_if_its_context_is_among_the_five_nearest(shift, expected):
    # Past 2.5 the own context is sixth, but for the last five, which have fewer neighbours.
    assert score(range(100), np.arange(100) + shift).value == pytest.approx(expected)


def test_a_constant_reply_scores_chance_and_an_empty_one_nothing():
    assert score(range(100), [50.3] * 100).value == pytest.approx(0.05)
    assert score(range(1000), [500.3] * 1000).value == pytest.approx(0.05, abs=0.015)
    assert score(range(100), [""] * 100).value == 0


def test_contexts_and_references_are_embedded_once_for_all_systems():
    embedded, posts = collections.Counter(), [f"post {n}" for n in range(100)]

    def sentences(own):
        embedded.update(own)
        return np.ones((len(own), 1))

    encoder = types.SimpleNamespace(name="intfloat/e5-small-v2", sentences=sentences)
    plain, as_queries = texts._embed(encoder), texts._embed(encoder, as_queries=True)
    for system in "abc":
        replies = [system + post for post in posts]
        specificity.score(posts, replies, as_queries, Bootstrap(posts))
        similarity.of_sentences([[post] for post in posts], replies, plain, Bootstrap(posts))
    assert embedded["post 7"] == embedded["query: post 7"] == 1
    assert len(embedded) == embedded.total() == 800


def test_it_is_missing_with_fewer_than_a_hundred_different_contexts():
    assert isinstance(score([*range(99), 0], range(100)), errors.Missing)
