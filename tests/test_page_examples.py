"""Runs the example that opens each page on training, and checks the keys that they name."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from flax import traverse_util

import red_jax
from red_jax import defaults
from tests import llama_files, processes


def page(name):
    return (processes.ROOT / "docs" / f"{name}.md").read_text("utf-8")


def example(name):
    return re.search(r"^```\w+\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)[1]


def run(name, folder, *flags):
    words = shlex.split(example(name).replace("\\\n", ""))
    variables = os.environ | {"PYTHONPATH": str(processes.ROOT), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, *words[1:], *flags]
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def config_keys():
    return set(traverse_util.flatten_dict(defaults.generator("tiny").to_dict(), sep="."))


@pytest.mark.parametrize("name", ["training", "decoders", "differences", "results", "tutorial"])
def test_every_key_that_a_page_names_exists(name):
    keys = config_keys()
    keys |= {key.removeprefix("epitome.") for key in keys}
    groups = "train|model|data|loss|decoding|mesh|tokenizer|predictor|emobert|epitome"
    named = set(re.findall(rf"(?:`|--config\.)((?:{groups})\.[\w.]*\w)[`=]", page(name)))
    others = {"model.json", "model.provenance", "emobert.py", "epitome.py"}
    assert named - others <= keys


def test_every_training_key_is_documented():
    text = page("training") + page("differences")
    elsewhere = "decoding.", "columns."  # In inference.md and data.md.
    names = {key.split(".")[-1] for key in config_keys() if not any(s in key for s in elsewhere)}
    assert {name for name in names if not re.search(rf"[`.]{name}[`=]", text)} == {"task"}


def test_the_architecture_example_prints_a_dialogues_roles(capsys):
    exec(example("architecture"), {})
    assert capsys.readouterr().out.startswith("[('speaker', ")


def test_the_decoder_example_replies(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "HuggingFaceTB").mkdir()
    llama_files.write(tmp_path / "HuggingFaceTB" / "SmolLM2-1.7B-Instruct")
    monkeypatch.setattr(red_jax, "load", functools.partial(red_jax.load, learned_screen=False))
    exec(example("decoders"), {})
    assert capsys.readouterr().out.strip()


@pytest.mark.system
def test_the_training_example_saves_a_model(tmp_path):
    run("training", tmp_path, *processes.BRIEF, "--config.train.max_steps=20")
    assert (tmp_path / "runs/tiny/model/model.json").exists()


@pytest.mark.system
def test_the_evaluation_example_writes_a_report(workdir, tmp_path):
    shutil.copytree(workdir, tmp_path / "runs/tiny")
    run("evaluation", tmp_path)
    assert (tmp_path / "reports/tiny/report.html").exists()


@pytest.mark.system
def test_the_analysis_example_writes_a_report(tmp_path):
    run("analysis", tmp_path)
    assert (tmp_path / "reports/starter/report.html").exists()


@pytest.mark.system
def test_the_differences_example_prints_a_recipe(tmp_path):
    assert "peak learning rate" in run("differences", tmp_path)


@pytest.mark.system
@pytest.mark.parametrize("name", ["results", "performance"])
def test_the_examples_that_need_downloads_have_valid_flags(name, tmp_path):
    if name == "performance":
        pytest.importorskip("torch")
    run(name, tmp_path, "--only_check_args")
