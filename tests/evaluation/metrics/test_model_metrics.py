"""Perplexity and the classifiers' scores, against hand-worked cases and scikit-learn."""

import math

import numpy as np
import pytest
import sklearn.metrics
from pytest import approx

from red_jax import records
from red_jax.evaluation.metrics import classification, networks, perplexity
from red_jax.evaluation.metrics.bootstrap import Bootstrap
from red_jax.evaluation.prompts import Prompt
from red_jax.features.examples import Example
from tests import toys

ONE = Bootstrap(["a"])


def one_reference(prior_IL):
    """Two tokens and five bytes, with intent 1 and level 0."""
    example = Example(toys.tokens([0]), toys.tokens([5, 2]), label=1)
    return perplexity.References([example], np.array([5]), np.array([False]), np.log([prior_IL]))


def test_perplexity_pays_for_the_labels_and_the_exact_value_sums_over_them():
    references = one_reference([[1 / 2, 1 / 8], [1 / 4, 1 / 8]])
    nll_IL = -np.log([[1 / 32, 1 / 8], [1 / 16, 1 / 8]])
    nll_N = nll_IL[None, 1, 0]
    scores = perplexity.score(references, nll_N, ONE)
    scores |= perplexity.score_exactly(references, nll_N, nll_IL[None], ONE)
    assert {name: one.value for name, one in scores.items()} == approx({
        "perplexity_given_labels": math.sqrt(16),
        "perplexity": math.sqrt(16 * 4),
        "bits_per_byte": 6 / 5,
        "references_cut": 0,
        "exact_perplexity": math.sqrt(64 / 4),  # Each of the four choices adds 1/64.
        "perplexity_beside_exact": math.sqrt(16 * 4),
    })  # fmt: skip


def test_a_model_that_takes_no_labels_pays_nothing():
    assert perplexity.score(one_reference([[1]]), np.log([16]), ONE)["perplexity"].value == approx(
        4
    )


def test_classification_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    true_N, predicted_N = rng.integers(0, 5, 60), rng.integers(1, 6, 60)
    choices = classification.Choices("abcdefg", true_N, predicted_N)
    scores = choices.score("x", Bootstrap(["a"] * 60), weighted=True)
    precision, recall, f1, _ = sklearn.metrics.precision_recall_fscore_support(
        true_N, predicted_N, average="weighted", zero_division=0
    )
    assert {name: one.value for name, one in scores.items()} == approx({
        "x_accuracy": np.mean(true_N == predicted_N),
        "x_macro_f1": sklearn.metrics.f1_score(true_N, predicted_N, average="macro"),
        "x_weighted_precision": precision,
        "x_weighted_recall": recall,
        "x_weighted_f1": f1,
        "x_majority_accuracy": np.bincount(true_N).max() / 60,
    })  # fmt: skip
    expected = sklearn.metrics.confusion_matrix(true_N, predicted_N, labels=range(7))
    np.testing.assert_array_equal(choices.confusion(), expected)


@pytest.mark.parametrize(
    ("predicted", "token_f1", "iou_f1"),
    [
        ([(0, 7), (12, 13)], 1, 1),
        ([(0, 3)], 2 * 2 / (5 + 2), 2 * 1 / (2 + 1)),  # Half of the first run is a match.
        ([(0, 1), (12, 13)], 2 * 2 / (5 + 2), 2 * 1 / (2 + 2)),  # A quarter is not.
        ([(0, 13)], 2 * 5 / (5 + 7), 2 * 1 / (2 + 1)),
        ([], 0, 0),
    ],
)
def test_rationales_are_scored_by_word_and_by_run(predicted, token_f1, iou_f1):
    found = classification.rationale_f1("a b c d e f g", [(0, 7), (12, 13)], predicted)
    assert found == approx((token_f1, iou_f1))


def test_marking_every_word_is_scored_on_the_responses_that_have_a_rationale():
    item = Prompt("d", (records.Turn("listener", "So sorry. Call them."),))
    true, none = records.Mechanism(1, ((0, 2),)), records.Mechanism(0, ())
    scores = networks._score_rationales("x", [item, item], [true, none], [none, none], [true, true])
    assert scores["x_all_words_f1"].value == approx(2 * 1 / (1 + 4))
    assert scores["x_token_f1"].value == scores["x_detected_words_f1"].value == 0
    assert scores["x_told_token_f1"].value == 1


def test_marking_every_detected_word_gains_only_where_a_level_was_predicted():
    item = Prompt("d", (records.Turn("listener", "So sorry. Call them."),))
    true, none = records.Mechanism(1, ((0, 2),)), records.Mechanism(0, ())
    scores = networks._score_rationales("x", [item, item], [true, true], [true, none], [true, true])
    assert scores["x_detected_words_f1"].value == approx(2 * 1 / (1 + 4) / 2)
