import numpy as np
from pytest import approx

from red_jax.evaluation.metrics.bootstrap import Bootstrap

VALUES = np.random.default_rng(0).normal(size=400)
IDS = [str(number) for number in range(400)]


def width(estimate):
    return estimate.interval[1] - estimate.interval[0]


def test_the_interval_of_a_mean_is_that_of_normal_theory():
    found = Bootstrap(IDS).mean(VALUES)
    assert (found.value, found.n) == (approx(VALUES.mean()), 400)
    assert width(found) == approx(2 * 1.96 * VALUES.std() / 20, rel=0.1)


def test_a_paired_difference_cancels_what_the_systems_share():
    first, second = (Bootstrap(IDS).mean(VALUES + shift) for shift in (0, 0.01))
    assert second.minus(first).interval == approx((0.01, 0.01))


def test_more_turns_of_the_same_dialogues_do_not_narrow_the_interval():
    twice = Bootstrap(IDS + IDS).mean(np.tile(VALUES, 2))
    assert (twice.n, twice.dialogues) == (800, 400)
    assert twice.interval == approx(Bootstrap(IDS).mean(VALUES).interval)


def test_one_dialogue_has_no_interval():
    assert Bootstrap(["a", "a"]).mean([1, 2]).interval is None
