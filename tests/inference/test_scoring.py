import jax
import numpy as np
from scipy import special

from red_jax.checkpoints import parts, pretrained
from red_jax.features.examples import Example
from red_jax.features.featuriser import Features
from red_jax.inference import embedding, scoring
from red_jax.inference.network import Network
from red_jax.models import transformer
from red_jax.models.inputs import Tokens
from tests import toys

EXAMPLES = [
    Example(toys.tokens([0, 7, 8, 2]), toys.tokens([9, 2], label=5, communication=3)),
    Example(toys.tokens([0, 11, 15, 2]), toys.tokens([12, 13, 14, 2], label=40, communication=0)),
]


def test_scores_are_those_of_one_response_at_a_time_under_each_intent_and_level():
    task = toys.task("generator")
    limits = Features(context_length=8, response_length=8)
    spec = parts.Spec(kind="generator", architecture=task.module.architecture, features=limits)
    params = toys.params(task)
    part = parts.Part(spec, toys.tokenizer("sentencepiece"))
    scorer = scoring.Scorer(Network(part, params, toys.devices(2)))

    @jax.jit
    def logits(context_S, written_T, intent, level):
        context, written = Tokens.plain(context_S[None]), Tokens.plain(written_T[None])
        written = written._replace(
            label=written.label + intent, communication=written.communication + level
        )
        x_BTD, output = task.module.apply({"params": params}, context, written, train=False)
        return output.logits(x_BTD[0])

    def slow(example, intent, level):
        ids = example.response["id"]
        written_T = np.resize([toys.START, *ids], 4)  # What follows the end is never attended to.
        log_p_VT = special.log_softmax(logits(example.context["id"], written_T, intent, level), 0)
        return -log_p_VT[ids, np.arange(len(ids))].sum()

    expected = [slow(EXAMPLES[0], 5, 3), slow(EXAMPLES[1], 40, 0)]
    np.testing.assert_allclose(scorer.nll(EXAMPLES), expected, rtol=1e-5)
    nll_NIL = scorer.nll_for_all_controls(EXAMPLES)
    assert nll_NIL.shape == (2, 41, 7)
    for n, intent, level in [(0, 5, 3), (0, 0, 6), (1, 17, 2)]:
        np.testing.assert_allclose(
            nll_NIL[n, intent, level], slow(EXAMPLES[n], intent, level), 1e-5
        )


def test_a_sentence_vector_is_the_direction_of_its_tokens_mean():
    tokenizer = toys.tokenizer("wordpiece")
    task = toys.task("emobert", vocabulary=tokenizer.size)
    sizes, params = task.module.architecture, toys.params(task)
    checkpoint = pretrained.Checkpoint("toy", sizes, tokenizer, lambda: params)
    encoder = embedding.SentenceEncoder(checkpoint, toys.devices())
    text = "My cat died today."
    x_ND = encoder.sentences(["Hello. " * 30, text, "", text])

    ids = [tokenizer.start, *tokenizer.encode([text])[0].ids, tokenizer.end]
    apply = jax.jit(transformer.Encoder(sizes).apply, static_argnames="train")
    x_BSD = apply({"params": params["encoder"]}, Tokens.plain(np.array([ids])), train=False)
    mean_D = np.mean(x_BSD[0], axis=0)
    np.testing.assert_allclose(x_ND[[1, 3]], [mean_D / np.linalg.norm(mean_D)] * 2, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(x_ND, axis=1), 1, rtol=1e-5)
