"""The files that are built for a decoder of format 2, as Transformers reads them."""

import dataclasses
import json

import jinja2
import pytest
import transformers

from red_jax import UserError, records
from red_jax.checkpoints import families, format_2, saved_model
from red_jax.exporting import folder, safetensors_files, source
from tests import llama_files
from tests.exporting import saved_decoders
from tests.exporting.saved_decoders import CHAT, FORMATS

MODEL = FORMATS / "2" / "run"


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    output = folder.write(MODEL, tmp_path_factory.mktemp("out"))
    return transformers.AutoTokenizer.from_pretrained(output)


def ids(theirs, chat, **controls):
    return theirs.apply_chat_template(chat, add_generation_prompt=True, **controls)["input_ids"]


def test_the_template_writes_default_controls_or_the_given_ones(theirs):
    assert ids(theirs, CHAT[1:]) == saved_decoders.prompt(MODEL, CHAT[1:], ("acknowledging", 3))
    chat = [CHAT[2], *CHAT[1:]]
    found = ids(theirs, chat, intent="sad", empathy_level=0)
    assert found == saved_decoders.prompt(MODEL, chat, ("sad", 0))


def test_the_template_takes_parts_and_leaves_out_system_messages(theirs):
    in_parts = [one | {"content": [{"type": "text", "text": one["content"]}]} for one in CHAT]
    assert ids(theirs, [{"role": "system", "content": "Be kind."}, *in_parts]) == ids(theirs, CHAT)


@pytest.mark.parametrize("controls", [{"intent": "console"}, {"empathy_level": 7}, {"intent": ""}])
def test_an_unknown_control_is_refused(theirs, controls):
    with pytest.raises(jinja2.TemplateError, match="Choose intent from afraid, "):
        ids(theirs, CHAT, **controls)


def test_a_situation_and_earlier_controls_are_written_as_the_card_says(tmp_path):
    model = FORMATS / "2-own-intents" / "model"
    theirs = transformers.AutoTokenizer.from_pretrained(folder.write(model, tmp_path))
    reply = records.Turn("listener", "Why?", intent="question", communication=2)
    turns = records.Turn("speaker", "Rain."), reply, records.Turn("speaker", "Clouds.")
    featuriser = saved_decoders.part_of(model).featuriser()
    (context,) = featuriser.contexts([records.Dialogue("1", turns, situation="Wet.")])
    chat = [
        {"role": "user", "content": "Situation: Wet."},
        {"role": "user", "content": "Rain."},
        {"role": "assistant", "content": "(question, empathy 2)\nWhy?"},
        {"role": "user", "content": "Clouds."},
    ]
    expected = featuriser.prompt(context.tokens, 1, 3).context["id"].tolist()
    assert ids(theirs, chat, intent="reflection") == expected


@pytest.mark.parametrize(
    "scaling",
    [
        None,
        {"rope_type": "linear", "factor": 4.0},
        {
            "rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 512,
            "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        },
    ],
)  # fmt: skip
def test_the_config_describes_the_same_decoder(scaling):
    config = llama_files.CONFIG | {"rope_scaling": scaling, "rope_theta": 5e5, "head_dim": 12}
    config |= {"mlp_bias": True, "tie_word_embeddings": False, "rms_norm_eps": 1e-5}
    sizes = families.describe(config, "toy")
    files = format_2.exported_tokenizer(saved_decoders.part_of(MODEL).featuriser(), sizes).files
    assert families.describe(json.loads(files["config.json"]), "export") == sizes


def test_a_width_that_is_no_multiple_of_the_heads_is_refused_as_transformers_would(tmp_path):
    stored = source.read(saved_model.find(MODEL))
    tokenizer = format_2.exported_tokenizer(stored.part.featuriser(), stored.sizes.replace(heads=6))
    with pytest.raises(UserError, match="not a multiple of the number of attention heads"):
        safetensors_files.write_merged(dataclasses.replace(stored, tokenizer=tokenizer), tmp_path)
