import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from red_jax import UserError
from red_jax.checkpoints import parts, saved_model
from red_jax.exporting import folder
from tests import processes
from tests.exporting.saved_decoders import FORMATS, edit

DECODER = FORMATS / "2" / "run"  # A work folder, whose decoder has LoRA adapters.
FILES = {
    *("README.md", "chat_template.jinja", "config.json", "generation_config.json"),
    *("model.safetensors", "red_jax.json", "tokenizer.json", "tokenizer_config.json"),
}


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(DECODER / "best", tmp_path / "model")


def names(path):
    return {one.name for one in path.iterdir()}


def test_the_command_exports_the_merged_weights_without_pytorch(command, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    output = tmp_path / "new" / "my export"
    result = command("export", f"--model={DECODER}", f"--output={output}")
    assert result.stdout == f"{output}\n" and "not included" in result.stderr
    assert names(output) == FILES and names(output.parent) == {"my export"}
    assert len({file.stat().st_mode for file in output.iterdir()}) == 1

    source = DECODER / "best" / "generator"
    adapter = parts.read_params(source, parts.read(source))["lora"]["up"]
    start, exported = (
        safetensors.numpy.load_file(path / "model.safetensors")
        for path in (FORMATS / "2" / "llama", output)
    )
    assert exported.keys() == start.keys()
    changed = {name for name in start if not np.array_equal(start[name], exported[name])}
    assert changed == {name for name in start if "_proj" in name}
    name, change_DP = "model.layers.1.mlp.up_proj.weight", adapter["down"][1] @ adapter["up"][1]
    np.testing.assert_allclose(exported[name], start[name] + change_DP.T, atol=1e-6)

    assert (output / "red_jax.json").read_text() == (DECODER / "best" / "model.json").read_text()
    card = (output / "README.md").read_text()
    assert "crisis screen and reply screen are not included" in card
    assert "`tests/formats/2/llama`" in card and "its licence is not known" in card


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("gguf", {"model.gguf", "Modelfile", "README.md", "red_jax.json"}),
        (
            "peft",
            FILES - {"config.json", "model.safetensors"}
            | {"adapter_config.json", "adapter_model.safetensors"},
        ),
    ],
)
def test_the_command_writes_the_other_formats(command, tmp_path, format, expected):
    model = FORMATS / "2-own-intents" / "model"
    result = command("export", f"--model={model}", f"--output={tmp_path}", f"--format={format}")
    assert names(tmp_path) == expected and len(result.stderr.splitlines()) == 1
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    assert "crisis screen and reply screen are not included" in (tmp_path / "README.md").read_text()
    with pytest.raises(UserError, match="is an export"):
        saved_model.find(tmp_path)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"candidates": 8}, {"do_sample": False}),
        ({"candidates": 1}, {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": 0}),
        (
            {"method": "beam", "beam_size": 4, "stop": "certain"},
            {"do_sample": False, "num_beams": 4, "length_penalty": 1, "early_stopping": "never"},
        ),
    ],
)
def test_decoding_follows_the_saved_config_and_ends_at_the_end_token(model, saved, expected):
    edit(model / "model.json", "config", "decoding", **saved)
    output = folder.write(model, model.with_name("out"))
    always = {"eos_token_id": 2, "pad_token_id": 2, "suppress_tokens": [0, 1]}
    always |= {"min_new_tokens": 1, "max_new_tokens": 100}
    assert json.loads((output / "generation_config.json").read_text()) == always | expected


def test_the_card_keeps_the_saved_cards_origins_but_not_its_figures_for_the_screens(model, workdir):
    shutil.copy(workdir / "model" / "README.md", model)
    card = (folder.write(model, model.with_name("out")) / "README.md").read_text()
    saved = (model / "README.md").read_text()
    assert saved[saved.index("## What it learned from") : saved.index("## Safety")].strip() in card
    assert "DiaSafety" in saved and "DiaSafety" not in card


def test_a_finished_work_folder_gives_its_saved_models_origins(model, tmp_path):
    model.rename(tmp_path / "best")
    model.mkdir()
    (model / "README.md").write_text("# A card\n\n## What it learned from\n\nCC BY-NC 4.0.\n")
    assert "CC BY-NC 4.0" in (folder.write(tmp_path, tmp_path / "out") / "README.md").read_text()


def test_a_labeller_alone_is_refused(model):
    edit(model / "model.json", parts=["emobert"])
    with pytest.raises(UserError, match="exactly: it has no generator, only emobert"):
        folder.write(model, model.with_name("out"))


def test_an_encoder_decoder_is_refused(tmp_path):
    with pytest.raises(UserError, match="exactly: its generator is an encoder-decoder"):
        folder.write(FORMATS / "1" / "run", tmp_path / "out")
    assert not names(tmp_path)


def test_nothing_is_written_over_or_into_a_model_or_other_files(model, tmp_path):
    (tmp_path / "link").symlink_to(model)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for taken in (model, tmp_path, model / "model.json", tmp_path / "link"):
        with pytest.raises(UserError, match="an export replaces nothing"):
            folder.write(model, taken)
    with pytest.raises(UserError, match="inside the saved model"):
        folder.write(model, tmp_path / "link" / "generator" / "weights" / "200")
    with pytest.raises(UserError, match="must be on this machine"):
        folder.write(model, "gs://stand-in/out")
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_folder_of_hidden_files_is_filled_in_place(tmp_path, monkeypatch):
    (tmp_path / ".gitattributes").write_text("Mine.")
    monkeypatch.chdir(tmp_path)
    folder.write(DECODER, ".")
    assert names(tmp_path.cwd()) == FILES | {".gitattributes"}


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_export_leaves_nothing(model, tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    (model / "generator" / "base.safetensors").write_bytes(b"")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="missing or damaged"):
        folder.write(model, tmp_path / "out")
    assert set(tmp_path.rglob("*")) == before


def test_a_file_that_appears_during_the_export_is_kept(tmp_path, monkeypatch):
    def write_card(*_):
        (tmp_path / "README.md").write_text(".")
        return ""

    monkeypatch.setattr(folder.card, "write", write_card)
    with pytest.raises(UserError, match="an export replaces nothing"):
        folder.write(DECODER, tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["."]


def test_a_killed_export_leaves_nothing_among_the_files_to_publish(tmp_path):
    (tmp_path / "out" / ".git").mkdir(parents=True)
    flags = f"--model={DECODER}", f"--output={tmp_path / 'out'}"
    processes.killed_at("red_jax.checkpoints.decoder_weights:write", "red_jax.export", *flags)
    assert names(tmp_path / "out") == {".git"} and len(names(tmp_path)) == 2
    folder.write(DECODER, tmp_path / "out")
    assert names(tmp_path / "out") == FILES | {".git"} and names(tmp_path) == {"out"}
