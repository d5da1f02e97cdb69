"""`red_jax.load` from a step, a bucket and the hub."""

import json
import pathlib
import shutil

import jax
import numpy as np
import pytest

import red_jax
from red_jax.checkpoints import saved_model, store
from red_jax.system import folders
from tests import hub

FORMATS = pathlib.Path(__file__).parents[1] / "formats"
RUN = FORMATS / "2" / "run"


def weights(path, **options):
    model = red_jax.load(path, **options)
    return jax.device_get({kind: model.part(kind).params for kind in model.parts})


def same(ours, theirs):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, ours, theirs)))


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_checkpoint_has_the_weights_that_were_kept_at_its_step(version, tmp_path):
    run = shutil.copytree(FORMATS / version / "run", tmp_path / "run")
    expected = weights(run)
    (run / "best/generator/weights/100").rename(run / "best/generator/weights/7")
    (unfinished := run / "checkpoints/200.orbax-checkpoint-tmp").mkdir()
    assert same(weights(run, step=100), expected) and same(weights(run, step=7), expected)
    assert unfinished.exists()
    with pytest.raises(red_jax.UserError, match=r"no checkpoint of step 200\. It has: 7, 100\."):
        red_jax.load(run, step=200)
    shutil.rmtree(run / "checkpoints/100/arrays")
    with pytest.raises(red_jax.UserError, match="is damaged"):
        red_jax.load(run, step=100)


def test_a_step_replaces_the_best_weights_of_the_trained_part_alone_in_a_bucket_too(tmp_path):
    run = shutil.copytree(FORMATS / "1" / "run", tmp_path / "run")
    expected = weights(run)
    expected["generator"] = jax.tree.map(lambda x: x + 1, expected["generator"])
    writer = store.BackgroundWriter()
    state = {"params": expected["generator"], "step": np.int32(150)}
    store.CheckpointStore(run / "checkpoints", writer).save(150, state, {"step": 150})
    writer.close()
    folders.at("gs://steps").send(run, "run")
    assert same(weights(run / "checkpoints" / "150"), expected)
    assert same(weights("gs://steps/run", step=150), expected)
    assert same(weights("gs://steps/run"), weights(run))
    with pytest.raises(red_jax.UserError, match=r"It has: 100, 150\."):
        red_jax.load("gs://steps/run", step=1)


def test_a_hub_name_gives_the_model_runs_none_of_its_code_and_then_works_offline(
    tmp_path, monkeypatch
):
    published, trace = shutil.copytree(RUN / "best", tmp_path / "published"), tmp_path / "ran"
    (published / "loss.py").write_text(f"open({str(trace)!r}, 'w')")
    manifest = json.loads((published / "model.json").read_text())
    manifest["config"]["loss"]["function"] = f"{published}/loss.py:loss"
    (published / "model.json").write_text(json.dumps(manifest))
    with hub.serving({"someone/kind-model": published}, monkeypatch) as requested:
        assert same(weights("someone/kind-model"), weights(published))
        assert red_jax.load(f"hf://someone/kind-model@{hub.COMMIT}").parts[-1] == "generator"
    assert not trace.exists() and not any(path.endswith(".py") for path in requested)
    assert same(weights("someone/kind-model"), weights(RUN))


def test_a_wrong_name_says_why_and_a_mistyped_folder_asks_no_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with hub.serving({"someone/llama": FORMATS / "2" / "llama"}, monkeypatch) as requested:
        for path in ("runs/absent", "models/absent", "./someone/llama"):
            with pytest.raises(red_jax.UserError, match=r"There is no folder.*Name a saved model"):
                red_jax.load(path)
        assert not requested
        for name in ("someone/absent", "someone/llama@absent"):
            with pytest.raises(red_jax.UserError, match="could not be fetched"):
                red_jax.load(name)
        with pytest.raises(red_jax.UserError, match="not a red_jax model"):
            saved_model.find("someone/llama")
        assert red_jax.load("someone/llama").parts == ("generator",)
