import jax
import numpy as np
import pytest

from red_jax.features import examples
from red_jax.features.examples import Example
from red_jax.features.shared_posts import SharedPosts
from red_jax.models import epitome
from red_jax.models.inputs import Tokens
from red_jax.tasks import empathy
from tests import toys


def test_the_speakers_post_changes_every_level_and_rationale():
    task = toys.task("epitome")
    response = Tokens.plain(np.array([[0, 7, 8, 2]]))
    first, second = (
        task.module.apply(
            {"params": toys.params(task)}, Tokens.plain(np.array([post])), response, 1, train=False
        )
        for post in ([0, 5, 6, 2], [0, 9, 6, 2])
    )
    for one, other in zip(first, second, strict=True):
        assert np.abs(one - other).min() > 1e-5


@pytest.mark.parametrize(("shared", "encoders"), [(False, 4), (True, 2)])
def test_one_speaker_encoder_serves_one_or_three_response_encoders(shared, encoders):
    shapes = toys.task("epitome", shared_response_encoder=shared).module.param_shapes()
    assert sum(name.endswith("encoder") for name in shapes) == encoders
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(shapes))


def test_a_cross_encoder_judges_responses_that_share_a_post_as_it_judges_each_alone():
    module = epitome.CrossEncoder(toys.architecture())
    params = toys.params(empathy.EpitomeTask(module))
    posts = [[0, 5, 6, 2], [0, 5, 6, 2], [0, 9, 2]]
    responses = [[0, 7, 8, 2], [0, 4, 2], [0, 7, 8, 2]]
    pairs = [Example(*map(toys.tokens, pair)) for pair in zip(posts, responses, strict=True)]
    shared = SharedPosts(pairs, room=40)
    batch = shared.separate(toys.batch(examples.stack(shared.examples)))
    assert len(shared.examples) == 2 and len(batch.context.id) == 1
    found = dict(zip(batch.slots.example[0, :3], module.run(params, batch)[0][0], strict=False))
    for number, pair in enumerate(zip(posts, responses, strict=True)):
        tokens = (Tokens.plain(np.array([ids])) for ids in pair)
        alone = module.apply({"params": params}, *tokens, 1, train=False).level_BEMC[0, 0]
        np.testing.assert_allclose(found[number], alone, atol=1e-5)
    assert np.abs(found[0] - found[2]).min() > 1e-5
