import pytest

from red_jax import errors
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


def test_weights_with_more_rows_than_the_part_describes_are_not_cut_to_fit():
    folder = processes.ROOT / "tests/formats/1/run/best/emobert"
    part = parts.read(folder)
    with pytest.raises(errors.UserError, match="another shape"):
        parts.read_params(folder, part.with_architecture(vocabulary=part.sizes.vocabulary - 1))
