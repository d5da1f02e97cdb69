import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from red_jax.config import settings
from red_jax.features import examples
from red_jax.models import cross_entropy
from red_jax.models.base import Output
from red_jax.tasks import generation
from tests import toys

# Three responses of tokens 3 and 4 and the end token, 2: one with rationales, one without, and one
# that was cut and so has no end.
BATCH = toys.batch(
    examples.stack([
        examples.Example(toys.tokens([0, 2]), toys.tokens(ids, rationale=rationale))
        for ids, rationale in [
            ([3, 4, 4, 2], [[2, 0, 1], [0, 0, 1], [0, 0, 0], [0, 0, 0]]),
            ([4, 2], 0),
            ([3], [[0, 2, 0]]),
        ]
    ])
)  # fmt: skip
TWO, THREE, FOUR = -np.log([0.5, 0.25, 0.125])


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({"token_weights": "uniform"}, (THREE + 2 * FOUR + TWO) / 4 + (FOUR + TWO) / 2 + THREE),
        ({}, (THREE + FOUR + TWO) / 4 + THREE),
        ({"end_weight": 0}, (THREE + FOUR) / 4 + THREE),
        ({"floor": 1}, (2 * THREE + 3 * FOUR + TWO) / 4 + (FOUR + TWO) / 2 + 2 * THREE),
        ({"sum_levels": True}, (3 * THREE + FOUR + TWO) / 4 + 2 * THREE),
    ],
)
def test_the_rationale_loss_equals_a_hand_calculation(switches, expected):
    loss = settings.ResponseLoss(**{"token_weights": "rationale"} | switches)
    weights_N = generation.token_weights(BATCH, toys.END, loss).ravel()
    output = Output(jnp.zeros((5, 3)), jnp.log(jnp.array([0.0625, 0.0625, 0.5, 0.25, 0.125])))
    x_ND = jnp.ones((len(weights_N), 3))
    total = cross_entropy.weighted_sum(x_ND, output, jnp.ravel(BATCH.response.id), weights_N, 4)
    assert total == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("tokens", "words", "chunk", "share", "pad"),
    [
        (19, 11, 4, 0.6, False),
        (19, 11, 64, 1, True),
        (19, 11, 4, 0, False),
        (150, 40_000, 96, 0.9, False),
    ],
)
@pytest.mark.parametrize("platform", ["cpu", "accelerator"])
def test_the_chunked_loss_and_its_gradients_equal_the_plain_ones(
    tokens, words, chunk, share, pad, platform, monkeypatch
):
    if platform == "accelerator":
        monkeypatch.setattr(cross_entropy, "_sum_chunks", cross_entropy._sum_chunks.__wrapped__)
    rng = np.random.default_rng(0)
    x_ND, table_VD, bias_V = (
        jnp.array(rng.normal(size=s)) for s in [(tokens, 6), (words, 6), words]
    )
    targets_N = jnp.array(rng.integers(words, size=tokens))
    weights_N = jnp.array(rng.random(tokens) * (rng.random(tokens) < share))

    def plain(x_ND, output):
        logits_NV = x_ND @ output.table_VD.T + output.bias_V
        return 3 * weights_N @ optax.softmax_cross_entropy_with_integer_labels(logits_NV, targets_N)

    def chunked(x_ND, output):
        output = output.padded() if pad else output
        return 3 * cross_entropy.weighted_sum(x_ND, output, targets_N, weights_N, chunk)

    found, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(f, (0, 1)))(x_ND, Output(table_VD, bias_V)))
        for f in (chunked, plain)
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("offset", [-1000.0, 0.0, 1000.0])
def test_a_hopeless_target_has_a_finite_gradient_at_any_offset_of_the_logits(offset):
    def loss(gap):
        output = Output(jnp.zeros((2, 1)), jnp.array([0, gap]) + offset)
        return cross_entropy.weighted_sum(jnp.ones((1, 1)), output, jnp.array([0]), jnp.ones(1), 4)

    assert jax.value_and_grad(loss)(60.0) == pytest.approx((60, 1))
    assert jax.value_and_grad(loss)(500.0) == pytest.approx((70, 1))


def test_the_loss_never_holds_a_whole_batchs_logits():
    tokens, vocabulary = 512 * 100, 50_265
    floats = [
        jax.ShapeDtypeStruct(s, jnp.float32)
        for s in [(tokens, 8), (vocabulary, 8), (vocabulary,), (tokens,)]
    ]
    gradient = jax.jit(jax.grad(cross_entropy.weighted_sum, (0, 1)), static_argnums=4)
    targets_N = jax.ShapeDtypeStruct((tokens,), jnp.int32)
    program = gradient.lower(floats[0], Output(*floats[1:3]), targets_N, floats[3], 128).compile()
    assert program.memory_analysis().temp_size_in_bytes < tokens * vocabulary * 4 / 50
