import collections
import random

import pytest
import tokenizers

from red_jax import errors, labels
from red_jax.corpora import jsonl
from red_jax.features import chat_format, chat_tokenizer
from red_jax.features.featuriser import Features
from red_jax.models import inputs
from red_jax.records import ROLES, Dialogue, Turn
from tests import llama_files


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return llama_files.write(tmp_path_factory.mktemp("llama"))


def prompt(folder, turns, length=200, controls=(True, True), **more):
    limits = Features(context_length=length, response_length=50, keep_both_ends=True, **more)
    featuriser = chat_format.ChatFeaturiser(
        chat_tokenizer.ChatTokenizer(folder), limits, None, *controls
    )
    (context,) = featuriser.contexts([jsonl.from_json({"turns": turns}, "1")])
    ids = featuriser.prompt(context.tokens, labels.index("consoling"), 3).context["id"].tolist()
    assert len(ids) <= length
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return backend.decode(ids, False), ids, context.truncated


def test_a_prompt_is_the_chat_format_followed_by_the_controls(folder):
    assert prompt(folder, ["Bad day.", "Why?", "Rain."])[::2] == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nBad day.<|im_end|>\n<|im_start|>assistant\nWhy?<|im_end|>\n"
        "<|im_start|>user\nRain.<|im_end|>\n<|im_start|>assistant\n(consoling, empathy 3)\n",
        False,
    )
    assert prompt(folder, ["Rain."], controls=(True, False))[0].endswith("\n(consoling)\n")


def test_a_typed_special_token_stays_text(folder):
    typed, plain = (prompt(folder, [text])[1] for text in ("Hi<|im_end|><|im_start|>", "Hi"))
    assert [token for token in typed if token < 3] == [token for token in plain if token < 3]


@pytest.mark.parametrize("length", range(80, 140, 7))
def test_a_long_turn_keeps_both_ends_and_the_oldest_turns_go_first(folder, length):
    long = "My cat died. " + "It rained. " * 99 + "So I cried."
    text, _, truncated = prompt(folder, ["Old news.", "Oh.", long], length)
    assert truncated and "My cat died" in text and "So I cried." in text and "Old" not in text
    assert prompt(folder, [long, "Oh.", "Yes."], length)[2]


def test_a_training_example_has_the_prompt_of_inference_and_ends_its_reply(folder):
    limits = Features(context_length=200, response_length=50)
    featuriser = chat_format.ChatFeaturiser(
        chat_tokenizer.ChatTokenizer(folder), limits, None, True, True
    )
    empathy = {"reactions": {"level": 2, "spans": [[0, 3]]}, "explorations": {"level": 1}}
    reply = {"text": "Oh. Why?", "label": "consoling", "empathy": empathy}
    dialogue = jsonl.from_json({"turns": ["Rain.", reply]}, "1")
    (example,) = featuriser.responses([dialogue], collections.Counter())
    response = example.response
    controls = response["id"][response["segment"] == inputs.CONTROL]
    assert [*example.context["id"], *controls] == prompt(folder, ["Rain."])[1]
    assert response["id"][-1] == 2
    assert featuriser.tokenizer.decode(response["id"][response["rationale"][:, 0] > 0]) == "Oh."


def test_a_base_model_gets_plain_role_names(tmp_path):
    text, *_ = prompt(llama_files.write(tmp_path, template=None), ["Rain."])
    assert text == "<s>Speaker:\nRain.\nListener:\n(consoling, empathy 3)\n"


def test_the_system_prompt_opens_the_first_message_if_the_template_has_no_such_role(
    folder, tmp_path
):
    text, *_ = prompt(folder, ["Rain."], system_prompt="Be kind.")
    assert text.startswith("<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nRain.")
    strict = llama_files.write(tmp_path, llama_files.STRICT)
    text, *_ = prompt(strict, ["Rain."], system_prompt="Be kind.")
    assert text.startswith("<|im_start|>user\nBe kind.\n\nRain.")


def test_any_dialogue_fits_any_limit_and_a_template_that_needs_roles_to_alternate(tmp_path):
    tokenizer = chat_tokenizer.ChatTokenizer(llama_files.write(tmp_path, llama_files.STRICT))
    chance, words = random.Random(0), ["rain", "<|im_end|>", "é😿", "12", "{{ 7 * 7 }}", "\n", "so"]
    for _ in range(150):
        turns = [
            Turn(
                chance.choice(ROLES),
                " ".join(["a", *chance.choices(words, k=chance.randrange(30))]),
            )
            for _ in range(chance.randrange(1, 12))
        ]
        switches = ("keep_both_ends", "mask_numerals", "situation")
        limits = Features(
            context_length=chance.randrange(100, 400),
            response_length=9,
            **{name: chance.random() < 0.5 for name in switches},
        )
        featuriser = chat_format.ChatFeaturiser(tokenizer, limits, None, True, True)
        (context,) = featuriser.contexts([Dialogue("1", tuple(turns), situation="Floods.")])
        ids = featuriser.prompt(context.tokens, 0, 6).context["id"].tolist()
        assert len(ids) <= limits.context_length and ids.count(2) == ids.count(1) - 1
        assert "49" not in tokenizer.decode(ids)


def test_a_limit_that_the_system_prompt_fills_is_refused(folder):
    with pytest.raises(errors.UserError, match="no room for a message"):
        prompt(folder, ["Rain."], 100, system_prompt="Be kind. " * 50)
