import stat

import pytest

from red_jax.system import folders, paths


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path / "cache"))
    assert mode(paths.cache()) == 0o700


def test_in_a_folder_that_exists_only_the_caches_own_parts_are_closed(tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "stages", tmp_path / "mine"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path))
    assert mode(paths.cache()) == mode(tmp_path / "mine") == 0o755
    assert {mode(tmp_path / name) for name in ("stages", "evaluations", "endpoints")} == {0o700}


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o775, 0o700), (0o1777, 0o1777)])
def test_a_work_folder_is_private_unless_it_is_everyones(tmp_path, before, after):
    if before:
        (tmp_path / "run").mkdir()
        (tmp_path / "run").chmod(before)
    with folders.at(tmp_path / "run").hold(lambda: None):
        assert mode(tmp_path / "run") == after
