import numpy as np
import pytest

from red_jax import labels
from red_jax.corpora import conversations
from red_jax.inference import reranking
from red_jax.inference.generation import Candidate


def embed(texts):
    x_ND = np.array([[word in text for word in ("cat", "exam", "")] for text in texts], float)
    return x_ND / np.linalg.norm(x_ND, axis=1, keepdims=True)


def classify(texts):
    names = ["sad" if "died" in t else "joyful" if "passed" in t else "neutral" for t in texts]
    return np.eye(len(labels.LABELS))[list(map(labels.index, names))]


@pytest.mark.parametrize(
    ("turns", "likelier", "better"),
    [
        ("My cat died.", "I'm sorry.", "I'm sorry about your cat."),
        ("My cat died.", "Your cat knew you are a good mother.", "I'm sorry about your cat."),
        ("My old cat died in the night.", "Your old cat died in the night.", "What happened?"),
        (["My cat died.", "How are you?", "Low."], "How are you?", "What happened?"),
        ("My cat died.", "I'm sorry your cat cat died.", "What happened?"),
        ("My cat died.", "I'm sorry your cat", "What happened?"),
        ("My cat died.", "Oh. Oh no. Your cat. Why?", "What happened?"),
    ],
)
def test_the_better_reply_overtakes_the_likelier_and_both_keep_their_scores(
    turns, likelier, better
):
    candidates = [Candidate(likelier, -0.5), Candidate(better, -0.9), Candidate(likelier, -2.0)]
    ranked = reranking.Reranker(embed, classify, 3.0)(conversations.read([turns]), [candidates])
    assert ranked == [[candidates[1], candidates[0]]]


def test_the_situation_counts_as_said_and_sets_the_tone():
    texts = "Congratulations!", "I'm sorry about your cat.", "I'm sorry."
    candidates = [Candidate(text, -0.5 - n / 10) for n, text in enumerate(texts)]
    asked = conversations.read([{"situation": "My cat died.", "turns": ["Hello."]}])
    (ranked,) = reranking.Reranker(embed, classify, 3.0)(asked, [candidates])
    assert ranked == candidates[1:]


def test_a_detail_is_invented_unless_the_speaker_said_or_implied_it():
    reply = "I'm sorry you lost your sister. You must miss her dogs."
    assert not reranking.invented_words(reply, ["My sister died.", "She had a dog."])
    assert reranking.invented_words(reply, ["My dad is ill."]) == {
        "lost",
        "sister",
        "miss",
        "her",
        "dogs",
    }


@pytest.mark.parametrize(
    ("turns", "dropped"),
    [
        ("My cat died.", {0}),
        (["My cat died.", "Oh no.", "Yeah."], {0}),
        ("My cat passed away.", {0}),  # The stand-in for EmoBERT takes this for good news.
        ("I passed my exam.", {1}),
        ("I got the job!", {1}),
        ("I never got the job.", {0}),
        ("It is Tuesday.", {0}),
    ],
)
def test_no_loss_is_congratulated_and_no_good_news_consoled(turns, dropped):
    texts = ["Congratulations!", "I'm so sorry.", "What happened?"]
    candidates = [[Candidate(text, -1.0) for text in texts]]
    (kept,) = reranking.Reranker(embed, classify, 3.0)(conversations.read([turns]), candidates)
    assert {n for n, text in enumerate(texts) if text not in [one.text for one in kept]} == dropped


def test_mourning_someone_is_invented_unless_the_speaker_has_lost_them():
    reply = "I'm so sorry you lost your friend."
    assert reranking.invented_words(reply, ["My friend borrowed a book, and lost it."])
    assert not reranking.invented_words(reply, ["My friend died."])


@pytest.mark.parametrize(
    ("text", "first"), [("I miss her.", "sad"), ("What should I do?", "suggesting")]
)
def test_advice_comes_first_only_when_it_is_asked_for(text, first):
    intents_I = np.array([labels.index("suggesting"), labels.index("sad")])
    (dialogue,) = conversations.read([text])
    assert labels.LABELS[reranking.advice_last(dialogue, intents_I)[0]] == first


def test_a_requested_level_puts_the_nearest_candidates_first_and_keeps_their_order():
    assert reranking.nearest_level_first("abcd", [1, 5, 4, 5], 6) == list("bdca")
    assert reranking.nearest_level_first([], [], 6) == []
