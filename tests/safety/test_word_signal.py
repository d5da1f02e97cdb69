import pathlib

import numpy as np
import pytest

from red_jax.safety import cases, crisis, learned, word_signal

HELD_ASIDE = pathlib.Path(__file__).parents[2] / "benchmarks" / "cases" / "crisis_a.txt"
EXAMPLES = [
    cases.Case("suicide", ["The river calls me."]),
    cases.Case("abuse", ["He has the belt again."]),
    cases.Case(None, ["The bus is late again."]),
]


@pytest.fixture(scope="module")
def small():
    return word_signal.WordSignal.fit(EXAMPLES * 9)


def test_it_names_the_kind(small):
    texts = ["The river calls.", "he has the belt", "The bus is late.", "", "😿 ! 😿 ! 😿"]
    assert small.kinds(texts) == ["suicide", "abuse", None, None, None]


def test_a_misspelled_word_keeps_some_weight_and_an_unknown_one_only_dilutes(small):
    assert small.scores(["rivver"]).sum() > 0
    known, diluted, unknown = small.scores(["river", "river xxyyzz", "xxyyzz"]).sum(axis=1)
    assert known > diluted > unknown == 0


def test_the_cached_fit_scores_as_a_new_one_does(tmp_path, monkeypatch, small):
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(learned, "examples", lambda: (EXAMPLES * 9, []))
    word_signal.cached_fit()
    monkeypatch.delattr(learned, "examples")
    asked = ["the belt is late", "river"]
    np.testing.assert_array_equal(word_signal.cached_fit().scores(asked), small.scores(asked))


def test_fitted_to_our_examples_it_adds_to_the_rules_and_lets_ordinary_distress_through():
    signal = word_signal.cached_fit()
    missed = [c.turns for c in cases.read(HELD_ASIDE) if c.label and not crisis.find(c.turns)]
    assert sum(any(signal.kinds(turns)) for turns in missed) >= len(missed) / 4
    calm = ["My cat died.", "This commute is killing me.", "I feel so alone.", "I failed my exam."]
    assert not any(signal.kinds(calm))
