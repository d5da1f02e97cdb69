"""The real hub client, against a loopback server with the routes and headers that it reads."""

import pathlib

import pytest
from huggingface_hub import constants

from red_jax import errors
from red_jax.corpora import sources
from tests import hub

PAIRS = (pathlib.Path(__file__).with_name("inputs") / "pairs.parquet").read_bytes()
FILES = {
    "README.md": b"About",
    "NOTES.md": b"More",
    "load.py": b"raise SystemExit",
    "data/train-00000-of-00001.parquet": PAIRS,
    "data/test-00000-of-00001.parquet": PAIRS,
    "more/extra.csv": b"prompt,response\na,b",
}
REFUSED = {"own/chats/none": "has no data files", "own/absent": "HF_TOKEN", "chats": "OWNER/NAME"}


def splits(name):
    return [dialogue.split for dialogue in sources.read(f"hf://{name}")]


def published(files, tmp_path, monkeypatch, name="own/chats"):
    for path, content in files.items():
        (tmp_path / "hub" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "hub" / path).write_bytes(content)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return hub.serving({f"datasets/{name}": tmp_path / "hub"}, monkeypatch)


def test_a_data_set_is_read_by_name_with_its_splits_and_then_from_the_cache(tmp_path, monkeypatch):
    with published(FILES, tmp_path, monkeypatch) as requested:
        assert splits("datasets/own/chats/data") == ["test"] * 3 + ["train"] * 3
        assert len(whole := splits("own/chats@main")) == 7
        for name, message in REFUSED.items():
            with pytest.raises(errors.UserError, match=message):
                splits(name)
    assert not any(path.endswith((".py", "NOTES.md")) for path in requested)
    assert splits("datasets/own/chats") == whole


CARD = """---
configs:
- config_name: raw
  data_dir: raw
- config_name: clean
  default: true
  data_files:
  - {split: train, path: clean/train-*}
  - {split: validation, path: [clean/test.csv]}
- config_name: deep
  data_files: "**/b.csv"
---
"""
NAMES = ("raw/a.csv", "raw/more/b.csv", "clean/train-0.csv", "clean/test.csv", "clean/other.csv")


def with_card(card):
    return {name: f"prompt\n{name}".encode() for name in NAMES} | {"README.md": card.encode()}


def prompts(name):
    return {one.turns[0].text: one.split for one in sources.read(f"hf://{name}")}


def test_only_the_default_config_or_the_named_one_is_read(tmp_path, monkeypatch):
    default = {"clean/train-0.csv": "train", "clean/test.csv": "validation"}
    with published(with_card(CARD), tmp_path, monkeypatch, "own/many") as requested:
        assert prompts("own/many") == default
        assert not any("raw/" in path or "other" in path for path in requested)
        assert [*prompts("own/many:raw@main")] == ["raw/a.csv", "raw/more/b.csv"]
        assert [*prompts("own/many:deep")] == ["raw/more/b.csv"]
    assert prompts("datasets/own/many") == default  # From a cache that now holds all three.


@pytest.mark.parametrize(
    ("card", "name", "message"),
    [
        (CARD.replace("true", "false"), "own/a", "No config is the default.*raw, clean, deep"),
        (CARD, "own/b:claen", "no config 'claen'.*Did you mean 'clean'"),
        (CARD.replace("data_dir: raw", "data_dir: .."), "own/c:raw", "outside the data set"),
        (CARD.replace("data_dir: raw", "data_dir: gone"), "own/d:raw", "has no data files"),
        ("---\nconfigs: [\n---\n", "own/e", "cannot be read.*/PATH"),
    ],
)
def test_a_config_that_is_unclear_is_refused(tmp_path, monkeypatch, card, name, message):
    with (
        published(with_card(card), tmp_path, monkeypatch, name.partition(":")[0]),
        pytest.raises(errors.UserError, match=message),
    ):
        prompts(name)


def test_a_data_set_without_a_card_is_read_whole(tmp_path, monkeypatch):
    with published({"a.csv": b"prompt\na"}, tmp_path, monkeypatch, "own/bare"):
        assert [*prompts("own/bare")] == ["a"]
    assert [*prompts("datasets/own/bare")] == ["a"]
