import numpy as np
import pytest

from red_jax.features import packing
from red_jax.training import shapes
from tests import toys


def entries(count, seed):
    """Lengths like a dialogue corpus's: a rare response is far longer than the rest."""
    rng = np.random.default_rng(seed)
    made = np.zeros(count, toys.random_examples(1).entries.dtype)
    made["context_length"] = rng.integers(5, 81, count)
    made["response_length"] = np.where(rng.random(count) < 0.005, 100, rng.integers(3, 30, count))
    return made


def cheapest(updates, devices=1):
    widest = packing.row_for(entries(9999, 0), 8, with_response=True)
    samples = [entries(64, seed) for seed in range(32)]
    return shapes.cheapest(widest, samples, updates, 300, toys.devices(devices))


def test_only_a_long_run_pays_to_compile_a_second_shape():
    assert cheapest(updates=10).overflow is None
    long = cheapest(updates=10_000)
    assert long.main.response < 100 <= long.overflow.response


@pytest.mark.parametrize("devices", [1, 3])
def test_every_example_is_dealt_once_to_a_row_that_holds_it(devices):
    chosen = shapes.Shapes(devices, packing.Layout(4, 88, 32, 8), packing.Layout(1, 256, 104, 24))
    for count in range(0, 400, 7):
        given = entries(count, count)
        dealt = chosen.assign(given)
        assert sorted(np.concatenate([held for held, _ in dealt])) == list(range(count))
        for layout, (held, placement) in zip(chosen.layouts, dealt, strict=True):
            for side in ("context", "response"):
                used = np.bincount(placement.row, given[held][f"{side}_length"])
                assert (used <= getattr(layout, side)).all()


def test_a_corpus_with_almost_nothing_to_teach_still_gets_a_shape():
    widest, nothing = packing.Layout(1, 16, 16, 8), entries(0, 0)
    assert shapes.cheapest(widest, [nothing] * 4, 100, 300, toys.devices()).main == widest
