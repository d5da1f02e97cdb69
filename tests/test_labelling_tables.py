"""What `label` writes around the labels. A stand-in gives every turn the same ones."""

import csv
import datetime
import json
import tracemalloc

import openpyxl
import pyarrow.parquet
import pytest

from data_pipeline import cli as red_data
from red_jax import cli, errors
from red_jax.cli import labelling
from red_jax.corpora import jsonl, sources
from red_jax.corpora.readers import mapping
from red_jax.inference import labellers
from red_jax.records import ROLES, Empathy, Mechanism

EMPATHY = Empathy(Mechanism(2, ((0, 2),)), Mechanism(1), Mechanism(0))


def label(source, output, *columns):
    job = labelling.validate(str(source), columns, str(output))
    labelled = labellers.label(
        list(job.source.read()),
        lambda texts: ["questioning" if "?" in text else "sad" for text in texts],
        lambda posts, _: [EMPATHY] * len(posts),
    )
    cli.write_records(job.records(map(jsonl.to_json, labelled)), str(output))
    return job


def labelled_csv(tmp_path, content, *columns):
    (tmp_path / "in.csv").write_text(content)
    label(tmp_path / "in.csv", tmp_path / "out.csv", *columns)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_pairs_keep_their_columns_and_every_row_even_a_bad_or_an_empty_one(tmp_path):
    rows = labelled_csv(tmp_path, "n,prompt,reply,label,n\n007,a,=Why?,unsafe,x\n8,,,,\n9,b,,,")
    assert rows[0][:11] == [
        *("n", "prompt", "reply", "label", "n", "prompt_label", "response_label"),
        *("reactions", "interpretations", "explorations", "communication"),
    ]
    assert [",".join(row) for row in rows[1:]] == [
        "007,a,'=Why?,unsafe,x,sad,questioning,2,1,0,3,'=W,,",
        "8,,,,,,,,,,,,,",
        "9,b,,,,sad,,,,,,,,",
    ]


def test_turns_stay_in_their_order_though_dialogues_interleave_and_rows_repeat(tmp_path):
    content = "id,turn,text,label\n1,2,Why?,\n2,1,b,proud\n1,1,a,\n1,2,Why?,"
    assert [row[:6] for row in labelled_csv(tmp_path, content)] == [
        ["id", "turn", "text", "label", "red_jax_label", "reactions"],
        ["1", "2", "Why?", "", "questioning", "2"],
        ["2", "1", "b", "proud", "proud", ""],
        ["1", "1", "a", "", "sad", ""],
        ["1", "2", "Why?", "", "questioning", "2"],
    ]


def test_a_table_is_not_held_in_memory_though_each_dialogue_spans_it(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "SAMPLE_ROWS", 20)
    rows = [[f"d{n}", role, f"{n}{' word' * 2000}"] for role in ROLES for n in range(500)]
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("\n".join(map(",".join, [["id", "role", "text"], *rows])))
    tracemalloc.start()
    try:
        job = labelling.validate(str(source), [], str(output))
        cli.write_records(job.records(map(jsonl.to_json, job.source.read())), str(output))
        assert tracemalloc.get_traced_memory()[1] < source.stat().st_size / 2
    finally:
        tracemalloc.stop()
    assert [row[:3] for row in csv.reader(output.read_text().splitlines()[1:])] == rows


@pytest.mark.parametrize(("heading", "columns"), [("reply", []), ("Said", ["response=Said"])])
def test_replies_alone_get_no_interpretations_and_a_warning(tmp_path, caplog, heading, columns):
    header, row = labelled_csv(tmp_path, f"{heading}\nOh, why?", *columns)
    found = dict(zip(header, row, strict=True))
    assert [found[name] for name in (heading, "response_label", "reactions")] == [
        "Oh, why?",
        "questioning",
        "2",
    ]
    assert found["interpretations"] == found["communication"] == ""
    assert "cannot be scored without it" in caplog.text


def test_a_workbooks_numbers_and_dates_keep_their_types(tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2024, 2, 1)
    for row in [["prompt", "response", "day", "score"], ["a", "b", day, 1.5], ["c", "d"]]:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    label(tmp_path / "in.xlsx", tmp_path / "out.parquet")
    found = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["day"], found["score"]) == ([day, None], [1.5, None])


def test_json_lines_keep_the_users_fields_and_a_bad_reply_stays_marked(tmp_path):
    (tmp_path / "in.csv").write_text("id,text,label,note\n1,a,,x\n1,b,bad,y")
    label(tmp_path / "in.csv", tmp_path / "out.jsonl")
    turns = json.loads((tmp_path / "out.jsonl").read_text())["turns"]
    assert [turn["note"] for turn in turns] == ["x", "y"]
    assert [len(one.turns) for one in sources.read(str(tmp_path / "out.jsonl"))] == [1]


@pytest.mark.parametrize(
    ("record", "keeps_all"),
    [
        ({"site": "x", "turns": [{"text": "a", "at": 3}, "b"]}, True),
        ({"turns": [{"role": "system", "text": "a"}, "b"]}, False),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, False),
    ],
)
def test_only_our_own_json_lines_may_be_labelled_in_place(tmp_path, record, keeps_all):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert label(path, path).keeps_all == keeps_all
    if keeps_all:
        found = json.loads(path.read_text())
        assert (found["site"], found["turns"][0]["at"]) == ("x", 3)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_an_exported_table_reads_back_as_the_same_dialogues_and_is_never_replaced(tmp_path, name):
    turns = [{"text": "- I am\x1b tired\n_x0041_", "label": "sad"}, "=SUM(A1)", "'+1"]
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": "@d", "turns": turns}))
    source, table = str(tmp_path / "a.jsonl"), str(tmp_path / name)
    red_data.export(source, table, {})
    assert list(sources.read(table)) == list(sources.read(source))
    with pytest.raises(errors.UserError, match="is an input"):
        red_data.export(table, table, {})


def test_one_table_keeps_the_splits_that_the_files_names_gave(tmp_path):
    (tmp_path / "in").mkdir()
    for split in ("test", "train"):
        (tmp_path / f"in/chats_{split}.csv").write_text("prompt,reply\n" + "a,b\n" * 10)
    label(tmp_path / "in", tmp_path / "out.csv")
    found = [dialogue.split for dialogue in sources.read(str(tmp_path / "out.csv"))]
    assert found == ["test"] * 10 + ["train"] * 10


@pytest.mark.parametrize(
    ("of_reply", "of_record"), [({"train": False}, {}), ({}, {"label": False})]
)
def test_a_table_of_turns_reads_back_without_its_bad_reply(tmp_path, of_reply, of_record):
    messages = [{"role": "user", "content": text} for text in ("Hi.", "Why?")]
    messages.append({"role": "assistant", "content": "Go away.", **of_reply})
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": messages, **of_record}))
    label(tmp_path / "in.jsonl", tmp_path / "out.csv")
    (dialogue,) = sources.read(str(tmp_path / "out.csv"))
    assert [turn.text for turn in dialogue.turns] == ["Hi. Why?"]


def test_a_row_is_written_before_the_rest_is_read_even_after_a_skipped_one(tmp_path):
    lines = ["note,prompt,reply", "skipped,,", *(f",Bad day {n}.,Why?" for n in range(3000))]
    (source := tmp_path / "in.csv").write_text("\n".join(lines))
    job = labelling.validate(str(source), [], str(tmp_path / "out.csv"))
    waiting = [len(job.origins.rows) for _ in job.records(map(jsonl.to_json, job.source.read()))]
    assert len(waiting) == 3001 and waiting[0] < 1500 and max(waiting[1500:]) == 0
