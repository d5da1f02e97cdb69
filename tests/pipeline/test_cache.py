import json
import shutil

import pytest

from red_jax.pipeline import cache, migration, workdir
from red_jax.system import code, folders, storage
from tests import processes


@pytest.fixture(params=["disk", "bucket"])
def build(request, tmp_path, monkeypatch):
    """Runs a stage, and returns its folder. `count` is how often it has been built."""
    place = f"gs://stages/{tmp_path.name}" if request.param == "bucket" else str(tmp_path)
    monkeypatch.setenv("RED_JAX_CACHE", place)

    def write(folder):
        run.count += 1
        assert not list(folder.glob("[!.]*"))
        (folder / "shards").mkdir()
        for name in ("a", "b"):
            (folder / "shards" / name).write_text(name * 9)

    def run(name="labelling"):
        return cache.stage(name, {"corpus": "one"}, write)

    run.count = 0
    return run


@pytest.mark.parametrize(
    ("name", "content"), [("shards/b", None), ("shards/b", b"\0" * 9), ("done.json", b"")]
)
def test_a_stage_with_a_missing_or_zeroed_file_is_built_again(build, name, content):
    build()
    stored = cache._folder("labelling", cache._with_code("labelling", {"corpus": "one"})).place
    (stored / name).unlink() if content is None else (stored / name).write_bytes(content)
    for _ in range(2):
        assert (build() / "shards/b").read_text() == "b" * 9 and build.count == 2


def test_a_stage_does_not_outlive_its_code_but_a_run_resumes_on_what_it_began_with(
    build, monkeypatch
):
    before = cache.digests()
    build(), build("corpus")
    monkeypatch.setattr(cache, "digests", lambda: before | {"labelling": "edited"})
    with cache.resuming(before):
        build()
    build("corpus")
    assert build.count == 2
    build()
    assert build.count == 3


def test_what_a_resumed_run_builds_with_edited_code_serves_no_new_run(build, monkeypatch):
    before = cache.digests()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "digests", lambda: before | {"labelling": "edited"})
        with cache.resuming(before):
            build(), build()
        build()
    build()
    assert build.count == 3


def test_a_run_of_an_earlier_release_finds_the_stages_of_that_release(tmp_path, monkeypatch):
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path))
    stored = tmp_path / f"stages/emobert-{storage.fingerprint({'red_jax': '0.1.0', 'seed': 0})}"
    storage.write_text(stored / "done.json", json.dumps({"seconds": 1}))
    begun_with = workdir.read(folders.at(processes.ROOT / "tests/formats/2/run"))["code"]
    assert set(begun_with.values()) == {migration.UNDIGESTED}
    with cache.resuming(begun_with):
        assert cache.stage("emobert", {"seed": 0}, pytest.fail) == stored
    assert not cache.is_done("emobert", {"seed": 0})


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("corpora/readers/tables.py", {"corpus", "plans", "labelling", "fitting"}),
        ("training/step.py", {"fitting"}),
        ("apps/serving/app.py", set()),
    ],
)
def test_an_edit_changes_the_digests_of_only_the_stages_that_import_it(
    tmp_path, monkeypatch, edited, stale
):
    before = cache.digests()
    ignore = shutil.ignore_patterns("*.gz", "*.npz", "__pycache__")
    copy = shutil.copytree(processes.ROOT / "red_jax", tmp_path / "red_jax", ignore=ignore)
    with (copy / edited).open("a") as file:
        file.write("EDITED = True\n")
    monkeypatch.setattr(code, "_PACKAGE", copy)
    monkeypatch.setattr(code, "digest", code.digest.__wrapped__)
    assert {name for name, digest in cache.digests().items() if digest != before[name]} == stale
