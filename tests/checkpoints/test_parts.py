from red_jax.checkpoints import parts
from tests import processes

STORED = processes.ROOT / "tests" / "formats" / "2" / "run" / "best" / "generator"


def naming_a_path(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if b"tests/formats" in path.read_bytes()]


def test_the_copy_of_an_older_part_loses_its_paths_and_still_loads(tmp_path):
    parts.copy(STORED, copy := tmp_path / "generator")
    assert naming_a_path(STORED) and not naming_a_path(copy)
    assert parts.read_params(copy, parts.read(copy))
