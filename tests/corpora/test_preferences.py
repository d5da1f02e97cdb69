import contextlib
import json
import shutil
import sqlite3

import pytest

from red_jax import errors
from red_jax.corpora import sources, studies
from tests import processes
from tests.corpora.readers.test_mapping import BAD, LAYOUTS, A, B, C, D

FORMATS = processes.ROOT / "tests" / "formats"


def pairs(source):
    return [[turn.text for turn in one.turns] for one in sources.read(str(source), pairs=True)]


def written(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name.startswith(("DPO", "hh-"))])
def test_each_usual_layout_gives_the_context_and_both_replies(tmp_path, layout):
    records = LAYOUTS[layout]
    assert pairs(written(tmp_path / "pairs.jsonl", records)) == [[A, B, C, D, BAD]]


def test_a_spreadsheets_rows_without_two_different_replies_are_skipped(tmp_path):
    table = "\ufeffPrompt;Chosen;Rejected\r\nRain.;Oh no.;Good.\r\nWind.;Oh.;\r\nSnow.;Oh.;oh. \r\n"
    (tmp_path / "pairs.csv").write_text(table, "utf-8")
    assert pairs(tmp_path / "pairs.csv") == [["Rain.", "Oh no.", "Good."]]


def test_two_dialogues_that_part_earlier_are_no_pair(tmp_path):
    chats = (
        [
            {"role": role, "content": text}
            for role, text in zip(("user", "assistant"), own, strict=True)
        ]
        for own in ((A, B), (C, BAD))
    )
    source = written(
        tmp_path / "pairs.jsonl", [dict(zip(("chosen", "rejected"), chats, strict=True))]
    )
    with pytest.raises(errors.UserError, match="without a rejected reply that differs skipped: 1"):
        pairs(source)


def test_a_source_that_can_have_no_pairs_is_refused():
    for source in ("starter", FORMATS / "1" / "dataset"):
        with pytest.raises(errors.UserError, match="has no rejected replies"):
            pairs(source)


@pytest.mark.parametrize("version", ["1", "2", "3", "4"])
def test_a_study_of_any_format_pairs_replies_by_their_approved_grades(tmp_path, version):
    study = shutil.copytree(FORMATS / version / "study", tmp_path / "study")

    def run(*statements):
        with contextlib.closing(sqlite3.connect(study / studies.FILE)) as database, database:
            return [database.execute(statement).fetchall() for statement in statements][-1]

    first = "SELECT min(card) FROM cards WHERE text != ''"
    ((best, dialogue),) = run(f"SELECT text, dialogue FROM cards WHERE card = ({first})")
    grade = f"iif(card = ({first}), 'good', 'okay')"
    rating = f"'grade', {grade}, 0" if version == "4" else grade
    others = run(
        "DELETE FROM ratings",
        "INSERT INTO assignments (assignment, rater, batch, platform_id, key_digest, code, status, "
        "started, touched) VALUES (99, 'new', 1, '', '', '', 'approved', 0, 0)",
        f"INSERT INTO ratings SELECT 99, card, {rating} FROM cards",
        f"SELECT text FROM cards WHERE dialogue = {dialogue}",
    )
    expected = [[best, text] for (text,) in others if text != best and text]
    assert expected and sorted(one[-2:] for one in pairs(study)) == sorted(expected)
    assert next(sources.read(str(study))).turns[-1].text == best

    before = sources.fingerprint(str(study))
    run("UPDATE assignments SET touched = touched + 1")
    assert sources.fingerprint(str(study)) == before
    run("UPDATE assignments SET status = 'rejected'")
    with pytest.raises(errors.UserError, match="holds no dialogues"):
        pairs(study)


def test_a_chosen_reply_in_our_format_keeps_its_intent(tmp_path):
    chosen = [{"role": "listener", "text": B, "intent": "question"}]
    record = {"red_jax_format": 2, "prompt": A, "chosen": chosen, "rejected": BAD}
    (pair,) = sources.read(str(written(tmp_path / "pairs.jsonl", [record])), pairs=True)
    assert [turn.intent for turn in pair.turns] == [None, "question", None]
