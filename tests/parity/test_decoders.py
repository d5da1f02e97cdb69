"""Each family of decoders beside Transformers. Run these with `make parity`."""

import functools
import importlib.metadata
import json
import types

import jax
import numpy as np
import pytest

import red_jax
from red_jax.checkpoints import decoder_weights, hub, pretrained
from red_jax.config import settings
from red_jax.corpora import jsonl
from red_jax.decoding import responses, weights
from red_jax.decoding.rules import Rules
from red_jax.features import chat_format, chat_tokenizer, examples, packing
from red_jax.features.featuriser import Features
from red_jax.models import decoder
from red_jax.models.inputs import Tokens
from red_jax.runtime import sharding
from red_jax.tasks import generation
from tests import llama_files, toys
from tests.parity import families

pytestmark = pytest.mark.parity
ID_BS = np.random.default_rng(0).integers(3, 400, size=(2, 6 * families.WINDOW))


def opened(name):
    checkpoint = pretrained.find(str(name), "generator")
    params = sharding.shard(checkpoint.read_params(), toys.devices())
    return decoder.Decoder(checkpoint.architecture), params


def error(theirs, module, params, id_BS=ID_BS):
    """The largest difference between the logits, as a share of the largest logit."""
    import torch

    with torch.no_grad():
        theirs_BSV = theirs(torch.tensor(id_BS)).logits.numpy()

    def logits(module):
        return module.output().logits(module(Tokens.plain(id_BS)).reshape(id_BS.size, -1)).T

    ours_NV = jax.jit(lambda params: module.apply({"params": params}, method=logits))(params)
    return np.abs(ours_NV.reshape(theirs_BSV.shape) - theirs_BSV).max() / np.abs(theirs_BSV).max()


@pytest.fixture(scope="module", params=families.CONFIGS)
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    return families.write(folder, request.param), *opened(folder)


def test_the_logits_match_past_the_sliding_window(pair):
    assert error(*pair) < 1e-4


def test_the_loss_of_packed_rows_and_every_gradient_match(pair):
    import torch

    theirs, module, params = pair
    stacked = examples.stack(
        [examples.Example(*map(toys.tokens, np.split(x, [30]))) for x in ID_BS]
    )
    layout = packing.Layout(rows=1, context=96, response=32, slots=2, gaps=True)
    (batch,) = packing.microbatches(stacked, np.arange(2), layout)
    task = generation.GeneratorTask(module.clone(gaps=True), chunk=16)
    loss, grads = jax.jit(jax.value_and_grad(task.loss))(params, batch, jax.random.key(0))

    targets_BS = torch.tensor(np.where(np.arange(ID_BS.shape[1]) < 30, -100, ID_BS))
    their_loss = len(ID_BS) * theirs(torch.tensor(ID_BS), labels=targets_BS).loss
    their_loss.backward()
    assert float(loss) == pytest.approx(their_loss.item(), rel=1e-5)
    expected = {name: x.grad.numpy() for name, x in theirs.named_parameters()}
    found = dict(decoder_weights.tensors(grads["base"], module.architecture))
    assert found.keys() == expected.keys()
    largest = max(np.abs(x).max() for x in expected.values())
    assert max(np.abs(found[name] - x).max() for name, x in expected.items()) < 1e-4 * largest


@pytest.mark.parametrize("layout", [lambda _, params: params, weights.for_cpu], ids=["scan", "cpu"])
def test_cached_beams_have_transformers_scores_past_the_sliding_window(pair, layout):
    import torch

    theirs, module, params = pair
    prompts, length = [ID_BS[0, :3], ID_BS[1]], 2 * families.WINDOW
    stacked = examples.stack([examples.Example(toys.tokens(ids)) for ids in prompts])
    request = responses.Request(packing.one_to_a_row(stacked, 48), *np.zeros((3, 2), np.uint32))
    rules, how = Rules(0, 2, length, min_length=length), settings.Decoding(beam_size=3)
    write = jax.jit(functools.partial(responses.write, module, rules, how))
    found = write(layout(module, params), request)
    for ids, tokens_KT, scores_K in zip(prompts, *jax.device_get(found), strict=True):
        rows = torch.tensor(np.hstack([np.tile(ids, (3, 1)), tokens_KT]))
        log_p_KTV = theirs(rows).logits[:, len(ids) - 1 : -1].log_softmax(-1).detach().numpy()
        expected_K = np.take_along_axis(log_p_KTV, tokens_KT[..., None], -1).mean(axis=(1, 2))
        np.testing.assert_allclose(scores_K, expected_K, atol=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_weights_keep_their_size_and_their_values(tmp_path, dtype):
    theirs = families.write(tmp_path, "gemma3", dtype)
    module, params = opened(tmp_path)
    assert {x.dtype.itemsize for x in jax.tree.leaves(params)} == {2}
    assert error(theirs, module, params) < 1e-4


def test_gemma_3_loads_without_its_vision_encoder(tmp_path):
    theirs = families.write_gemma_3_with_vision(tmp_path)
    assert error(theirs, *opened(tmp_path)) < 1e-4


@pytest.fixture(autouse=True)
def _same_day(monkeypatch):
    clock = types.SimpleNamespace(now=lambda: chat_tokenizer._TODAY)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)


def prompts(folder, system):
    """Returns our prompt, and the one that Transformers makes of the same messages."""
    import transformers

    tokenizer = chat_tokenizer.ChatTokenizer(folder)
    limits = Features(context_length=2000, response_length=10, situation=True, system_prompt=system)
    turns = [("listener", "Hi."), ("speaker", "My cat died 😿"), ("speaker", "She was 14.")]
    record = {"turns": [{"role": role, "text": text} for role, text in turns]}
    dialogue = jsonl.from_json({"red_jax_format": 2, "situation": "A vet.", **record}, "1")
    featuriser = chat_format.ChatFeaturiser(tokenizer, limits)
    (context,) = featuriser.contexts([dialogue])
    theirs = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        featuriser.messages(dialogue.turns, ["Situation: A vet."]),
        add_generation_prompt=True,
        enable_thinking=False,
    )
    return tokenizer, context.tokens["id"].tolist(), theirs["input_ids"]


_CHATML = ["<|im_start|>", "<|im_end|>"]
_GEMMA_TURNS = ["<start_of_turn>", "<end_of_turn>"]


@pytest.mark.parametrize("system", ["", "Be kind."])
@pytest.mark.parametrize(
    ("name", "marks", "ending"),
    [
        ("llama3_1", ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"], "|>\n\n"),
        ("llama3_2", ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"], "|>\n\n"),
        ("mistral_7b_v0_3", ["[INST]", "[/INST]", "</s>"], "She was 14.[/INST]"),
        ("qwen2_5", _CHATML, "<|im_start|>assistant\n"),
        ("qwen3", ["<think>", "</think>", *_CHATML], "assistant\n<think>\n\n</think>\n\n"),
        ("gemma", _GEMMA_TURNS, "<start_of_turn>model\n"),
        ("gemma3", _GEMMA_TURNS, "<start_of_turn>model\n"),
    ],
)
def test_each_familys_real_template_gives_the_same_prompt(tmp_path, name, marks, ending, system):
    """TRL ships the templates. Several of the models themselves are gated."""
    source = importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    llama_files.write(tmp_path, source.read_text("utf-8"), added=marks)
    about = json.loads((file := tmp_path / "tokenizer_config.json").read_text())
    file.write_text(json.dumps(about | {"eos_token": "</s>" if "</s>" in marks else "<s>"}))
    tokenizer, ours, theirs = prompts(tmp_path, system)
    text = tokenizer.backend.decode(ours, False)
    assert ours == theirs and text.endswith(ending) and system in text
    assert tokenizer.end == tokenizer.pieces()[marks[-1]]
    assert tokenizer.has_system_role == (name != "gemma")
    assert tokenizer.reply_lead == " " * name.startswith("mistral")


@pytest.mark.parametrize("system", ["", "Be kind."])
@pytest.mark.parametrize("name", ["SmolLM2-135M-Instruct", "SmolLM3-3B"])
def test_smollms_real_tokenizers_give_the_same_prompt(name, system):
    tokenizer, ours, theirs = prompts(hub.fetch(f"HuggingFaceTB/{name}", weights=False), system)
    assert ours == theirs and tokenizer.end == tokenizer.pieces()["<|im_end|>"]


def test_an_untrained_smollm2_has_transformers_logits_and_greedy_reply():
    import transformers

    name, said = "HuggingFaceTB/SmolLM2-360M-Instruct", "My cat died today."
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": said}]
    asked = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    assert error(theirs, *opened(name), asked["input_ids"].numpy()) < 1e-4

    written = theirs.generate(**asked, max_new_tokens=20, do_sample=False)
    expected = tokenizer.decode(written[0, asked["input_ids"].shape[1] :], skip_special_tokens=True)
    model = red_jax.load(name, system_prompt="Be kind.", learned_screen=False)
    reply = model.reply(said, raw=True, top_p=1e-9, no_repeat_ngram=0, max_length=20)
    assert reply.text == expected.strip()
