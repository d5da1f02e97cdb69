"""EPIMEED+ on a pretrained decoder, from a checkpoint's files to a reply."""

import json
import shutil

import jax
import numpy as np
import pytest

import red_jax
from red_jax.checkpoints import parts, pretrained
from red_jax.runtime import hardware
from tests import in_process, llama_files, toys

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
        "train.batch_size": 2,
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

    (folder / "model" / "generator" / "base.safetensors").write_bytes(b"")
    with pytest.raises(red_jax.UserError, match=r"base\.safetensors is missing or damaged"):
        red_jax.load(folder / "model")


def test_rank_0_trains_every_weight(fine_tune, tmp_path):
    folder = fine_tune("run", {"model.lora_rank": 0, "train.max_steps": 2}) / "model" / "generator"
    trained = parts.read_params(folder, parts.read(folder), hardware.detect().sharding())
    start = pretrained.find(str(tmp_path / "llama"), "generator").read_params()
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, trained, start)))
    assert not (folder / "base.safetensors").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"without": ["layers.1.mlp.up_proj"]}, "has no base/layer_1/up/kernel"),
        ({"extra": {"layers.0.mlp.up_proj": (9, 16)}}, r"no base/layer_0/up/kernel of shape"),
        ({"extra": {"layers.2.mlp.up_proj": (24, 16)}}, "base/layer_2/up/kernel, that its config"),
        ({"extra": {"layers.0.self_attn.q_norm": (4,)}}, "self_attn.q_norm/scale, that its config"),
    ],
)
def test_a_missing_or_unused_weight_stops_the_run_before_any_training(
    fine_tune, tmp_path, files, message
):
    with pytest.raises(red_jax.UserError, match=message):
        fine_tune("run", {"model.init_from": llama_files.write(tmp_path / "broken", **files)})
    assert not (tmp_path / "run" / "run.json").exists()


def test_lora_needs_a_decoder_and_a_decoder_can_start_only_the_generator(fine_tune, tmp_path):
    with pytest.raises(red_jax.UserError, match="lora_rank needs a Llama"):
        fine_tune("run", {"model.init_from": ""})
    with pytest.raises(red_jax.UserError, match="decoder-only model"):
        fine_tune("run", {"predictor.init_from": tmp_path / "llama"})
