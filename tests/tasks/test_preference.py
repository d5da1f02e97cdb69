"""The packed, chunked DPO loss against one plain forward pass for each reply."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from red_jax.config import settings
from red_jax.features import examples, packing
from red_jax.models.inputs import REJECTED
from red_jax.tasks import preference
from tests import toys

BETA, MIX, PAIRS = 0.3, 0.7, 5
REFERENCE_N = np.random.default_rng(0).normal(0, 3, PAIRS)
MODULES = {
    "encoder-decoder": toys.task("generator").module,
    "BART": toys.task("generator", end_before_start=True).module,
    "decoder": toys.decoder_task(lora_rank=2).module,
    "decoder, in gaps": toys.decoder_task(logit_cap=2.0).module.clone(gaps=True),
}


def triples():
    rng = np.random.default_rng(0)

    def text(**fields):
        return toys.tokens([*rng.integers(4, 50, rng.integers(1, 9)), toys.END], **fields)

    for _ in range(PAIRS):
        context, chosen = text(), text(segment=1, label=3)
        chosen["rationale"][:-1, 0] = rng.integers(2, size=len(chosen) - 1)
        yield context, chosen, text(segment=1, label=3)


def plain(module, params):
    def log_p(context, reply):
        one = examples.stack([examples.Example(context, reply)])
        x_BTD, output = module.run(params, toys.batch(one, 12, 12, 1))
        return jax.nn.log_softmax(output.logits(x_BTD[0]), axis=0)[
            reply["id"], np.arange(len(reply))
        ]

    loss, margins = 0, []
    for (context, chosen, rejected), reference in zip(triples(), REFERENCE_N, strict=True):
        chosen_T = log_p(context, chosen)
        margins.append(BETA * (chosen_T.sum() - log_p(context, rejected).sum() - reference))
        loss -= jax.nn.log_sigmoid(margins[-1])
        loss -= MIX * jnp.mean((1 + chosen["rationale"][:, 0]) * chosen_T)
    margins = jnp.array(margins)
    return loss, {"margin": margins.sum(), "accuracy": (margins > 0).sum()}


@pytest.mark.parametrize("name", MODULES)
def test_the_loss_its_figures_and_its_gradient_are_those_of_the_plain_form(name):
    module, pairs = MODULES[name], []
    for context, chosen, rejected in triples():
        rejected["segment"] = REJECTED
        pairs.append(examples.Example(context, np.concatenate([chosen, rejected])))
    layout = packing.Layout(3, 64, 48, 4, gaps=getattr(module, "gaps", False))
    (batch,) = packing.microbatches(examples.stack(pairs), np.arange(PAIRS), layout)
    assert batch.slots.filled.sum(axis=1).max() > 1
    how = settings.ResponseLoss(
        dpo_beta=BETA, chosen_weight=MIX, token_weights="rationale", floor=1
    )
    task = preference.PreferenceTask(module, how, chunk=16, reference_N=REFERENCE_N)
    params, apart = toys.params(task), module.clone(gaps=False) if layout.gaps else module

    differentiate = lambda f: jax.jit(jax.value_and_grad(f, has_aux=True))(params)  # noqa: E731
    found = differentiate(lambda x: task.loss_and_figures(x, batch, jax.random.key(0)))
    expected = differentiate(lambda x: plain(apart, x))
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=1e-4, atol=1e-4), found, expected)
    assert jax.jit(task.measure)(params, batch)["loss"] == pytest.approx(
        float(expected[0][0]), rel=1e-5
    )
