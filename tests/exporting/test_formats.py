"""What each format holds, and what it refuses. tests/parity runs them in the real tools."""

import json

import gguf
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from red_jax import UserError, records
from red_jax.checkpoints import decoder_weights, hub, saved_model
from red_jax.exporting import folder
from tests import llama_files
from tests.exporting import saved_decoders
from tests.exporting.saved_decoders import edit


@pytest.fixture
def base(tmp_path):
    return llama_files.write(tmp_path / "base")


def export(base, format="transformers", **options):
    model = saved_decoders.save(base.with_name(f"{base.name} model"), base, **options)
    return folder.write(model, base.with_name("out"), format)


def narrowed(base):
    tensors = safetensors.numpy.load_file(base / hub.WEIGHTS)
    narrow = {name: x.astype(jnp.bfloat16) for name, x in tensors.items()}
    safetensors.numpy.save_file(narrow, base / hub.WEIGHTS)
    edit(base / "config.json", torch_dtype="bfloat16")
    return base


def test_the_tokenizer_and_its_template_are_the_checkpoints_own(base):
    output = export(base)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (output / name).read_bytes() == (base / name).read_bytes()


def test_a_reply_has_room_for_its_controls_and_ends_at_the_templates_end_token(base):
    edit(base / "tokenizer_config.json", eos_token="<s>")
    how = json.loads((export(base, response_length=30) / "generation_config.json").read_text())
    tokenizer = saved_decoders.part_of(base.with_name("base model")).tokenizer
    (line,) = tokenizer.encode(["(acknowledging, empathy 3)\n"])
    assert how["eos_token_id"] == tokenizer.pieces()["<|im_end|>"]
    assert how["max_new_tokens"] >= 30 + len(line.ids)


@pytest.mark.parametrize("rank", [0, 2])
def test_shards_have_the_bases_type_even_after_an_earlier_run(base, tmp_path, monkeypatch, rank):
    earlier = saved_decoders.save(tmp_path / "earlier", narrowed(base))
    monkeypatch.setattr(decoder_weights, "_SHARD_BYTES", 8000)
    (tmp_path / "out").mkdir()
    shards = hub.weight_files(output := export(earlier, rank=rank))
    tensors = [x for shard in shards for x in safetensors.numpy.load_file(shard).values()]
    assert len(shards) > 1 and len(tensors) == 20
    assert {x.dtype.name for x in tensors} == {"bfloat16"}
    assert json.loads((output / "config.json").read_text())["dtype"] == "bfloat16"


@pytest.mark.parametrize("format", folder.FORMATS)
def test_no_file_has_a_local_path(base, tmp_path, format):
    edit(base / "config.json", _name_or_path=str(base))
    edit(base / "tokenizer_config.json", name_or_path=str(base), vocab_file=str(base / "vocab"))
    for file in export(base, format).iterdir():
        assert tmp_path.name.encode() not in file.read_bytes(), file.name


def test_adapters_name_their_base_on_the_hub_and_its_commit(base, tmp_path):
    model = saved_decoders.save(tmp_path / "model", base)
    origin = {"start": "hf://owner/chat-1b@main", "start_commit": "c0ffee"}
    edit(model / saved_model.MANIFEST, "provenance", "parts", "generator", **origin)
    output = folder.write(model, tmp_path / "out", "peft")
    config = json.loads((output / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("owner/chat-1b", "c0ffee")
    assert "\nbase_model: owner/chat-1b\n" in (output / "README.md").read_text()


def test_peft_is_refused_without_adapters_or_a_base_that_it_can_load(base, tmp_path):
    with pytest.raises(UserError, match="so it has no adapters"):
        export(base, "peft", rank=0)
    with pytest.raises(UserError, match="for an earlier red_jax run, which PEFT cannot load"):
        export(tmp_path / "base model", "peft")
    with pytest.raises(UserError, match="no record of the model that its adapters are for"):
        folder.write(saved_decoders.FORMATS / "2" / "run", tmp_path / "out", "peft")
    assert not (tmp_path / "out").exists()


def test_gguf_has_matrices_in_the_bases_type_and_pairs_neighbouring_features(base):
    output = export(narrowed(base), "gguf", spread=0)
    tensors = {x.name: x for x in gguf.GGUFReader(output / "model.gguf").tensors}
    assert {(len(x.shape), x.tensor_type.name) for x in tensors.values()} == {
        (1, "F32"),
        (2, "BF16"),
    }
    keys = safetensors.numpy.load_file(base / hub.WEIGHTS)["model.layers.1.self_attn.k_proj.weight"]
    found = tensors["blk.1.attn_k.weight"].data.view(jnp.bfloat16)
    np.testing.assert_array_equal(found, keys[[0, 2, 1, 3, 4, 6, 5, 7]])


def test_gguf_has_a_context_no_longer_than_the_window_that_llama_cpp_ignores(base):
    edit(base / "config.json", model_type="mistral", sliding_window=512)
    output = export(base, "gguf")
    assert gguf.GGUFReader(output / "model.gguf").fields["llama.context_length"].contents() == 512
    assert "PARAMETER num_ctx 512\n" in (output / "Modelfile").read_text()


_SMOLLM3 = {"model_type": "smollm3", "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 2}


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config", {"model_type": "mistral", "sliding_window": 64}, "64 tokens are too few"),
        ("config", _SMOLLM3 | {"no_rope_layer_interval": 2}, "what RoPE they have"),
        ("config", {"hidden_act": "gelu_pytorch_tanh"}, "fixes the activation"),
        ("tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}, "pre-tokenizer is none of gpt-2"),
        ("tokenizer", {"normalizer": {"type": "Lowercase"}}, "a Lowercase normalizer"),
    ],
)
def test_gguf_is_refused_where_llama_cpp_would_differ(base, tmp_path, file, changes, cause):
    edit(base / f"{file}.json", **changes)
    with pytest.raises(UserError, match=f"cannot be exported as GGUF: .*{cause}"):
        export(base, "gguf")
    assert not (tmp_path / "out").exists()


def test_gguf_is_refused_for_a_special_token_that_swallows_spaces(base):
    tokens = json.loads((base / "tokenizer.json").read_text())["added_tokens"]
    edit(base / "tokenizer.json", added_tokens=[one | {"rstrip": True} for one in tokens])
    with pytest.raises(UserError, match="treats spaces or added tokens"):
        export(base, "gguf")


def test_the_modelfile_has_the_templates_text_the_system_prompt_and_the_sampling(base, tmp_path):
    model = saved_decoders.save(tmp_path / "model", base, system_prompt="Be kind.")
    edit(model / saved_model.MANIFEST, "config", "decoding", candidates=1)
    text = (folder.write(model, tmp_path / "out", "gguf") / "Modelfile").read_text()
    lines = {"FROM ./model.gguf", 'SYSTEM """Be kind."""', 'PARAMETER stop "<|im_end|>"'}
    assert lines | {"PARAMETER temperature 0.6", "PARAMETER top_p 0.9"} <= set(text.splitlines())
    assert (
        r'{{ "<|im_start|>system\n" }}{{ $system }}{{ "<|im_end|>\n<|im_start|>user\n" }}' in text
    )
    assert r'{{ "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n" }}' in text


@pytest.mark.parametrize("has_system_role", [True, False])
def test_the_cards_example_is_the_prompt_of_training(tmp_path, has_system_role):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}"
    base = llama_files.write(
        tmp_path / "base", refusal * (not has_system_role) + llama_files.CHATML
    )
    limits = {"situation": True, "label_prefix": 1, "pass_length": 400, "mask_numerals": True}
    output = export(base, "gguf", system_prompt="Be kind.", own_intents=("ask", "echo"), **limits)
    card = (output / "README.md").read_text()
    example = json.loads(card.partition("<<'END'\n")[2].partition("\nEND")[0])

    part = saved_decoders.part_of(tmp_path / "base model")
    turn = records.Turn("speaker", "My cat died today.", "sad")
    dialogue = records.Dialogue("1", (turn,), situation="I have lost a pet.")
    (context,) = part.featuriser().contexts([dialogue])
    assert part.tokenizer.prompt(example["messages"]) == context.tokens["id"].tolist()
    assert r'`"(ask, empathy 3)\n"`' in card and "is one of: ask, echo." in card
    assert "Each earlier reply in the history starts with its line of controls" in card
    assert ("It has no system role" in card) != has_system_role


def test_the_card_of_a_model_without_controls_has_no_line_of_them(base):
    card = (export(base, controls=False) / "README.md").read_text()
    assert "It takes no controls" in card and "prompt +=" not in card and "`intent`" not in card
