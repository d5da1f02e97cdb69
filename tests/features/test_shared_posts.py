import jax
import numpy as np

from red_jax.features import examples, packing
from red_jax.features.shared_posts import SharedPosts
from tests import toys

TASK = toys.task("epitome")


def judge(listed, slots, prepare=lambda batch: batch):
    """Returns each window's logits of its levels and of its tokens, as one row."""
    stacked, found = examples.stack(listed), {}
    layout = packing.Layout(16, 24, 24, 12)
    packer = lambda entries, _: packing.place(entries, layout._replace(slots=slots))  # noqa: E731
    (batch,) = map(prepare, packing.microbatches(stacked, np.arange(stacked.size), layout, packer))
    levels, marks = jax.jit(TASK.module.run)(toys.params(TASK), batch)
    for row, slot in np.argwhere(batch.slots.filled):
        own = marks[row, batch.response.slot[row] == slot + 1]
        found[batch.slots.example[row, slot]] = np.append(levels[row, slot], own)
    return np.concatenate([found[number] for number in range(len(found))])


def test_windows_that_share_a_post_are_judged_as_if_each_had_its_own():
    rng = np.random.default_rng(0)
    posts = [toys.tokens(rng.integers(3, 50, 6)) for _ in range(3)]
    owners, lengths = [0, 0, 0, 0, 1, 2, 2, 0], [9, 2, 12, 5, 3, 2, 4, 7]
    windows = [
        examples.Example(posts[owner], toys.tokens(rng.integers(3, 50, length)))
        for owner, length in zip(owners, lengths, strict=True)
    ]
    shared = SharedPosts(windows, room=24)
    assert [len(one.response) for one in shared.examples] == [23, 5, 3, 6, 7]
    together = judge(shared.examples, 12, shared.separate)
    np.testing.assert_allclose(together, judge(windows, 1), atol=1e-4)
