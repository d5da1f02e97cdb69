"""Decoder checkpoints as they are really found: unusual, incomplete or unsupported."""

import collections
import json

import numpy as np
import pytest
import safetensors.numpy

from red_jax import errors
from red_jax.checkpoints import decoder_weights, pretrained
from red_jax.corpora import jsonl
from red_jax.features import chat_format
from red_jax.features.featuriser import Features
from tests import hub, llama_files


def find(folder):
    return pretrained.find(str(folder), "generator")


def tensors(folder):
    checkpoint = find(folder)
    return dict(decoder_weights.tensors(checkpoint.read_params()["base"], checkpoint.architecture))


def change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def test_only_the_shards_that_the_index_names_are_read(tmp_path, monkeypatch):
    checkpoint, expected = find(llama_files.write(tmp_path)), tensors(tmp_path)
    monkeypatch.setattr(decoder_weights, "_SHARD_BYTES", 20_000)
    decoder_weights.write(checkpoint.read_params()["base"], checkpoint.architecture, tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert len(list(tmp_path.glob("model-*"))) > 1
    stale = {name: x + 1 for name, x in expected.items()}
    safetensors.numpy.save_file(stale, tmp_path / "model-00009-of-00009.safetensors")
    np.testing.assert_equal(tensors(tmp_path), expected)
    next(tmp_path.glob("model-00001-*")).unlink()
    with pytest.raises(errors.UserError, match=r"model-00001.* is missing or damaged"):
        tensors(tmp_path)


def test_a_templates_tokens_must_be_in_the_embedding_table_and_a_spare_one_need_not(tmp_path):
    with pytest.raises(errors.UserError, match="'<turn>', beyond the 400 rows"):
        find(llama_files.write(tmp_path, "<turn>" + llama_files.CHATML, added=["<turn>"]))
    unused = "{% if false %}<image>{% endif %}" + llama_files.CHATML
    tokenizer = find(llama_files.write(tmp_path, unused, added=["<image>"])).tokenizer
    assert tokenizer.encode(["An <image>"])[0].ids.max() < 400


@pytest.mark.parametrize(
    ("template", "end"),
    [
        (llama_files.CHATML.replace("<|im_end|>", "<over>"), "<over>"),
        ("{% for m in messages %}## {{ m.role }}:\n{{ m.content }}\n\n{% endfor %}", "<|im_end|>"),
    ],
)
def test_a_reply_ends_though_the_template_has_no_special_token(tmp_path, template, end):
    llama_files.write(tmp_path, template, added=["<over>"])
    change(tmp_path / "config.json", vocab_size=401)
    tokenizer, limits = find(tmp_path).tokenizer, {"context_length": 99, "response_length": 9}
    featuriser = chat_format.ChatFeaturiser(tokenizer, Features(**limits))
    dialogue = jsonl.from_json({"turns": ["Rain.", "Oh."]}, "1")
    (example,) = featuriser.responses([dialogue], collections.Counter())
    assert example.response["id"][-1] == tokenizer.end == tokenizer.pieces()[end]


def test_an_adapter_alone_is_named_as_one(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(errors.UserError, match=r"PEFT adapter.*merge_and_unload"):
        find(tmp_path)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model_type": "phi3"}, "'phi3' model. Only these load: .*qwen3"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "'yarn'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "relu"}, "'relu'"),
    ],
)
def test_what_cannot_load_is_refused_before_any_weight_is_downloaded(
    tmp_path, monkeypatch, values, message
):
    change(llama_files.write(tmp_path) / "config.json", **values)
    name = f"someone/refused-{next(iter(values))}"
    with (
        hub.serving({name: tmp_path}, monkeypatch) as requested,
        pytest.raises(errors.UserError, match=message),
    ):
        find(name)
    assert requested and not any(path.endswith(".safetensors") for path in requested)


def test_a_model_that_cannot_be_fetched_names_the_token():
    with pytest.raises(errors.UserError, match="needs HF_TOKEN"):
        find("someone/gated")
