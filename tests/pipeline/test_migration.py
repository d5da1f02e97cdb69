"""Work folders and saved models from before the defaults and the starter corpus changed."""

import json
import pathlib

import pytest

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.config import config_flags, settings
from red_jax.config.recipes import Recipe, choose
from red_jax.corpora import sources
from red_jax.pipeline import migration, workdir
from red_jax.sweeps import grid, results
from red_jax.system import folders

# What `make train` recorded at format 1.
RECORD = pathlib.Path(__file__).parents[1] / "formats" / "1-cpu-run.json"
STORED = json.loads(RECORD.read_text())


def resumed(folder, *words):
    config = config_flags.load(*config_flags.locate("configs/epimeed_plus.py:cpu"), words)
    folder = folders.at(folder)
    flagged = dict(config_flags.overrides(words))
    config = migration.with_stored_defaults(workdir.read(folder), config, flagged)
    workdir.check(folder, config)
    return config


@pytest.fixture
def old(tmp_path):
    (tmp_path / "run.json").write_bytes(RECORD.read_bytes())
    return tmp_path


def test_the_same_command_resumes_with_the_old_shape_corpus_and_recipe_every_time(old):
    for _ in range(2):
        config = resumed(old)
        assert (config.model.width, config.tokenizer.name) == (300, "FacebookAI/roberta-base")
        assert not config.decoding.rerank and not config.data.keep_both_ends
        for source in (config.data.source, config.labeller_data("epitome").source):
            assert sources.fingerprint(source) == STORED["inputs"]["generator"]["corpus"]
        assert choose("generator", "cpu", config.data.source) == Recipe(
            16, 1e-3, epochs=14, warmup=0.06, keep="last", swap_words=0.3, dropout=0.0
        )
        with workdir.hold(folders.at(old), config, STORED["inputs"]):
            assert json.loads((old / "run.json").read_text())["format"] == 3


def test_a_run_of_format_2_keeps_its_splits_and_a_new_one_divides_by_the_opening(old):
    assert resumed(old / "new").data.split_by == "opening"
    given = resumed(old / "new").model_dump()
    for data in (given["data"], given["emobert"]["data"], given["epitome"]["data"]):
        del data["split_by"]
    (old / "run.json").write_text(json.dumps({"format": 2, "config": given, "inputs": {}}))
    for _ in range(2):
        config = resumed(old)
        assert config.data.split_by == config.epitome.data.split_by == "id"
        with workdir.hold(folders.at(old), config, {}):
            pass


def test_a_flag_still_counts_and_a_new_folder_gets_the_new_defaults(old):
    new = resumed(old / "new")
    assert new.data.source == "starter" and new.decoding.rerank and new.data.keep_both_ends
    assert resumed(old, "--config.decoding.rerank").decoding.rerank
    with pytest.raises(errors.UserError, match="width was 300"):
        resumed(old, f"--config.model.width={new.model.width}")


def test_an_old_model_names_the_corpus_that_it_had_and_its_sweep_trial_stays_finished(tmp_path):
    vary = ["train.seed=0"]
    (trial,) = grid.trials(
        ["configs/epimeed_plus.py:cpu"], vary, [], folders.any_path(str(tmp_path))
    )
    facts = trial.folder / "model/generator/weights/9/facts"
    facts.mkdir(parents=True)
    (facts / "metadata").write_text('{"step": 9, "validation": {"loss": 1.0}}')
    (trial.folder / "run.json").write_bytes(RECORD.read_bytes())
    manifest = json.loads((RECORD.parent / "1/run/best/model.json").read_text())
    (trial.folder / "model/model.json").write_text(
        json.dumps(manifest | {"config": STORED["config"]})
    )
    assert settings.from_config(saved_model.find(trial.folder).config).data.source == "starter_v1"
    assert results.read(trial).finished
