"""Tables of turns that `red-data export` wrote, without and with `red_jax_format`."""

import pathlib

from red_jax.corpora import sources
from red_jax.records import Empathy, Mechanism, Turn

FOLDER = pathlib.Path(__file__).with_name("turn_tables")


def test_a_table_without_a_version_opens_with_its_judgements():
    (found,) = sources.read(str(FOLDER / "unversioned.csv"))
    empathy = Empathy(Mechanism(2, ((0, 11),)), Mechanism(), Mechanism(1, ((12, 17),)))
    assert found.turns == (
        Turn("speaker", "My cat died.", "sad"),
        Turn("listener", "I am sorry. When?", "questioning", empathy),
    )


def test_a_table_in_format_2_opens_as_its_json_lines_do():
    lines = FOLDER.with_name("dialogues_2") / "dialogues.jsonl"
    assert list(sources.read(str(FOLDER / "format_2.csv"))) == list(sources.read(str(lines)))
