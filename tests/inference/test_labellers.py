import numpy as np
import pytest

from red_jax.corpora import jsonl
from red_jax.features.featuriser import Window
from red_jax.inference import labellers, rationales
from red_jax.records import Empathy, Mechanism

FOUND = Empathy(Mechanism(1, ((0, 2),)), Mechanism(), Mechanism())
TURNS = [
    {"text": "one", "label": "sad"},
    {"text": "two", "empathy": {"explorations": {"level": 2}}},
    "three",
    {"text": "four", "communication": 5},
]


def label(again):
    pairs = []

    def judge(posts, responses):
        pairs.extend(zip(posts, responses, strict=True))
        return [FOUND] * len(posts)

    dialogue = jsonl.from_json({"turns": TURNS}, "d")
    (labelled,) = labellers.label(
        [dialogue], lambda texts: ["neutral"] * len(texts), judge, again=again
    )
    return jsonl.from_json(jsonl.to_json(labelled), "d").turns, pairs


def test_labelling_fills_what_is_missing_and_keeps_what_is_there():
    turns, pairs = label(again=False)
    assert [turn.label for turn in turns] == ["sad", "neutral", "neutral", "neutral"]
    assert [turn.level for turn in turns] == [0, 2, 0, 5]
    assert turns[3].empathy == FOUND
    assert pairs == [("three", "four")]


def test_labelling_again_replaces_everything():
    turns, pairs = label(again=True)
    assert {turn.label for turn in turns} == {"neutral"}
    assert [turn.level for turn in turns] == [0, 1, 0, 1]
    assert pairs == [("one", "two"), ("three", "four")]


def spans(text, pieces):
    """Marks each piece as a window of its own, and a whole text on each side."""
    owned = [(0, (0, 3)), *((1, piece) for piece in pieces), (2, (0, 3))]
    windows = [Window(owner, None, np.array([piece])) for owner, piece in owned]
    responses = rationales.Responses(["one", text, "two"], windows)
    before, found, after = responses.spans(np.ones(len(windows), bool))
    assert before == after == ((0, 3),)
    return found


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([(0, 2), (2, 5), (9, 9)], ["So sorry"]),
        ([(4, 6), (12, 16)], ["sorry", "Truly"]),
        ([(8, 9), (9, 11), (10, 11), (10, 11)], [". 😿"]),
        ([(2, 3)], []),
    ],
)
def test_tokens_become_spans_of_whole_words(pieces, expected):
    text = "So sorry. 😿 Truly."
    assert [text[start:end] for start, end in spans(text, pieces)] == expected


@pytest.mark.parametrize("text", ["So I'm here", "So I\u2019m here"])
def test_a_span_takes_in_a_whole_contraction(text):
    for piece in ((3, 4), (4, 5), (5, 6)):
        assert spans(text, [piece]) == ((3, 6),)
