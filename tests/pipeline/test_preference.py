"""Preference training, from a file of pairs to a model that prefers what was chosen."""

import json
import math

import pytest

import red_jax
from red_jax.checkpoints import saved_model
from tests import in_process, llama_files, processes, toys

FORMATS = processes.ROOT / "tests" / "formats"
SAID, CHOSEN, REJECTED = "Bad day.", "What happened?", "Cheer up."
pytestmark = pytest.mark.usefixtures("two_devices")


@pytest.fixture
def prefer(tmp_path):
    pairs = [
        {"prompt": f"{SAID} {'Rain. ' * n}", "chosen": CHOSEN, "rejected": REJECTED, "split": split}
        for n, split in enumerate(["train"] * 6 + ["validation"] * 2)
    ]
    (source := tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    usual = {"data.source": source, "train.learning_rate": 0.01, "train.schedule_steps": 10}
    usual |= {"train.max_steps": 10, "train.log_every": 1, "loss.chosen_weight": 0}
    return in_process.trainer("configs/dpo.py:tiny", usual, tmp_path)


def log(folder):
    return toys.json_lines((folder / "metrics.jsonl").read_text())


def gap(folder):
    scores = red_jax.load(folder).batch_scores([SAID] * 2, [CHOSEN, REJECTED], empathy_level=2)
    return scores[0].log_probability - scores[1].log_probability


@pytest.mark.parametrize("stored", ["1/run/best", "2-own-intents/model"])
def test_a_stored_generator_starts_at_its_reference_and_learns_the_preference(prefer, stored):
    run = prefer("run", {"model.init_from": FORMATS / stored, "decoding.seed": 7})
    first, *_, last = log(run)
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-4) and abs(first["margin"]) < 1e-4
    assert last["accuracy"] == last["validation_accuracy"] == 1 and last["validation_margin"] > 0.1
    assert gap(run) > gap(FORMATS / stored) + 1
    before, after = (saved_model.find(model) for model in (FORMATS / stored, run / "model"))
    assert after.parts == before.parts and after.config["decoding"]["seed"] == 7
    assert after.config["decoding"]["max_length"] == before.config["decoding"]["max_length"]


def test_adapters_go_on_training_and_a_resumed_run_on_a_mesh_agrees(prefer, workdir, tmp_path):
    keys = {"data.source": tmp_path / "pairs.jsonl", "predictor.enabled": False}
    keys |= {"emobert.trained": workdir, "epitome.trained": workdir, "train.max_steps": 2}
    keys |= {"model.init_from": llama_files.write(tmp_path / "llama"), "model.lora_rank": 4}
    first = in_process.trainer("configs/epimeed_plus_smollm.py:tiny", keys, tmp_path)("first", {})
    start = {"model.init_from": first / "model", "loss.chosen_weight": 0.2}
    whole = prefer("whole", start)
    prefer("halves", start | {"train.max_steps": 5})
    assert log(prefer("halves", start))[-1]["loss"] == log(whole)[-1]["loss"]
    divided = prefer("divided", start | {"mesh.fsdp": 2})
    assert log(divided)[-1]["margin"] == pytest.approx(log(whole)[-1]["margin"], rel=1e-3)
    bases = (model / "model/generator/base/model.safetensors" for model in (first, whole))
    assert len({base.read_bytes() for base in bases}) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.init_from": ""}, "goes on from a saved generator"),
        ({"model.init_from": FORMATS / "2/llama"}, "not a red_jax model"),
        ({"data.response_length": 50}, "response_length cannot change"),
        ({"data.source": "starter"}, "has no rejected replies"),
    ],
)
def test_a_mistake_is_refused_before_training(prefer, tmp_path, keys, message):
    with pytest.raises(red_jax.UserError, match=message):
        prefer("run", {"model.init_from": FORMATS / "1/run/best"} | keys)
    assert not (tmp_path / "run").exists()
