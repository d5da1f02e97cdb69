import json
import subprocess

import jax
import pytest

import red_jax
from red_jax.system import provenance

OURS = ("red_jax/__init__.py", "configs/epimeed_plus.py")
UNKNOWN = {"commit": None, "uncommitted_changes": None}
commit = provenance.commit.__wrapped__


def repository(root, *files):
    """Commits the files, and returns the commit."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(root))
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "First"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def test_a_checkout_gives_its_own_commit_from_within_any_other_repository(tmp_path, monkeypatch):
    ours = repository(tmp_path / "ours", *OURS)
    repository(tmp_path / "theirs", *OURS)
    monkeypatch.chdir(tmp_path / "theirs")
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "theirs/.git/index"))
    (tmp_path / "ours" / "notes.txt").write_text("Not code.")
    assert commit(tmp_path / "ours") == {"commit": ours, "uncommitted_changes": False}
    (tmp_path / "ours" / OURS[0]).write_text("changed = True")
    assert commit(tmp_path / "ours") == {"commit": ours, "uncommitted_changes": True}
    monkeypatch.setenv("PATH", "")
    assert commit(tmp_path / "ours") == UNKNOWN


@pytest.mark.parametrize("place", [".", ".venv/site-packages"])
def test_a_copy_inside_a_users_repository_does_not_take_its_commit(tmp_path, place):
    repository(tmp_path, f"{place}/{OURS[0]}", "thesis.tex")
    assert commit(tmp_path / place) == UNKNOWN


def test_an_install_from_a_git_url_gives_that_commit_and_not_the_url(tmp_path):
    repository(tmp_path, "thesis.tex")
    info = tmp_path / "site-packages" / "red_jax-0.1.0.dist-info"
    info.mkdir(parents=True)
    origin = {"url": "https://me:secret@example.org/red_jax.git"}
    origin["vcs_info"] = {"vcs": "git", "commit_id": "a1" * 20, "requested_revision": "main"}
    (info / "direct_url.json").write_text(json.dumps(origin))
    assert commit(info.parent) == {"commit": "a1" * 20, "uncommitted_changes": False}


def test_a_record_has_the_versions_and_devices_and_no_credential():
    corpus = provenance.describe_corpus("gs://bucket/a@b.csv", "f00d", {"test": 3})
    urls = ["https://me:se@c/r?et@example.org:8/v1", "llm=HTTP://example.org/v1?key=secret#secret"]
    record = json.loads(json.dumps(provenance.record(7, corpus, {"endpoints": urls})))
    assert record["config"]["endpoints"] == [
        "https://example.org:8/v1",
        "llm=HTTP://example.org/v1",
    ]
    assert (record["red_jax"], record["seed"], record["corpus"]) == (red_jax.__version__, 7, corpus)
    assert record["libraries"]["jax"] == jax.__version__
    assert record["devices"]["kinds"] == {"cpu": 8}


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("/home/ada/my chats.csv", "./my chats.csv"),
        ("~/models/base/", "./base"),
        ("../../ada/loss.py:focal", "./loss.py:focal"),
        ("It started from `/home/ada/base`, or so.", "It started from `./base`, or so."),
        *((kept, kept) for kept in ("runs/a", "owner/name", "gs://bucket/a", "hf://a/b", "", 3)),
    ],
)
def test_a_local_path_is_stored_as_its_name_and_a_run_can_supply_the_rest(value, stored):
    assert provenance.without_local_paths({"a": {"b": value}}) == {"a": {"b": stored}}
    assert provenance.with_local_paths({"b": stored}, {"b": value}) == {"b": value}
    assert provenance.with_local_paths({"b": stored}, {"b": "/other"}) == {"b": stored}
