"""Runs the first block of these pages of the manual, on small stand-ins for the files it names."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests import processes, reddit

FORMATS = processes.ROOT / "tests" / "formats"
MODEL = FORMATS / "2-own-intents" / "model"
# The included model and the screens' encoders need downloads, which the tests cannot make.
OFFLINE = f"--model={MODEL}", "--nolearned_screen"


def opening(page):
    text = (processes.ROOT / "docs" / f"{page}.md").read_text("utf-8")
    return re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[0]


def run(script, folder, typed=""):
    """Runs shell commands with this checkout's code, and returns their standard output."""
    python = shlex.quote(sys.executable)
    names = f'python() {{ {python} "$@"; }}\nred-data() {{ python -m data_pipeline.cli "$@"; }}\n'
    variables = os.environ | {"PYTHONPATH": str(processes.ROOT), "JAX_PLATFORMS": "cpu"}
    words = ["bash", "-ec", names + script]
    result = subprocess.run(
        words, cwd=folder, env=variables, input=typed, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_cloud_example_prints_its_request():
    assert "queued-resources create red " in run(opening("cloud"), processes.ROOT)


def test_the_data_example_converts_a_table(tmp_path):
    (tmp_path / "chats.csv").write_text("Worry,response,label\nMy cat died.,I'm sorry.,pets\n")
    run(opening("data"), tmp_path)
    assert "My cat died." in (tmp_path / "chats.jsonl").read_text()


def test_the_red_example_builds_a_dialogue_from_each_thread(tmp_path):
    reddit.save(tmp_path / "dumps" / "sad.jsonl", reddit.many(5))
    run(opening("red"), tmp_path)
    assert len((tmp_path / "red.jsonl").read_text().splitlines()) == 5


def test_the_export_example_writes_a_gguf_file(tmp_path):
    shutil.copytree(MODEL, tmp_path / "runs" / "epimeed_plus_smollm" / "model")
    run(opening("export"), tmp_path)
    assert (tmp_path / "exported" / "model.gguf").exists()


def test_the_rating_example_creates_serves_and_reports_a_study(serving, tmp_path):
    shutil.copytree(FORMATS / "4-evaluation", tmp_path / "runs" / "evaluation")
    create, serve, report = opening("rating").replace("=runs/", f"={tmp_path}/runs/").splitlines()
    run(create, tmp_path)
    serving(*serve.removeprefix("python -m red_jax.").split())
    run(report, tmp_path)
    assert (tmp_path / "runs" / "study" / "report.html").exists()


@pytest.mark.system
def test_the_hosts_example_passes(tmp_path):
    run(opening("hosts"), tmp_path)


@pytest.mark.system
def test_the_safety_example_answers_a_crisis_with_the_countrys_helplines(tmp_path):
    script = f"{opening('safety').strip()} {shlex.join(OFFLINE)}"
    assert "Samaritans" in run(script, tmp_path, "I want to kill myself.\n")


@pytest.mark.system
def test_the_serving_example_starts_a_server(serving):
    serving(*opening("serving").removeprefix("python -m red_jax.").split(), *OFFLINE)


@pytest.mark.system
def test_the_included_example_replies_and_labels(tmp_path):
    (tmp_path / "chats.csv").write_text("prompt,response\nMy cat died.,I'm sorry.\n")
    generate, label = opening("included").splitlines()
    printed = run(f"{generate} {shlex.join(OFFLINE)}\n{label} {OFFLINE[0]}", tmp_path)
    assert '"reply"' in printed and '"reactions_probability"' in printed
