"""Separate messages, situations and own intents, and training on a dialogue in one pass."""

import collections

import jax
import numpy as np
import pytest

from red_jax.config import settings
from red_jax.corpora import jsonl
from red_jax.features import chat_format, chat_tokenizer, examples
from red_jax.features.featuriser import Features, Featuriser
from red_jax.models import inputs
from red_jax.tasks import generation
from tests import llama_files, toys

INTENTS = "advice", "question"


def listener(text, intent):
    return {"role": "listener", "text": text, "intent": intent, "communication": 2}


TURNS = [
    listener("Hi.", "question"),
    {"role": "speaker", "text": "Rain."},
    {"role": "speaker", "text": "Wind."},
    listener("Why?", "question"),
    listener("Rest a while, and then go for a long walk by the river.", "advice"),
    {"role": "speaker", "text": "Yes."},
    listener("When?", "question"),
]


def dialogue(turns=TURNS):
    return jsonl.from_json({"red_jax_format": 2, "situation": "Floods.", "turns": turns}, "1")


@pytest.fixture(scope="module", params=[llama_files.CHATML, None], ids=["chat", "base"])
def tokenizer(request, tmp_path_factory):
    return chat_tokenizer.ChatTokenizer(
        llama_files.write(tmp_path_factory.mktemp("llama"), request.param)
    )


def featuriser(tokenizer, **changes):
    limits = Features(
        context_length=400,
        response_length=60,
        situation=True,
        pass_length=2000,
        own_intents=INTENTS,
    )
    return chat_format.ChatFeaturiser(tokenizer, limits.replace(**changes), None, True, True)


def sequence(example):
    return [*example.context["id"], *example.response["id"]]


def targets(example):
    return example.response["id"][example.response["segment"] >= 0].tolist()


@pytest.mark.parametrize("tokenizer", [llama_files.CHATML], indirect=True)
def test_a_prompt_has_the_situation_each_role_and_the_earlier_controls(tokenizer):
    (example,) = featuriser(tokenizer).last_responses([dialogue(TURNS[:5])])
    assert tokenizer.backend.decode([*example.context["id"]], False) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nSituation: Floods.<|im_end|>\n"
        "<|im_start|>assistant\n(question, empathy 2)\nHi.<|im_end|>\n"
        "<|im_start|>user\nRain.\nWind.<|im_end|>\n"
        "<|im_start|>assistant\n(question, empathy 2)\nWhy?<|im_end|>\n"
        "<|im_start|>user\n...<|im_end|>\n"
        "<|im_start|>assistant\n(advice, empathy 2)\n"
    )


@pytest.mark.parametrize("response_length", [60, 8])
def test_a_pass_shows_each_response_what_inference_would(tokenizer, response_length):
    maker = featuriser(tokenizer, response_length=response_length)
    (whole,) = maker.responses([dialogue()], collections.Counter())
    each = maker.last_responses([dialogue(TURNS[:end]) for end in (4, 5, 7)])
    for one in each:
        alone = sequence(one)
        assert sequence(whole)[: len(alone)] == alone
    assert targets(whole) == [token for one in each for token in one.response["id"]]
    controls = whole.response["id"][whole.response["segment"] == inputs.CONTROL].tolist()
    assert tokenizer.decode(controls).split("\n")[:2] == [
        "(question, empathy 2)",
        "(advice, empathy 2)",
    ]


def test_a_template_that_rewrites_earlier_replies_gives_each_reply_its_own_pass(tmp_path):
    thinking = llama_files.CHATML.replace("assistant\n{% endif %}", "assistant\n<>\n{% endif %}")
    maker = featuriser(chat_tokenizer.ChatTokenizer(llama_files.write(tmp_path, thinking)))
    each = maker.last_responses([dialogue(TURNS[:end]) for end in (4, 5, 7)])
    found = maker.responses([dialogue()], collections.Counter())
    assert list(map(sequence, found)) == list(map(sequence, each))


def test_a_long_dialogue_goes_on_in_other_passes_and_loses_no_response(tokenizer):
    maker, long = featuriser(tokenizer, context_length=170, pass_length=300), dialogue(TURNS * 9)
    passes = list(maker.responses([long], collections.Counter()))
    ends = [n + 1 for n, turn in enumerate(long.turns) if n and turn.role == "listener"]
    each = maker.last_responses([dialogue((TURNS * 9)[:end]) for end in ends])
    assert 1 < len(passes) < len(each)
    assert max(len(one.context) + len(one.response) for one in passes) <= 300
    assert max(len(one.context) for one in each) <= 170
    assert [t for one in passes for t in targets(one)] == [t for one in each for t in targets(one)]


def test_only_the_responses_tokens_have_weight_or_count_in_perplexity():
    given = inputs.GIVEN
    response = toys.tokens(
        [5, toys.END, 7, toys.END, 9, toys.END], segment=[1, 1, given, given, 1, 1]
    )
    batch = toys.batch(examples.stack([examples.Example(toys.tokens([4, 6]), response)]))
    weights_BT = generation.token_weights(batch, toys.END, settings.ResponseLoss())
    np.testing.assert_allclose(weights_BT[0, :7], [0.25, 0.25, 0, 0, 0.25, 0.25, 0])
    task = toys.decoder_task()
    assert jax.jit(task.measure)(toys.params(task), batch)["tokens"] == 4


def test_the_predictor_reads_the_state_and_then_the_newest_turn_first():
    limits = Features(
        context_length=200, response_length=50, dialogue_state=True, own_intents=INTENTS
    )
    words = toys.tokenizer("bpe")
    (example,) = Featuriser(words, limits).last_responses([dialogue()])
    text = words.decode(example.context["id"].tolist())
    assert text.startswith("speaker 6: advice, question Yes. Rest a") and text.endswith("Rain. Hi.")
    assert example.label == 1


def test_an_encoder_reads_the_situation_only_if_its_config_says_so():
    words, limits = toys.tokenizer("bpe"), Features(context_length=99, response_length=9)
    for wanted, text in ((True, "Situation: Floods. Hi. Rain."), (False, "Hi. Rain.")):
        maker = Featuriser(words, limits.replace(situation=wanted))
        (context,) = maker.contexts([dialogue(TURNS[:2])])
        assert words.decode(context.tokens["id"].tolist()) == text
