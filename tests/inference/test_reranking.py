import numpy as np
import pytest

from red_jax.corpora import conversations
from red_jax.inference import reranking
from red_jax.inference.generation import Candidate


def embed(texts):
    x_ND = np.array([[word in text for word in ("cat", "exam", "")] for text in texts], float)
    return x_ND / np.linalg.norm(x_ND, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("turns", "likelier", "better"),
    [
        ("My cat died.", "I'm sorry.", "I'm sorry about your cat."),
        ("My old cat died in the night.", "Your old cat died in the night.", "What happened?"),
        (["My cat died.", "How are you?", "Low."], "How are you?", "What happened?"),
        ("My cat died.", "I'm sorry your cat cat died.", "What happened?"),
        ("My cat died.", "I'm sorry your cat", "What happened?"),
        ("My cat died.", "Your poor cat, oh, your poor cat.", "What happened?"),
    ],
)
def test_the_better_reply_overtakes_the_likelier_and_both_keep_their_scores(
    turns, likelier, better
):
    candidates = [Candidate(likelier, -0.5), Candidate(better, -0.9), Candidate(likelier, -2.0)]
    ranked = reranking.rerank(conversations.read([turns]), [candidates], embed, 3.0)
    assert ranked == [[candidates[1], candidates[0]]]


def test_the_situation_counts_as_said():
    candidates = [Candidate("Oh, your exam.", -0.5), Candidate("Oh, your cat.", -0.6)]
    asked = conversations.read([{"situation": "My cat died.", "turns": ["Hello."]}, "Hello."])
    assert reranking.rerank(asked, [candidates] * 2, embed, 3.0) == [candidates[::-1], candidates]


def test_a_reply_that_reached_the_length_limit_is_penalised_even_after_a_full_stop():
    candidates = [Candidate("I'm sorry.", -0.5, cut_off=True), Candidate("What happened?", -0.9)]
    ranked = reranking.rerank(conversations.read(["Bad day."]), [candidates], embed, 3.0)
    assert ranked == [candidates[::-1]]


def test_a_long_reply_in_its_own_words_is_not_malformed():
    assert not reranking.is_malformed(
        "Oh no. It's hard, and it's unfair, and it hurts. So new. You could say, \"Not yet.\""
    )


def test_a_requested_level_puts_the_nearest_candidates_first_and_keeps_their_order():
    assert reranking.nearest_level_first("abcd", [1, 5, 4, 5], 6) == list("bdca")
    assert reranking.nearest_level_first([], [], 6) == []
