"""A corpus with its own intents, situations and separate messages, from training to evaluation."""

import json

import pytest

import red_jax
from red_jax.evaluation.metrics import networks, plan
from red_jax.exporting import folder as exporting
from red_jax.inference.model import Model
from tests import in_process, llama_files

REPLIES = {"Open question": "What happened?", "Advice": "Try to rest."}
OPENING = {"role": "speaker", "text": "Bad day."}


@pytest.fixture(scope="module")
def fit(workdir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_intents")
    said = [{"role": "listener", "text": text, "intent": name} for name, text in REPLIES.items()]
    one = {"red_jax_format": 2, "situation": "Floods.", "turns": [OPENING, *said]}
    lines = [json.dumps(one | {"split": split}) for split in ("train", "validation", "test")]
    (folder / "corpus.jsonl").write_text("\n".join(lines))
    usual = {
        "data.source": folder / "corpus.jsonl",
        "data.situation": True,
        "emobert.trained": workdir,
        "epitome.trained": workdir,
        "predictor.train.batch_size": 2,
        "predictor.train.max_steps": 60,
        "train.batch_size": 2,
        "train.patience": 0,
        "train.max_steps": 120,
        "decoding.min_length": 1,
    }
    return in_process.trainer("configs/esconv_smollm.py:tiny", usual, folder)


@pytest.fixture(scope="module")
def trained(fit):
    return fit("encoder_decoder", {})


def evaluator(folder):
    chosen = plan.make([str(folder)], [], None, "train", 0)  # Each split has the same dialogue.
    return networks.ModelEvaluator(*chosen.models.values(), chosen.outside.prompts), chosen


def test_own_intents_are_predicted_and_can_be_set(trained):
    model = red_jax.load(trained, learned_screen=False)
    asked = {"situation": "Floods.", "turns": [OPENING]}
    assert list(model.probabilities(asked)["intent"]) == ["open question", "advice"]
    reply = model.reply(asked)
    assert (reply.intent, reply.text) == ("open question", "What happened?")
    assert model.reply(asked, intent="ADVICE").intent == "advice"
    scores = [model.score(asked, "Try to rest.", intent=name).score for name in REPLIES]
    assert scores[0] < scores[1]
    # The earlier reply has no intent, so it gets the predictor's.
    history = ["Bad day.", "What happened?", "Rain."]
    told = ["Bad day.", {"text": "What happened?", "intent": "open question"}, "Rain."]
    assert model.probabilities(history) == model.probabilities(told)
    with pytest.raises(red_jax.UserError, match="This model has: advice, open question"):
        model.reply(asked, intent="consoling")
    assert model.reply({"situation": "I want to kill myself.", "turns": ["Hello."]}).crisis


def test_evaluation_answers_each_message_scores_own_intents_and_resumes(trained, monkeypatch):
    scorer, chosen = evaluator(trained)
    assert {tuple(turn.role for turn in one.context) for one in chosen.outside.prompts} == {
        ("speaker",),
        ("speaker", "listener"),
    }
    assert {one.post for one in chosen.outside.prompts} == {"Bad day."}
    references = [one.reference for one in chosen.outside.prompts]
    assert scorer.replies({}) == references
    scores = scorer.score_predictor()
    assert scores["intent_accuracy"].value == scores["intent_top2_accuracy"].value == 1
    assert "corpus's own" in scorer.true_intents(None)
    monkeypatch.setattr(Model, "replies", None)
    assert evaluator(trained)[0].replies({}) == references


def test_a_decoder_in_passes_is_validated_as_it_is_evaluated_and_is_exported(
    fit, trained, tmp_path
):
    keys = {
        "model.init_from": llama_files.write(tmp_path / "llama"),
        "predictor.trained": trained,
        "data.context_length": 200,
        "data.pass_length": 1600,
        "train.max_steps": 2,
    }
    folder = fit("decoder", keys)
    *_, last = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    one_by_one = evaluator(folder)[0].score_generator(0)["perplexity_given_labels"].value
    assert last["validation_perplexity_given_labels"] == pytest.approx(one_by_one, rel=1e-3)
    assert (exporting.write(folder, tmp_path / "exported") / "model.safetensors").exists()


def test_passes_need_a_decoder_and_a_borrowed_predictor_needs_the_same_intents(fit, workdir):
    with pytest.raises(red_jax.UserError, match="pass_length needs a pretrained decoder"):
        fit("refused", {"data.pass_length": 400})
    with pytest.raises(red_jax.UserError, match="predicts other intents"):
        fit("refused", {"predictor.trained": workdir})
