"""Candidates, scores, probabilities and parts, on the stored encoder-decoder and LoRA decoder."""

import json
import pathlib
import shutil

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import red_jax
from red_jax import labels
from red_jax.models import decoder
from red_jax.runtime import hardware

FORMATS = pathlib.Path(__file__).parents[1] / "formats"
PROMPT, REPLY = "My cat died.", "I am sorry."
TURNS = ["I failed.", "What happened?", "I froze."]
BEAM = {"raw": True, "beam_size": 4, "rerank": False, "max_length": 24}


def on_one_device(path):
    with pytest.MonkeyPatch.context() as patch:
        machine = hardware.detect(devices=jax.devices()[:1])
        patch.setattr(hardware, "detect", lambda _: machine)
        return red_jax.load(path, learned_screen=False)


@pytest.fixture(scope="module", params=["1", "2"])
def model(request):
    return on_one_device(FORMATS / request.param / "run")


def test_candidates_differ_start_with_the_reply_and_have_the_scores_of_their_texts(model):
    conversations = [PROMPT, TURNS]
    for conversation, found in zip(
        conversations, model.batch_candidates(conversations, 3, **BEAM), strict=True
    ):
        assert len({one.text for one in found}) == 3
        assert found[0].text == model.reply(conversation, **BEAM).text
        scores = model.batch_scores([conversation] * 3, found)
        assert [one.score for one in scores] == pytest.approx([c.score for c in found], abs=1e-4)
        assert [one.cut_off for one in scores] == [one.cut_off for one in found]


def test_the_decoders_own_score_of_a_reply_is_that_of_its_text():
    model = on_one_device(FORMATS / "1" / "run")
    reply = model.reply(PROMPT, **BEAM, length_penalty=0.5)
    score = model.score(PROMPT, reply, length_penalty=0.5)
    assert score.score == pytest.approx(reply.score, abs=1e-4)
    predicted = model.score(PROMPT, REPLY)
    assert (predicted.intent, predicted.empathy_level) == (reply.intent, reply.empathy_level)


def test_a_score_is_the_plain_cross_entropy_of_the_part_which_has_a_gradient(model):
    controls = {"intent": "consoling", "empathy_level": 2}
    part, batch = model.part("generator"), model.inputs("generator", TURNS, REPLY, **controls)

    def nll(params):
        x_BTD, output = part.module.run(params, batch)
        logits_TV = output.logits(x_BTD[0]).T
        nll_T = optax.softmax_cross_entropy_with_integer_labels(logits_TV, batch.response.id[0])
        return nll_T.sum(), nll_T

    (total, nll_T), grads = jax.jit(jax.value_and_grad(nll, has_aux=True))(part.params)
    _, score, _ = model.batch_scores([PROMPT, TURNS, TURNS], ["Oh.", REPLY, "Why?"], **controls)
    np.testing.assert_allclose(score.token_log_probabilities, -nll_T, atol=1e-4)
    assert score.log_probability == pytest.approx(-float(total), abs=1e-3)
    assert optax.tree.norm(grads) > 0
    ids = [part.tokenizer.pieces()[token] for token in score.tokens]
    assert part.tokenizer.decode(ids[:-1]) == REPLY and ids[-1] == part.tokenizer.end
    other = model.score(TURNS, REPLY, intent="questioning", empathy_level=2)
    assert other.log_probability != pytest.approx(score.log_probability, abs=1e-4)


def test_a_score_says_what_was_cut_and_bad_input_names_its_cause(model):
    score = model.score("It was a long day. " * 99, REPLY)
    limit = model.network("generator").part.spec.features.response_length
    assert score.truncated and not score.cut_off
    assert model.batch_scores([], []) == model.batch_candidates([]) == []
    for call, message in [
        (lambda: model.score(PROMPT, "That is hard. " * 99), f"limit of {limit} tokens"),
        (lambda: model.score(PROMPT, " "), "The reply: The text is empty"),
        (lambda: model.score(PROMPT, REPLY, empathy_level=9), "from 0 to 6"),
        (lambda: model.batch_scores([PROMPT], [REPLY, REPLY]), "one for each"),
        (lambda: model.candidates(PROMPT, 0), "n is a whole number"),
        (lambda: model.inputs("generator", PROMPT), "reads a reply"),
        (lambda: model.part("decoder"), "has no decoder"),
    ]:
        with pytest.raises(red_jax.UserError, match=message):
            call()


def test_probabilities_add_up_and_their_likeliest_are_what_a_reply_gets(model):
    found, reply = model.probabilities(TURNS), model.reply(TURNS, **BEAM)
    assert [sum(one.values()) for one in found.values()] == pytest.approx([1, 1, 1], abs=1e-5)
    assert set(found["emotion"]) == set(found["intent"]) == set(labels.LABELS)
    assert (next(iter(found["emotion"])), next(iter(found["intent"]))) == (
        reply.emotion,
        reply.intent,
    )
    assert max(range(1, 7), key=found["empathy_level"].get) == reply.empathy_level
    _, together = model.batch_probabilities([PROMPT, [*TURNS, "A reference."]])
    assert together["intent"] == pytest.approx(found["intent"], abs=1e-5)

    for kind, key in (("predictor", "intent"), ("emobert", "emotion")):
        part = model.part(kind)
        logits_BEC = jax.jit(part.module.run)(part.params, model.inputs(kind, TURNS)).label_BEC
        expected = [found[key][label] for label in labels.LABELS]
        np.testing.assert_allclose(jax.nn.softmax(logits_BEC[0, 0]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("parts", "keys"),
    [
        (["emobert"], ["emotion"]),
        (["emobert", "epitome", "predictor"], ["emotion", "intent", "empathy_level"]),
    ],
)
def test_a_model_without_a_generator_gives_the_probabilities_that_it_has(tmp_path, parts, keys):
    folder = shutil.copytree(FORMATS / "1/run/best", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    del manifest["config"]["decoding"]
    (folder / "model.json").write_text(json.dumps(manifest | {"parts": parts}))
    model = on_one_device(folder)
    assert [key for key, found in model.probabilities(PROMPT).items() if found] == keys
    for call in (lambda: model.score(PROMPT, REPLY), lambda: model.candidates(PROMPT)):
        with pytest.raises(red_jax.UserError, match="has no generator"):
            call()


@pytest.mark.parametrize("kind", ["generator", "epitome"])
def test_attention_weights_mix_the_values_into_what_each_attention_passes_on(model, kind):
    part, batch = model.part(kind), model.inputs(kind, TURNS, REPLY)
    is_decoder = isinstance(part.module, decoder.Decoder)
    module = part.module.clone(unroll=True) if is_decoder else part.module

    def values_and_mixes(params):
        values, mixes = {}, []

        def note(method, args, keywords, call):
            result = method(*args, **keywords)
            if is_decoder and call.method_name == "attend":
                rows = (
                    x[0].swapaxes(0, 1).reshape(x.shape[2], -1) for x in (args[1].values, result)
                )
                mixes.append(tuple(rows))
            if call.method_name == "__call__" and call.module.name == "value":
                values[call.module.path[:-1]] = result[0]
            if call.method_name == "__call__" and call.module.name == "out":
                mixes.append((values[call.module.path[:-1]], args[0][0]))
            return result

        with nn.intercept_methods(note):
            module.run(params, batch)
        return mixes

    found, mixes = part.attention(batch), jax.device_get(jax.jit(values_and_mixes)(part.params))
    assert len(found) >= 2
    for weights_BHTS, (values_SD, mixed_TD) in zip(found.values(), mixes, strict=True):
        heads = weights_BHTS.shape[1]
        values_SJG = values_SD.reshape(len(values_SD), -1, mixed_TD.shape[1] // heads)
        values_SHG = values_SJG.repeat(heads // values_SJG.shape[1], axis=1)
        ours_THG = np.einsum("hts,shg->thg", weights_BHTS[0], values_SHG)
        np.testing.assert_allclose(ours_THG.reshape(mixed_TD.shape), mixed_TD, atol=1e-4)
