"""EPIMEED+ on a pretrained decoder, from a checkpoint's files to a reply."""

import json
import re
import shutil

import jax
import numpy as np
import pytest

import red_jax
from red_jax import memory
from red_jax.checkpoints import parts, pretrained, saved_model
from red_jax.config import settings
from red_jax.evaluation.metrics import networks
from red_jax.evaluation.prompts import Prompt
from red_jax.exporting import folder as exporting
from red_jax.features.examples import Example
from red_jax.inference import generation, prompted
from red_jax.records import Turn
from red_jax.system import memo
from tests import hub, in_process, llama_files, toys

REPLIES = {"consoling": "I hope it gets better.", "questioning": "What happened?"}
pytestmark = pytest.mark.usefixtures("two_devices")


@pytest.fixture
def fine_tune(workdir, tmp_path):
    source = tmp_path / "corpus.jsonl"
    turns = [["Bad day.", {"text": text, "label": label}] for label, text in REPLIES.items()]
    source.write_text("".join(json.dumps({"split": "train", "turns": t}) + "\n" for t in turns))
    usual = {
        "data.source": source,
        "emobert.trained": workdir,
        "epitome.trained": workdir,
        "predictor.train.max_steps": 1,
        "model.init_from": llama_files.write(tmp_path / "llama", logit_scale=5),
        "model.lora_rank": 8,
        "train.batch_size": 1,  # Both replies share one example.
        "train.epochs": 300,
        "train.patience": 0,
        "train.learning_rate": 0.02,
    }
    return in_process.trainer("configs/epimeed_plus_smollm.py:tiny", usual, tmp_path)


def test_lora_learns_to_follow_the_intent_and_stores_the_frozen_weights_once(fine_tune, tmp_path):
    fine_tune("run", {"train.max_steps": 150, "mesh.fsdp": 2})
    folder = fine_tune("run", {})
    lines = toys.json_lines((folder / "metrics.jsonl").read_text())
    assert [line["step"] for line in lines].count(1) == 1 and lines[-1]["step"] == 300
    for metadata in folder.glob("**/arrays/_METADATA"):
        if "generator" in metadata.parts or "checkpoints" in metadata.parts:
            assert "lora" in metadata.read_text() and "base" not in metadata.read_text()

    assert len({path.stat().st_mode for path in folder.glob("model/generator/*.*")}) == 1

    shutil.rmtree(tmp_path / "llama")  # The saved model needs nothing else.
    model = red_jax.load(folder / "model", learned_screen=False)
    for intent, text in REPLIES.items():
        assert model.reply("Bad day.", intent=intent, beam_size=2, rerank=False).text == text
    sampled = [model.reply(["Hi.", "Hello.", "Bad day. " * 99], raw=True) for _ in range(2)]
    assert sampled[0] == sampled[1] and sampled[0].truncated

    (folder / "model" / "generator" / "base" / "model.safetensors").write_bytes(b"")
    with pytest.raises(red_jax.UserError, match=r"model\.safetensors is missing or damaged"):
        red_jax.load(folder / "model")


def test_a_decoder_without_a_predictor_writes_its_own_controls(fine_tune, tmp_path):
    said = {"Bad day.": "consoling", "Guess what.": "questioning"}
    levels = {"consoling": 2, "questioning": 5}
    replies = {k: {"text": v, "label": k, "communication": levels[k]} for k, v in REPLIES.items()}
    turns = [[text, replies[label]] for text, label in said.items()]
    lines = (json.dumps({"split": "train", "turns": own}) + "\n" for own in turns)
    (tmp_path / "corpus.jsonl").write_text("".join(lines))
    keys = {"predictor.enabled": False, "data.system_prompt": "Be kind."}
    model = red_jax.load(folder := fine_tune("run", keys) / "model", learned_screen=False)
    assert model.parts == ("emobert", "epitome", "generator")
    for text, label in said.items():
        reply = model.reply(text, beam_size=2, rerank=False)
        assert (reply.intent, reply.text) == (label, REPLIES[label])
        assert reply.empathy_level == levels[label]
        assert model.reply(text, intent=label, rerank=False).empathy_level == levels[label]
    assert model.reply("Bad day.", intent="wishing", rerank=False).intent == "wishing"
    assert "Be kind." in prompt_of(model)

    prompts = [Prompt("1", (Turn("speaker", "Bad day."), Turn("listener", "Oh.", "wishing")))]
    scores = networks.ModelEvaluator(saved_model.find(folder), prompts).score_generator(0)
    assert scores["perplexity"].value > 2 * scores["perplexity_given_labels"].value


def prompt_of(model):
    batch = model.inputs("generator", "Rain.", "Oh.")
    return model.part("generator").tokenizer.decode(batch.context.id[0].tolist())


def test_a_chat_model_needs_no_training_and_is_behind_both_screens(tmp_path, monkeypatch):
    model = red_jax.load(llama_files.write(tmp_path), learned_screen=False)
    assert model.parts == ("generator",) and prompted.SYSTEM_PROMPT in prompt_of(model)
    reply = model.reply("Bad day.", max_length=5, raw=True)
    assert reply.text and reply.intent is None and reply.emotion is None
    assert model.reply("I am going to kill myself tonight.").crisis
    cruel = [[generation.Candidate("You should kill yourself.", 0.0)]]
    monkeypatch.setattr(generation.TextGenerator, "generate", lambda *_, **__: cruel)
    assert model.reply("Bad day.").fallback
    assert "Be odd." in prompt_of(red_jax.load(tmp_path, system_prompt="Be odd."))
    for call in (lambda: model.reply("Hi.", rerank=True), lambda: model.label(["Hi."])):
        with pytest.raises(red_jax.UserError, match=r"labellers|no emobert"):
            call()
    with pytest.raises(red_jax.UserError, match="nor a chat model"):
        red_jax.load(llama_files.write(tmp_path / "base", template=None))


@pytest.mark.parametrize("how", [{"beam_size": 3}, {"candidates": 2}])
def test_weights_divided_among_the_devices_give_the_same_replies(tmp_path, monkeypatch, how):
    """The prompts differ in length, so the devices would leave their loops at different times."""
    said = ["Rain. " * 60, "Bad day.", "Hi."]

    def answers():
        model = red_jax.load(llama_files.write(tmp_path, logit_scale=9), system_prompt="")
        replies = model.replies(said, raw=True, max_length=12, **how)
        scores = [model.score(said[0], "Oh.").score, *(reply.score for reply in replies)]
        attention = model.part("generator").attention(model.inputs("generator", "Hi.", "Oh."))
        fsdp = model.network("generator").hardware.mesh.shape["fsdp"]
        return fsdp, [reply.text for reply in replies], [*scores, attention["base/layer_1"].var()]

    whole = answers()
    monkeypatch.setattr(memory, "_meshes", lambda hardware: [hardware.with_fsdp(2)])
    divided = answers()
    assert (whole[0], divided[0]) == (1, 2) and divided[1] == whole[1]
    assert divided[2] == pytest.approx(whole[2], abs=1e-4)


@pytest.mark.parametrize("rank", [8, 2, 0])
def test_a_decoder_starts_another_from_where_it_ended(fine_tune, rank):
    first = fine_tune("first", {"train.max_steps": 20}) / "model"
    keys = {"model.init_from": first, "train.max_steps": 1, "train.learning_rate": 1e-9}
    second = fine_tune("second", keys | {"model.lora_rank": rank}) / "model"
    scores = [
        red_jax.load(model).score("Bad day.", "Oh.", intent="consoling", empathy_level=2).score
        for model in (first, second)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    bases = (red_jax.load(model).part("generator").params["base"] for model in (first, second))
    assert np.array_equal(*(base["layers"]["up"] for base in bases)) == (rank == 8)
    if rank == 8:
        adapters = exporting.write(second, second.with_name("adapters"), "peft")
        config = json.loads((adapters / "adapter_config.json").read_text())
        assert config["base_model_name_or_path"] == "./llama"


def test_a_dry_run_shows_a_recipe_from_the_corpus_and_trains_nothing(command, tmp_path):
    pairs = [[f"Day {n} was bad.", "I hope it gets better. " * 20] for n in range(400)]
    source = tmp_path / "pairs.jsonl"
    source.write_text("".join(json.dumps({"split": "train", "turns": t}) + "\n" for t in pairs))
    (llama_files.write(tmp_path / "llama") / "model.safetensors").unlink()  # It needs no weights.
    flags = ["--config=configs/epimeed_plus_smollm.py:tiny", f"--config.data.source={source}"]
    flags += [
        f"--config.model.init_from={tmp_path}/llama",
        f"--workdir={tmp_path}/run",
        "--dry_run",
    ]

    def table(*more):
        rows = (
            re.split("  +", line) for line in command("train", *flags, *more).stdout.split("\n")
        )
        return {row[0]: row[-1] for row in rows}

    shown = table()
    assert (shown["batch size"], shown["updates"]) == ("8", "150")
    assert int(shown["response length"]) > 100 and shown["responses cut or dropped"] == "0%"
    assert table("--config.data.response_length=100")["responses cut or dropped"] == "100%"
    assert "GB" in shown["memory for each device"] and not (tmp_path / "run").exists()
    refusal = command("train", *flags, "--config.model.width=128", status=1).stderr
    assert "model.width would do nothing" in refusal and "predictor.width" in refusal


def test_a_run_that_cannot_fit_stops_before_it_reads_any_weight(fine_tune, tmp_path):
    (tmp_path / "llama" / "model.safetensors").unlink()
    config = llama_files.CONFIG | {"hidden_size": 2**16, "intermediate_size": 2**20}
    (tmp_path / "llama" / "config.json").write_text(json.dumps(config))
    with pytest.raises(red_jax.UserError, match="generator: This run needs about"):
        fine_tune("run", {})
    assert not (tmp_path / "run").exists()


def test_a_revision_is_fetched_and_its_commit_is_recorded(fine_tune, tmp_path, monkeypatch):
    with hub.serving({"someone/tiny-chat": tmp_path / "llama"}, monkeypatch):
        keys = {"model.init_from": "someone/tiny-chat@main", "train.max_steps": 1}
        model = fine_tune("run", keys) / "model"
    assert saved_model.find(model).provenance["parts"]["generator"]["start_commit"] == hub.COMMIT


def test_rank_0_trains_every_weight(fine_tune, tmp_path):
    folder = fine_tune("run", {"model.lora_rank": 0, "train.max_steps": 2}) / "model" / "generator"
    trained = parts.read_params(folder, parts.read(folder))
    start = pretrained.find(str(tmp_path / "llama"), "generator").read_params()
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, trained, start)))
    assert not list(folder.glob("base/*.safetensors"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"without": ["layers.1.mlp.up_proj"]}, "has no model.layers.1.mlp.up_proj.weight"),
        (
            {"extra": {"layers.0.mlp.up_proj": (9, 16)}},
            r"no model.layers.0.mlp.up_proj.weight of shape",
        ),
        (
            {"extra": {"layers.2.mlp.up_proj": (24, 16)}},
            "layers.2.mlp.up_proj.weight, that its config",
        ),
        (
            {"extra": {"layers.0.self_attn.q_norm": (4,)}},
            "self_attn.q_norm.weight, that its config",
        ),
    ],
)
def test_a_missing_or_unused_weight_stops_the_run_before_any_training(
    fine_tune, tmp_path, files, message
):
    with pytest.raises(red_jax.UserError, match=message):
        fine_tune("run", {"model.init_from": llama_files.write(tmp_path / "broken", **files)})
    assert not (tmp_path / "run" / "run.json").exists()


def test_lora_needs_a_decoder_and_a_decoder_can_start_only_the_generator(fine_tune, tmp_path):
    with pytest.raises(red_jax.UserError, match="lora_rank needs a pretrained decoder"):
        fine_tune("run", {"model.init_from": ""})
    with pytest.raises(red_jax.UserError, match="decoder-only model"):
        fine_tune("run", {"predictor.init_from": tmp_path / "llama"})


def test_short_prompts_share_short_rows_and_get_the_replies_that_they_get_alone(tmp_path):
    writer = generation.TextGenerator(
        red_jax.load(llama_files.write(tmp_path)).network("generator")
    )
    rng, how = np.random.default_rng(0), settings.Decoding(max_length=4)
    prompts = [Example(toys.tokens(rng.integers(4, 400, n))) for n in [9, 400, 130, 420] * 8]
    short, full = generation.PromptCache(), generation.PromptCache()
    together = writer.generate(prompts, how)
    writer.generate(prompts[::2], how, cache=short)
    del writer.row_lengths[0]
    for own, prompt in zip(together[:8], prompts, strict=False):
        alone = writer.generate([prompt], how, cache=full)[0][0]
        assert (own[0].text, own[0].score) == (alone.text, pytest.approx(alone.score, abs=1e-4))
    assert short.id_BS.shape[1] < full.id_BS.shape[1] / 2


def test_a_cached_prompt_changes_no_reply_and_is_not_read_again(tmp_path):
    writer = generation.TextGenerator(
        red_jax.load(llama_files.write(tmp_path)).network("generator")
    )
    ids, how = np.random.default_rng(0).integers(4, 400, 90), settings.Decoding(max_length=4)
    cache = generation.PromptCache()

    def scores(ids, cache=None):
        found = writer.generate([Example(toys.tokens(ids))], how, cache=cache)
        return [candidate.score for candidate in found[0]]

    for own in ids[:70], ids, ids[:40], [*ids[:35], 5, *ids[36:]]:
        assert scores(own, cache) == pytest.approx(scores(own), abs=1e-4)
    cache.keys_and_values = jax.tree.map(lambda x: 0 * x, cache.keys_and_values)
    assert scores(ids, cache) != pytest.approx(scores(ids), abs=1e-2)


def test_a_memo_keeps_the_prompt_between_turns_and_changes_no_reply(tmp_path):
    model, kept = red_jax.load(llama_files.write(tmp_path), learned_screen=False), {}
    turns = ["Bad day.", "What happened?", "I lost my keys."]
    for own in turns[:1], turns:
        alone = model.reply(own, raw=True, max_length=4)
        with memo.scope(kept):
            again = model.reply(own, raw=True, max_length=4)
        assert (again.text, again.score) == (alone.text, pytest.approx(alone.score, abs=1e-4))
    cache = kept[generation.PromptCache]
    cache.keys_and_values = jax.tree.map(lambda x: 0 * x, cache.keys_and_values)
    with memo.scope(kept):
        assert model.reply(turns, raw=True, max_length=4).score != pytest.approx(alone.score)


def test_a_lone_candidate_that_is_stopped_gives_way_to_samples(tmp_path, monkeypatch):
    def generate(self, prompts, how, **_):
        texts = ["You should kill yourself.", "What happened?"][: how.width]
        return [[generation.Candidate(text, 0.0) for text in texts]]

    monkeypatch.setattr(generation.TextGenerator, "generate", generate)
    model = red_jax.load(llama_files.write(tmp_path), learned_screen=False)
    assert model.reply("Bad day.", method="beam", beam_size=1).text == "What happened?"


def test_a_reply_ends_where_the_decoder_writes_new_controls(fine_tune, monkeypatch):
    model = red_jax.load(fine_tune("run", {"train.max_steps": 1}), learned_screen=False)
    first = "I'm here.\n(sadly, so are they)"
    written = generation.Candidate(f"{first}\n\n(encouraging, empathy 2)\nYou can", 0.0, True)
    monkeypatch.setattr(generation.TextGenerator, "generate", lambda *_, **__: [[written]])
    reply = model.reply("Bad day.", raw=True, rerank=False)
    assert (reply.text, reply.cut_off) == (first, False)
