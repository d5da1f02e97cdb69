import json
import pathlib
import subprocess
import sys

import pytest

import red_jax
from tests import reddit


def red_data(*words):
    command = [sys.executable, "-m", "data_pipeline.cli", *words]
    root = pathlib.Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")


def test_the_installed_commands_help_lists_its_subcommands_and_flags():
    script = pathlib.Path(sys.executable).with_name("red-data")
    shown = subprocess.run([script, "--help"], capture_output=True, encoding="utf-8").stdout
    for expected in ("red-data build ", "red-data export ", "--subreddits:", "--columns:"):
        assert expected in shown


def test_export_writes_dialogues_to_standard_output_and_counts_to_standard_error(tmp_path):
    (tmp_path / "a.csv").write_text("Worry,reply\nÇa va mal.,Oh no.\n\n", encoding="utf-8")
    result = red_data("export", f"--input={tmp_path}/a.csv", "--columns=prompt=Worry")
    assert json.loads(result.stdout)["turns"] == [
        {"role": "speaker", "text": "Ça va mal."},
        {"role": "listener", "text": "Oh no."},
    ]
    assert result.stderr.splitlines() == [
        "Dialogues exported: 1",
        "Dialogues by split: train: 1",
        "Text encoding: UTF-8",
        "Fields used: prompt=Worry, response=reply",
        "Blank rows skipped: 1",
    ]


def test_exporting_an_export_changes_nothing(tmp_path):
    red_data("export", "--input=starter", f"--output={tmp_path}/a.jsonl")
    again = red_data("export", f"--input={tmp_path}/a.jsonl")
    assert again.stdout == (tmp_path / "a.jsonl").read_text(encoding="utf-8") != ""


def test_a_failed_export_leaves_no_file(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"turns": ["a"]}\n{"turns": []}\n')
    result = red_data("export", f"--input={tmp_path}/a.jsonl", f"--output={tmp_path}/b.jsonl")
    assert "a.jsonl, line 2" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.system
def test_a_dump_becomes_a_model_that_replies(tmp_path, train):
    records = list(reddit.many(40))
    reddit.save(tmp_path / "RS_2020-01.zst", [one for one in records if "title" in one])
    reddit.save(tmp_path / "RC_2020-01.zst", [one for one in records if "body" in one])
    built = red_data("build", f"--input={tmp_path}/R?_*.zst", f"--output={tmp_path}/red")
    assert (built.returncode, built.stdout) == (0, ""), built.stderr
    assert "Records read: 160; kept: " in built.stderr

    source = f"--config.data.source={tmp_path}/red"
    train(tmp_path / "run", source, "--config.train.max_steps=60")
    reply = red_jax.load(tmp_path / "run").reply(reddit.OPENING, raw=True)
    assert reply.text in {one.get("body") for one in records}


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["exprot"],
        ["export"],
        ["export", "--input=none.csv"],
        ["export", "--input=starter", "--seed=1"],
        ["build", "--input=dumps", "--output=red", "--profanity_threshold=95"],
        ["export", "--input=starter", "x"],
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit(words):
    result = red_data(*words)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
