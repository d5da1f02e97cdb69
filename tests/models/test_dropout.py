import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from red_jax.models import dropout
from red_jax.models.inputs import Tokens


class TwoSites(nn.Module):
    @nn.compact
    def __call__(self, x, noise):
        return dropout.Dropout(0.1)(x, noise), dropout.Dropout(0.1)(x, noise)


def outputs(seed):
    noise = dropout.token_noise(jax.random.key(seed), Tokens.plain(np.zeros((40, 50), int)))
    return [np.asarray(x) for x in TwoSites().apply({}, jnp.ones((40, 50, 300)), noise)]


def test_a_tenth_is_dropped_and_the_mean_is_kept():
    x, _ = outputs(0)
    assert (x == 0).mean() == pytest.approx(0.1, abs=0.002)
    assert x.mean() == pytest.approx(1, abs=0.003)


def test_masks_are_independent_across_steps_layers_examples_positions_and_features():
    (x, other_site), (other_step, _) = outputs(0), outputs(1)
    for other in (other_site, other_step, *(np.roll(x, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(x.ravel(), other.ravel())[0, 1]) < 0.006
