"""What a saved model records, and training again from it."""

import json
import pathlib
import shutil

import jax
import numpy as np
import pytest

import red_jax
from red_jax.checkpoints import saved_model
from red_jax.config import config_flags
from red_jax.corpora import sources
from red_jax.pipeline import card, origins, retraining, stages
from red_jax.system import folders, provenance
from tests import processes

FORMATS = pathlib.Path(__file__).parents[1] / "formats"
pytestmark = pytest.mark.usefixtures("two_devices")


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(processes.ROOT)  # The stored models name their files from there.


def again(model, *keys):
    return retraining.load(f"{model}/model.json", [f"--config.{key}" for key in keys])


def test_a_model_records_its_software_seed_and_corpus(workdir):
    found, now = saved_model.find(workdir / "model").provenance, provenance.environment()
    assert all(found[key] == now[key] for key in ("red_jax", "python", "libraries"))
    assert found["devices"]["kinds"] == {"cpu": 1} and "later_starts" not in found
    assert found["corpus"]["fingerprint"] == sources.fingerprint("starter_v1")
    assert sum(found["corpus"]["dialogues"].values()) == len(list(sources.read("starter_v1")))
    assert (found["seed"], found["parts"]["epitome"]["seed"]) == (0, 12)


def test_a_format_1_model_trains_again_and_so_does_its_copy_to_the_same_weights(
    workdir, tmp_path, monkeypatch
):
    lender = shutil.copytree(workdir / "model", tmp_path / "lender")
    keys = [f"emobert.trained={lender}", f"epitome.trained={FORMATS}/2/run"]
    keys += ["train.max_steps=2", "model.label_embedding=0", "model.communication_in_decoder=0"]
    config = again(FORMATS / "1/run/best", *keys)
    assert config.model.width == 8 and not config.data.keep_both_ends
    first = stages.run(config, folders.at(tmp_path / "first"))
    shutil.rmtree(lender)
    second = stages.run(again(first), folders.at(tmp_path / "second"))
    ours, theirs = (red_jax.load(one).part("generator").params for one in (first, second))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, ours, theirs)))

    # The EPITOME comes through three models, of which the first two have no record.
    lines = pathlib.Path(second, "README.md").read_text().splitlines()
    emobert, epitome = (line for line in lines if line.startswith(("- emobert:", "- epitome:")))
    assert "starter corpus" in emobert and sources.fingerprint("starter_v1")[:12] in emobert
    assert "taken from another saved model" in epitome and "dialogues.jsonl" in epitome

    began = provenance.environment()
    monkeypatch.setattr(provenance, "environment", lambda: began | {"commit": "later"})
    stages.run(again(first), folders.at(tmp_path / "second"))
    found = saved_model.find(second).provenance
    assert found["commit"] == began["commit"]
    assert [start["commit"] for start in found["later_starts"]] == ["later"]


def test_a_card_does_not_guess_at_a_lender_that_another_model_has_replaced(workdir, tmp_path):
    folder = shutil.copytree(FORMATS / "2/run/best", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["config"]["emobert"]["trained"] = str(workdir)
    (folder / "model.json").write_text(json.dumps(manifest))
    assert "no record" in card._describe(origins._of_saved(saved_model.find(folder), "emobert"))


def test_what_a_run_worked_out_is_kept_unless_a_flag_changes_what_it_came_from(workdir):
    model = FORMATS / "2/run/best"
    kept = again(model)
    assert (kept.predictor.train.schedule_steps, kept.mesh.fsdp) == (101, None)
    longer = again(model, "predictor.train.epochs=9").predictor.train
    assert (longer.schedule_steps, longer.max_steps, longer.learning_rate) == (None, 20, 0.002)
    assert again(model, "data.source=starter_v1").predictor.train.learning_rate is None
    folders.at("gs://again").send(model, "model")
    assert again("gs://again/model").emobert.trained == "gs://again/model"


def test_another_corpus_is_named_and_a_manifest_is_never_run_as_a_program(workdir, monkeypatch):
    warnings = []
    monkeypatch.setattr(retraining._LOG, "warning", lambda *words: warnings.append(words))
    again(workdir / "model")
    assert not warnings
    again(workdir / "model", f"data.source={FORMATS}/1/dialogues.jsonl")
    assert "differs from the corpus" in warnings[0][0]
    with pytest.raises(red_jax.UserError, match=r"Name the corpus with --config\.data\.source"):
        again(workdir / "model", "data.source=absent.csv")
    with pytest.raises(red_jax.UserError, match=r"Only red_jax\.train takes model\.json"):
        config_flags.load(workdir / "model" / "model.json", None, [])
