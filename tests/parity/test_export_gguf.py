"""GGUF exports in a real llama-server on loopback, beside the models that they came from."""

import contextlib
import functools
import json
import re
import shutil

import numpy as np
import pytest
import scipy.special

from red_jax.checkpoints import hub
from red_jax.corpora import conversations
from red_jax.exporting import folder
from red_jax.inference import generation
from tests.exporting import saved_decoders
from tests.exporting.saved_decoders import CHAT
from tests.parity import export_tokenizers, families, llama_server

pytestmark = [pytest.mark.parity, llama_server.needed]
_FULL = {"use_sliding_window": False}
_GEMMA = {"query_pre_attn_scalar": 16}
# Each has the settings that llama.cpp fixes, as the published models have, and a real template.
CASES = {
    "llama": ("tinyllama", {}),
    "llama with biases": ("mistral_nemo", {}),
    "llama 3": ("llama3_1", {}),
    "mistral": ("mistral_7b_v0_3", {"sliding_window": 1024}),
    "qwen2": ("qwen2_5", _FULL),
    "qwen3": ("qwen3", _FULL),
    "gemma2": ("gemma", _GEMMA),
    "gemma3": ("gemma3", _GEMMA | {"sliding_window_pattern": 6, "num_hidden_layers": 7}),
    "smollm3": ("qwen2_5", _FULL | {"no_rope_layer_interval": 4}),
}
# The server would give Llama 3's template today's date in place of this default.
ARGUMENTS = {"enable_thinking": False, "date_string": "26 Jul 2024"}
TEXT = "I'LL say  it's 12345.67 café\n\n  (sad, empathy 3)\nOk?!\r\n\t😿 你好 camelCase/x "


@contextlib.contextmanager
def serving(model, output):
    """Yields a function that posts to a llama-server, which has the model's export."""
    file, log = folder.write(model, output, "gguf") / "model.gguf", output.with_name("server.log")
    # By default, attention is computed in 16 bits.
    exact = "--flash-attn off --cache-type-k f32 --cache-type-v f32"
    options = f"--threads 1 --parallel 1 --ctx-size 512 {exact}"
    with llama_server.running(file, log, options) as address:
        yield functools.partial(llama_server.call, address)


def messages(model):
    (dialogue,) = conversations.read([CHAT])
    return saved_decoders.part_of(model).featuriser().messages(dialogue.turns)


def as_parts(chat):
    return [one | {"content": [{"type": "text", "text": one["content"]}]} for one in chat]


def check_reply(call, model, chat, asked, tolerance=1e-4, **arguments):
    """Each token that the server writes is our likeliest, and has our probability."""
    part = saved_decoders.part_of(model)
    banned = {*generation.suppressed_tokens(part), part.tokenizer.end}
    # Random weights would write broken UTF-8, which the server does not return.
    texts = {n: part.tokenizer.decode([n]) for n in range(part.tokenizer.size)}
    banned |= {n for n, text in texts.items() if not text.isascii()}
    request = {
        "max_tokens": 8,
        "logprobs": True,
        "top_logprobs": 1,
        "cache_prompt": False,
        "logit_bias": [[n, False] for n in banned],
        "chat_template_kwargs": ARGUMENTS | arguments,
    }
    plain, in_parts = (
        call("/v1/chat/completions", messages=one, **request) for one in (chat, as_parts(chat))
    )
    assert plain["usage"]["prompt_tokens"] == len(asked)
    assert in_parts["choices"][0]["message"] == plain["choices"][0]["message"]
    steps = plain["choices"][0]["logprobs"]["content"]
    written = [step["id"] for step in steps]
    ours_TV = saved_decoders.logits(model, asked + written)[len(asked) - 1 : -1]
    ours_TV = scipy.special.log_softmax(ours_TV, axis=1)
    ours_TV[:, list(banned)] = -np.inf
    second_T, best_T = np.sort(ours_TV)[:, -2:].T
    assert len(written) == 8 and (best_T - second_T).min() > tolerance, "A near tie: change CHAT."
    assert written == ours_TV.argmax(axis=1).tolist()
    np.testing.assert_allclose([step["logprob"] for step in steps], best_T, atol=tolerance)
    content = plain["choices"][0]["message"]["content"]
    assert content.strip().endswith(part.tokenizer.decode(written).strip())


def their_prompt(call, chat):
    text = call("/apply-template", messages=chat, chat_template_kwargs=ARGUMENTS)["prompt"]
    # SmolLM3's template takes no date, and reads the clock.
    text = re.sub("(?<=June 2025\nToday Date: ).*", "01 July 2025", text)
    return call("/tokenize", content=text, add_special=True)["tokens"]


def check_tokens(call, model):
    expected = saved_decoders.part_of(model).tokenizer._ids("</s>" + TEXT)
    assert call("/tokenize", content="</s>" + TEXT)["tokens"] == expected


@pytest.mark.parametrize("family", CASES)
def test_each_family_writes_our_greedy_reply(tmp_path, family):
    template, changes = CASES[family]
    families.write(tmp_path / "base", family, **changes)
    export_tokenizers.write(tmp_path / "base", template)
    model = saved_decoders.save(tmp_path / "model", tmp_path / "base", system_prompt="Listen.")
    with serving(model, tmp_path / "out") as call:
        check_tokens(call, model)
        # llama.cpp looks Gemma's activation up in a table of 16-bit values.
        tolerance = 0.003 if family.startswith("gemma") else 1e-4
        check_reply(call, model, messages(model), saved_decoders.prompt(model), tolerance)
        lead = saved_decoders.part_of(model).tokenizer.reply_lead
        line = {"role": "assistant", "content": lead + "(consoling, empathy 4)\n"}
        ids = their_prompt(call, [*messages(model), line])
        assert ids == saved_decoders.prompt(model, controls=("consoling", 4))


def test_smollm2_with_adapters_writes_our_greedy_reply(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = saved_decoders.save(tmp_path / "model", name, rank=8, spread=0.03)
    with serving(model, tmp_path / "out") as call:
        check_tokens(call, model)
        # The file is in bfloat16, to which llama.cpp also rounds the input of each matmul.
        check_reply(call, model, CHAT, saved_decoders.prompt(model), tolerance=0.1)


def test_smollm3s_real_tokenizer_and_template_give_our_prompt(tmp_path):
    real = hub.fetch("HuggingFaceTB/SmolLM3-3B", weights=False)
    families.write(tmp_path / "base", "smollm3", vocab_size=128_256, **CASES["smollm3"][1])
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(real / name, tmp_path / "base" / name)
    model = saved_decoders.save(tmp_path / "model", tmp_path / "base", system_prompt="Be kind.")
    with serving(model, tmp_path / "out") as call:
        check_tokens(call, model)
        for chat in (messages(model), as_parts(messages(model))):
            assert their_prompt(call, chat) == saved_decoders.prompt(model)


@pytest.mark.parametrize(
    ("name", "intent"), [("2/run", "consoling"), ("2-own-intents/model", "reflection")]
)
def test_a_decoder_of_format_2_follows_its_controls(tmp_path, name, intent):
    model, chat = saved_decoders.FORMATS / name, CHAT[:1]
    asked = saved_decoders.prompt(model, chat, (intent, 5))
    with serving(model, tmp_path / "out") as call:
        check_reply(call, model, chat, asked, intent=intent, empathy_level=5)
        card = (tmp_path / "out" / "README.md").read_text()
        example = json.loads(re.search(r"<<'END'\n(.*)\nEND", card, re.DOTALL)[1])
        usual = "acknowledging" if name == "2/run" else "question"
        assert call("/apply-template", **example)["prompt"].endswith(
            f"My cat died today.<|im_end|>\n<|im_start|>assistant\n({usual}, empathy 3)\n"
        )
