import pytest

from red_jax.system import hub_files
from red_jax.system.hub_files import Address


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("roberta-base", Address("roberta-base")),
        ("hf://runs/a@c0ffee", Address("runs/a", revision="c0ffee")),
        ("own/model@feature/new", Address("own/model", revision="feature/new")),
        *((path, None) for path in ("runs/a", "./own/model", "/own", "a/b/c", "own/", "gs://a/b")),
    ],
)
def test_a_models_address_is_told_from_a_path(address, expected):
    assert hub_files.parse_model(address) == expected


def test_a_data_sets_revision_ends_where_its_path_begins():
    found = hub_files.parse("hf://datasets/own/chats@refs/pr/1/data/a.csv")
    assert found == Address("own/chats", revision="refs/pr/1", path="data/a.csv")
