import json
import pathlib
import subprocess
import sys

import pytest


def red_data(*words):
    command = [sys.executable, "-m", "data_pipeline.cli", *words]
    root = pathlib.Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")


def test_export_writes_dialogues_to_standard_output_and_counts_to_standard_error(tmp_path):
    (tmp_path / "a.csv").write_text("Worry,reply\nÇa va mal.,Oh no.\n\n", encoding="utf-8")
    result = red_data("export", f"--input={tmp_path}/a.csv", "--columns=prompt=Worry")
    assert json.loads(result.stdout)["turns"] == [
        {"role": "speaker", "text": "Ça va mal."},
        {"role": "listener", "text": "Oh no."},
    ]
    assert result.stderr == "Dialogues exported: 1\nBlank rows skipped: 1\n"


def test_exporting_an_export_changes_nothing(tmp_path):
    red_data("export", "--input=starter", f"--output={tmp_path}/a.jsonl")
    again = red_data("export", f"--input={tmp_path}/a.jsonl")
    assert again.stdout == (tmp_path / "a.jsonl").read_text(encoding="utf-8") != ""


def test_a_failed_export_leaves_no_file(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"turns": ["a"]}\n{"turns": []}\n')
    result = red_data("export", f"--input={tmp_path}/a.jsonl", f"--output={tmp_path}/b.jsonl")
    assert "a.jsonl, line 2" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["exprot"],
        ["export"],
        ["export", "--input=none.csv"],
        ["export", "--input=starter", "x"],
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit(words):
    result = red_data(*words)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
