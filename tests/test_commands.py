"""The commands, run as a user runs them."""

import json
import pathlib
import shutil
import subprocess
import sys

import pytest

import red_jax
from red_jax import labels
from tests import processes, toys


def steps(folder):
    return [
        (line["step"], line["loss"])
        for line in toys.json_lines((folder / "metrics.jsonl").read_text())
    ]


def test_training_leaves_a_model_a_card_checkpoints_and_falling_losses(first_run):
    folder, result = first_run
    assert result.stdout == f"{folder / 'model'}\n"
    assert "size tiny" in result.stderr and "only a demonstration" in result.stderr
    assert {path.name for path in (folder / "model").iterdir()} == {
        "README.md",
        "model.json",
        "training_prompts.npy",
        *toys.KINDS,
    }
    card = (folder / "model" / "README.md").read_text()
    assert "no substitute for care" in card and "The screens miss" in card
    assert (folder / "checkpoints" / "60").is_dir()
    assert steps(folder)[-1][0] == 60 and steps(folder)[-1][1] < 0.8 * steps(folder)[0][1]


@pytest.mark.system
def test_a_killed_run_can_be_loaded_and_resumes_to_the_same_losses_reusing_every_stage(
    train, start, workdir, tmp_path
):
    flags = "--config.train.max_steps=60", "--config.train.checkpoint_every=10"
    process = start("train", *processes.TINY, f"--workdir={tmp_path}", *flags)
    process.wait_until(lambda: any(tmp_path.glob("checkpoints/[1-9]0")))
    process.kill()
    process.wait()
    assert not (tmp_path / "model").exists()
    assert len(red_jax.load(tmp_path).label(["Hello."])) == 1

    # With no size given, the run keeps the one that it took.
    result = train(tmp_path, *flags, config="configs/epimeed_plus.py")
    assert "generator: resuming from step" in result.stderr and "done in" not in result.stderr
    assert steps(tmp_path) == steps(workdir)


def test_a_work_folder_is_private_and_its_models_can_be_published(workdir, _isolated):
    assert workdir.stat().st_mode & 0o077 == 0
    found = [*workdir.glob("model/**/*"), *workdir.glob("best/**/*")]
    for path in filter(pathlib.Path.is_file, found):
        for local in (workdir.parent, _isolated, processes.ROOT):
            assert bytes(local) + b"/" not in path.read_bytes(), path
    parts = [workdir / "model" / kind for kind in toys.KINDS]
    assert {path.stat().st_mode for path in parts} == {(workdir / "model").stat().st_mode}


def test_another_runs_folder_is_refused_and_left_alone(train, workdir):
    def contents():
        return {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file()}

    before = contents()
    result = train(workdir, config="configs/meed.py:tiny", status=1)
    assert "config.model.communication_embedding was True and is now False" in result.stderr
    assert contents() == before


def test_generate_answers_each_input_in_order_from_a_moved_model(command, workdir, tmp_path):
    model = shutil.copytree(workdir / "model", tmp_path / "moved here")
    table = tmp_path / "prompts.csv"
    table.write_text("id;Worry\nz;I lost my job 😿\na;" + "So tired. " * 200 + "\n", "utf-8-sig")
    flags = (
        f"--input={table}",
        "--columns=prompt=Worry",
        "--intent=consoling",
        "--beam_size=3",
        "--raw",
    )
    lines = toys.json_lines(command("generate", f"--model={model}", *flags).stdout)
    assert [(x["id"], x["intent"], x["truncated"]) for x in lines] == [
        ("z", "consoling", False),
        ("a", "consoling", True),
    ]
    assert all(line["reply"] and line["score"] < 0 for line in lines)


def test_label_writes_the_same_dialogues_filled_in(command, workdir, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(json.dumps({"id": "d", "turns": [{"text": "Hi.", "label": "proud"}, "Why?"]}))
    command("label", f"--model={workdir}", f"--input={source}", f"--output={output}")
    ((speaker, listener),) = (line["turns"] for line in toys.json_lines(output.read_text()))
    assert speaker == {"role": "speaker", "text": "Hi.", "label": "proud"}
    assert listener["label"] in labels.LABELS and tuple(listener["empathy"]) == labels.MECHANISMS


APPEND_WHILE_LABELLING = """
import runpy, sys, types, red_jax
from red_jax.corpora import jsonl

def label(dialogues, relabel, probabilities):
    with open(sys.argv[-1].removeprefix("--output="), "a") as file:
        file.write(sys.stdin.read())
    return list(map(jsonl.to_json, dialogues))

red_jax.load = lambda _: types.SimpleNamespace(label=label, labeller_notice=None)
runpy.run_module("red_jax.label", run_name="__main__")
"""


@pytest.mark.parametrize("appended", ["", '{"id": "late", "turns": ["Hello."]}\n'])
def test_label_replaces_its_input_only_if_nothing_was_appended_meanwhile(tmp_path, appended):
    path, line = tmp_path / "in.jsonl", '{"id": "d", "turns": ["Hi.", "Why?"]}\n'
    path.write_text(line)
    flags = "--model=stand-in", f"--input={path}", f"--output={path}"
    words = [sys.executable, "-c", APPEND_WHILE_LABELLING, *flags]
    result = subprocess.run(words, input=appended, capture_output=True, text=True)
    if appended:
        assert result.returncode == 1 and "Another program has written" in result.stderr
        assert path.read_text() == line + appended
    else:
        assert result.returncode == 0 and '"role": "speaker"' in path.read_text()


@pytest.mark.parametrize("name", ["generate", "label"])
def test_an_output_never_replaces_the_input_or_the_model(command, tmp_path, name):
    for file in ("a.csv", "model.json"):
        (tmp_path / file).write_text("prompt\na")
    for file in ("a.csv", "model.json"):
        flags = f"--model={tmp_path}", f"--input={tmp_path}/a.csv", f"--output={tmp_path / file}"
        assert f"{file} is an input" in command(name, *flags, status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train"], "Name a config"),
        (["generate", "--model=m", "--text=  "], "is empty"),
        (["generate", "--model=m", "--text=My", "cat"], "quote any text"),
        (["generate", "--model=m", "--text=Hi", "--beam_size=wide"], "beam_size"),
        (["label", "--model=m", "--input=absent.csv"], "absent.csv"),
    ],
)
def test_a_mistake_gets_one_line(command, words, message):
    result = command(*words, status=1)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_a_flag_file_reaches_the_config(command, tmp_path):
    flags = tmp_path / "flags"
    flags.write_text(
        f"--config=configs/meed.py:tiny\n--workdir={tmp_path}\n--config.model.heads=7\n"
    )
    assert "multiple of heads (7)" in command("train", f"--flagfile={flags}", status=1).stderr


def _stderr_of_a_command_that_runs(expression):
    program = (
        f"import jax.numpy as jnp; from red_jax import cli; cli.run(lambda words: {expression})"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 1
    return result.stderr


def test_running_out_of_device_memory_says_what_to_change():
    said = _stderr_of_a_command_that_runs("jnp.zeros(2**48).block_until_ready()")
    assert "ran out of memory" in said and "microbatch_rows" in said and "Traceback" not in said


def test_any_other_fault_keeps_its_traceback():
    assert "Traceback" in _stderr_of_a_command_that_runs("int('one')")
