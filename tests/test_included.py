"""The included model: its own files, and a tiny one that is packed as it is."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy

import red_jax
from experiments import include
from red_jax.checkpoints import saved_model
from red_jax.config import config_flags
from red_jax.pipeline import stages
from tests import hub, in_process, llama_files, toys

CONVERSATION = ["Bad day.", "I'm sorry. What happened?"]


def write_bert(folder):
    folder.mkdir()
    toys.tokenizer("wordpiece").save(folder)
    sizes = {"vocab_size": 600, "max_position_embeddings": 128, "hidden_size": 8}
    sizes |= {"num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"} | sizes))
    rows = {"word": 600, "position": 128, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, 8) for name, n in rows.items()}
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    norms = [f"encoder.layer.0.{name}output.LayerNorm" for name in ("attention.", "")]
    for name in [*(f"encoder.layer.0.{name}" for name in dense), *norms, "embeddings.LayerNorm"]:
        shapes |= {f"{name}.weight": (8,) if "Norm" in name else (8, 8), f"{name}.bias": (8,)}
    rng = np.random.default_rng(0)
    tensors = {name: np.float32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def test_its_weights_are_small_and_its_bases_are_pinned():
    saved, package = saved_model.find("included"), saved_model.INCLUDED_FOLDER.parent
    assert saved.parts == ("emobert", "epitome", "generator")
    for kind in saved.parts:
        spec = json.loads((saved.part(kind) / "part.json").read_text())
        assert re.fullmatch(r"[\w/.-]+@[0-9a-f]{40}", spec["base"])
    files = [*saved.folder.rglob("*"), *package.rglob("*.npz")]
    assert sum(file.stat().st_size for file in files if file.is_file()) < 20e6


@pytest.mark.parametrize(
    ("size", "words", "begun", "lent"),
    [
        ("small", [], {}, ["included", "included"]),
        ("paper", ["--config.epitome.train.epochs=1"], {}, ["included", ""]),
        ("small", ["--config.emobert.trained=mine"], {"epitome": {"corpus": "a"}}, ["mine", ""]),
        ("small", ["--config.data.source=starter"], {}, ["", ""]),
        ("tiny", [], {}, ["", ""]),
    ],
)
def test_training_on_real_data_takes_its_labellers_unless_it_has_its_own(size, words, begun, lent):
    path, _ = config_flags.locate("configs/meed.py")
    config = config_flags.load(path, size, ["--config.data.source=chats.csv", *words])
    chosen = stages._with_included_labellers(config, config, begun)
    assert [chosen.emobert.trained, chosen.epitome.trained] == lent


def test_a_packed_model_fetches_its_bases_and_acts_as_the_trained_one(
    tmp_path, monkeypatch, caplog
):
    bases = {"a/bert": write_bert(tmp_path / "bert"), "a/llama": llama_files.write(tmp_path / "l")}
    keys = {"model.init_from": "a/llama", "predictor.enabled": False}
    keys |= {"epitome.model.cross_encoder": True, "decoding.rerank": False}
    for stage in "emobert.", "epitome.", "":
        keys = {f"{stage}model.init_from": "a/bert", f"{stage}model.lora_rank": 2} | keys
        keys |= {f"{stage}train.max_steps": 3, f"{stage}train.learning_rate": 0.1}
        keys[f"{stage}train.validation_examples"] = 4
    train = in_process.trainer("configs/epimeed_plus_smollm.py:tiny", keys, tmp_path)
    with hub.serving(bases, monkeypatch):
        trained = saved_model.find(train("run", {}))
        assert "Downloading a/llama (0.0 GB), once." in caplog.text
        monkeypatch.setattr(saved_model, "INCLUDED_FOLDER", tmp_path / "included")
        include.pack(dict.fromkeys(trained.parts, trained), tmp_path / "included")
    assert not list((tmp_path / "included").rglob("*.safetensors"))

    # The hub is gone, so this also shows that it works offline.
    whole, packed = (red_jax.load(*x, learned_screen=False) for x in ([trained.folder], []))
    assert packed.network("generator").hardware.int8
    assert packed.label([CONVERSATION]) == whole.label([CONVERSATION])
    assert packed.probabilities("Bad day.")["emotion"] == pytest.approx(
        whole.probabilities("Bad day.")["emotion"], abs=1e-3
    )
    controls = {"intent": "consoling", "empathy_level": 2}
    found, wanted = (model.score(*CONVERSATION, **controls).score for model in (packed, whole))
    assert found == pytest.approx(wanted, abs=0.02)
    assert packed.reply("Bad day.", raw=True, max_length=4).text
