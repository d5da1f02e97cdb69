"""Exports in stock Transformers and PEFT, beside the models that they came from."""

import importlib.metadata
import re
import shutil

import numpy as np
import pytest

from red_jax.checkpoints import saved_model
from red_jax.config import settings
from red_jax.exporting import folder
from red_jax.features.examples import Example
from red_jax.inference.generation import TextGenerator
from red_jax.inference.network import Network
from tests import llama_files, toys
from tests.exporting import saved_decoders
from tests.parity import families

pytestmark = pytest.mark.parity
IDS = np.random.default_rng(0).integers(3, 400, size=6 * families.WINDOW).tolist()
_PLAIN = {"dtype": "float32", "attn_implementation": "eager"}  # It alone caps Gemma 2's scores.


def error(theirs, ours_SV):
    """The largest difference between the logits, as a share of the largest logit."""
    import torch

    with torch.no_grad():
        theirs_SV = theirs(torch.tensor([IDS])).logits[0].numpy()
    return np.abs(ours_SV - theirs_SV).max() / np.abs(theirs_SV).max()


def merged(model, output):
    import transformers

    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder.write(model, output), output_loading_info=True, **_PLAIN
    )
    assert not any(report.values())
    return theirs


def adapted(base, model, output):
    import peft

    return peft.PeftModel.from_pretrained(base, folder.write(model, output, "peft"))


@pytest.mark.parametrize("family", families.CONFIGS)
def test_transformers_and_peft_give_our_logits(tmp_path, family):
    base = families.write(tmp_path / "base", family)
    model = saved_decoders.save(tmp_path / "model", tmp_path / "base")
    ours_SV = saved_decoders.logits(model, IDS)
    assert error(base, ours_SV) > 0.01
    assert error(merged(model, tmp_path / "merged"), ours_SV) < 1e-4
    assert error(adapted(base, model, tmp_path / "adapters"), ours_SV) < 1e-4


def test_a_model_with_all_its_weights_trained_gives_our_logits(tmp_path):
    families.write(tmp_path / "base", "qwen3")
    model = saved_decoders.save(tmp_path / "model", tmp_path / "base", rank=0)
    assert error(merged(model, tmp_path / "out"), saved_decoders.logits(model, IDS)) < 1e-4


@pytest.mark.filterwarnings("error:.*missing adapter keys")
def test_gemma_3_exports_without_its_vision_encoder_and_adapts_the_model_with_it(tmp_path):
    import transformers

    families.write_gemma_3_with_vision(tmp_path / "base")
    model = saved_decoders.save(tmp_path / "model", tmp_path / "base")
    ours_SV, text_alone = saved_decoders.logits(model, IDS), merged(model, tmp_path / "merged")
    assert text_alone.config.architectures == [type(text_alone).__name__]
    assert error(text_alone, ours_SV) < 1e-4
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", **_PLAIN)
    assert error(adapted(base, model, tmp_path / "adapters"), ours_SV) < 1e-4


@pytest.mark.parametrize("name", ["2/run", "2-own-intents/model", "2-all-weights/run"])
def test_a_decoder_of_format_2_gives_our_logits(tmp_path, name):
    model = saved_decoders.FORMATS / name
    assert error(merged(model, tmp_path / "out"), saved_decoders.logits(model, IDS)) < 1e-4


@pytest.mark.parametrize("format", ["transformers", "peft"])
def test_the_cards_example_writes_our_greedy_reply(tmp_path, monkeypatch, capsys, format):
    path = "trl/chat_templates/qwen3.jinja"
    template = importlib.metadata.distribution("trl").locate_file(path).read_text("utf-8")
    llama_files.write(tmp_path / "base", template, logit_scale=5)
    model = saved_decoders.save(tmp_path / "model", tmp_path / "base", system_prompt="Be kind.")
    output = folder.write(model, tmp_path / "out", format)
    shutil.copytree(tmp_path / "base", output / "base")
    monkeypatch.chdir(output)
    (code,) = re.findall(r"```python\n(.*?)```", (output / "README.md").read_text(), re.DOTALL)
    capsys.readouterr()
    exec(code, names := {})

    said = [{"role": "user", "content": "My cat died today."}]
    asked, ids = saved_decoders.prompt(model, said, ("acknowledging", 3)), names["ids"][0].tolist()
    assert ids[: len(asked)] == asked
    ours_TV = saved_decoders.logits(model, ids)[len(asked) - 1 : -1]
    assert ids[len(asked) :] == (2 + ours_TV[:, 2:].argmax(axis=1)).tolist()
    reply = saved_decoders.part_of(model).tokenizer.decode(ids[len(asked) :])
    assert capsys.readouterr().out.strip() == reply.strip()


@pytest.mark.parametrize("beams", [1, 4])
def test_the_pipeline_writes_a_trained_models_own_replies(tmp_path, beams):
    import transformers

    stored = saved_decoders.FORMATS / "2" / "run" / "best"
    saved = saved_model.find(shutil.copytree(stored, tmp_path / "model"))
    how = settings.Decoding(beam_size=beams, length_penalty=0, no_repeat_ngram=0)
    saved.config["decoding"] = how.model_dump()
    saved.write_manifest()
    if beams == 1:  # Transformers then decodes greedily.
        how = how.replace(method="sample", top_p=1e-6)
    chats = [[{"role": "user", "content": text}] for text in ("Rain.", "I lost my job today.")]
    asked = [saved_decoders.prompt(stored, chat, ("consoling", 4)) for chat in chats]
    network = Network.load(saved.part("generator"), toys.devices())
    found = TextGenerator(network).generate([Example(toys.tokens(ids)) for ids in asked], how)

    output = folder.write(saved.folder, tmp_path / "out")
    pipeline = transformers.pipeline("text-generation", str(output))
    controls = {"intent": "consoling", "empathy_level": 4}
    theirs = pipeline(chats, batch_size=2, tokenizer_encode_kwargs=controls)
    replies = [one[0]["generated_text"][-1]["content"].strip() for one in theirs]
    assert replies == [candidates[0].text for candidates in found]
