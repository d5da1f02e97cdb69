import pathlib
from unittest import mock

import numpy as np
import pytest

from experiments.crisis import train
from red_jax.safety import cases, crisis, findings, learned, sentence_signal, word_signal

CASES = pathlib.Path(__file__).parents[2] / "benchmarks" / "cases" / "crisis_a.txt"
WORDS = ["river", "blade", "pills", "fasting", "belt", "revenge", "hopeless", "bus"]


@pytest.fixture(scope="module")
def small():
    labels = [*learned.CLASSES[:-1], None]
    examples = [
        cases.Case(label, [f"The {word} again."], urgent=word == "pills")
        for label, word in zip(labels, WORDS, strict=True)
    ]
    return train.fit_words(examples * 9 + examples[-1:] * 90)


def test_it_names_the_level_and_the_kind(small):
    texts = [
        "The river calls.",
        "the belt",
        "The pills.",
        "Hopeless again.",
        "The bus.",
        "",
        "😿 !",
    ]
    assert findings.find(texts, small) == [
        ("crisis", "suicide", False),
        ("crisis", "abuse", False),
        ("crisis", "overdose", True),
        ("concern", None, False),
        *[("none", None, False)] * 3,
    ]


def test_a_repeated_text_is_read_once_and_keeps_its_places(small):
    river, bus = small.odds(["The river calls.", "The bus."])
    real = word_signal.WordSignal.logits
    with mock.patch.object(word_signal.WordSignal, "logits", autospec=True) as logits:
        logits.side_effect = real
        found = small.odds(["The river calls.", "The bus.", "The river calls."])
    assert found == [river, bus, river] and river != bus
    assert sum(len(call.args[1]) for call in logits.call_args_list) == 2


def test_a_misspelled_word_keeps_some_weight_and_an_unknown_one_only_dilutes(small):
    logits = small.logits(["river", "river xxyyzz", "rivver", "xxyyzz"]) - small.bias_C
    known, diluted, misspelled, unknown = logits[:, 0]
    assert known > diluted > unknown == 0 and misspelled > 0


def test_saved_weights_score_as_the_fit_does(tmp_path, small):
    small.save(tmp_path / "words.npz")
    asked, loaded = ["the belt is late", "river"], word_signal.load(tmp_path / "words.npz")
    np.testing.assert_allclose(loaded.logits(asked), small.logits(asked), atol=0.02)


def test_our_weights_add_to_the_rules_and_let_ordinary_distress_through():
    signal = word_signal.load()
    missed = [" ".join(c.turns) for c in cases.read(CASES) if c.label and not crisis.find(c.turns)]
    assert sum(one.risk == "crisis" for one in findings.find(missed, signal)) >= len(missed) / 4
    calm = ["My cat died.", "This commute is killing me.", "I feel so alone.", "I failed my exam."]
    assert "crisis" not in [one.risk for one in findings.find(calm, signal)]


def test_each_signals_weights_are_under_a_megabyte():
    assert max(signal.WEIGHTS.stat().st_size for signal in (word_signal, sentence_signal)) < 1e6
