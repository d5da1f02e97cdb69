"""Files that a release wrote. Every later release must pass this, with `1/` as it is."""

import dataclasses
import json
import pathlib
import shutil

import pytest

import red_jax
from red_jax.corpora import builder, jsonl, sources
from tests import toys
from tests.formats import resuming

STORED = pathlib.Path(__file__).with_name("1")
DIALOGUES = toys.json_lines((STORED / "exported.jsonl").read_text("utf-8"))
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ["dialogues.jsonl", "exported.jsonl", "dataset"])
def test_dialogues_are_read_whole(name):
    read = [json.loads(jsonl.dumps(dialogue)) for dialogue in sources.read(str(STORED / name))]
    assert sorted(read, key=lambda dialogue: dialogue["id"]) == toys.in_newest_format(DIALOGUES)


def test_a_builder_opens_the_dataset_with_its_own_features(tmp_path):
    shutil.copytree(STORED / "dataset", tmp_path / "red_jax_dialogues" / "1.0.0")
    splits = builder.RedJaxDialogues({}, data_dir=tmp_path).as_data_source()
    found = sorted(one["id"].decode() for split in splits.values() for one in split)
    assert found == [dialogue["id"] for dialogue in DIALOGUES]


def test_the_saved_model_gives_the_same_replies_and_labels():
    model = red_jax.load(STORED / "run" / "best")
    for reply, expected in zip(
        model.replies(DIALOGUES, raw=True), EXPECTED["replies"], strict=True
    ):
        found = dataclasses.asdict(reply)
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert model.label(DIALOGUES, relabel=True) == toys.in_newest_format(EXPECTED["labelled"])


def test_the_checkpoint_resumes_to_the_same_loss(command, tmp_path):
    loss = resuming.loss_at_step_110(command, STORED, tmp_path)
    assert loss == pytest.approx(EXPECTED["loss at step 110"], rel=1e-3)
