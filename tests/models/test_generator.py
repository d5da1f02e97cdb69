import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from red_jax.models.inputs import Tokens
from tests import toys

RNG = np.random.default_rng(0)
CONTEXT = Tokens.plain(RNG.integers(4, 50, (2, 7)), np.arange(7) < np.array([[7], [4]]))
WRITTEN_BT = RNG.integers(4, 50, (2, 19))


@functools.cache
def network(**changes):
    task = toys.task("generator", **changes)
    apply = jax.jit(task.module.apply, static_argnames=("train", "method"))
    return task.module, functools.partial(apply, {"params": toys.params(task)})


def decode(written_BT=WRITTEN_BT, context=CONTEXT, intent=36, level=3, **changes):
    ones_BT = np.ones_like(written_BT)
    written = Tokens.plain(written_BT)._replace(
        segment=ones_BT, label=intent * ones_BT, communication=level * ones_BT
    )
    return np.asarray(network(**changes)[1](context, written, train=False)[0])


@pytest.mark.parametrize("changes", [{}, {"decoder_layers": 2, "separate_decoder_positions": True}])
def test_cached_decoding_equals_a_full_pass_however_the_beams_are_reordered(changes):
    module, apply = network(**changes)
    asked = CONTEXT, jnp.full(2, 36), jnp.full(2, 3), 3, 19
    prompt, cache = module.apply(*apply.args, *asked, method="prefill")
    rng = np.random.default_rng(1)
    tokens_BKT, ancestry_BKT = np.zeros((2, 2, 3, 19), np.int32)
    for time in range(19):
        parents_BK1 = rng.integers(3, size=(2, 3, 1))
        tokens_BKT, ancestry_BKT = (
            np.take_along_axis(x, parents_BK1, 1) for x in (tokens_BKT, ancestry_BKT)
        )
        tokens_BKT[..., time], ancestry_BKT[..., time] = rng.integers(50, size=(2, 3)), range(3)
        x_BKD, cache = apply(
            prompt, cache, tokens_BKT[..., time], time, ancestry_BKT, method="decode_step"
        )
        full_BKD = np.stack([decode(tokens_BKT[:, k], **changes)[:, time] for k in range(3)], 1)
        np.testing.assert_allclose(x_BKD, full_BKD, atol=2e-5)


def test_the_decoder_cannot_see_later_tokens():
    changed_BT = np.where(np.arange(19) < 5, WRITTEN_BT, 3)
    np.testing.assert_array_equal(decode(changed_BT)[:, :5], decode()[:, :5])


@pytest.mark.parametrize("control", [{"intent": 38}, {"level": 5}])
def test_changing_the_intent_or_the_level_changes_the_output(control):
    assert np.abs(decode(**control) - decode()).max(axis=-1).min() > 1e-3


def test_communication_can_be_kept_to_the_encoder():
    switch = {"communication_in_decoder": False}
    np.testing.assert_array_equal(decode(level=5, **switch), decode(**switch))
    raised = CONTEXT._replace(communication=CONTEXT.communication + 2)
    assert np.abs(decode(context=raised, **switch) - decode(**switch)).max() > 1e-3


@pytest.mark.parametrize(("tied", "millions"), [(False, 40), (True, 25)])
def test_the_papers_shape_has_about_40m_parameters_unless_tied(tied, millions):
    shape = {"width": 300, "heads": 6, "hidden": 1200, "layers": 4, "decoder_layers": 4}
    task = toys.task("generator", vocabulary=50_265, positions=100, tied_output=tied, **shape)
    assert sum(x.size for x in jax.tree.leaves(task.module.param_shapes())) // 10**6 == millions
