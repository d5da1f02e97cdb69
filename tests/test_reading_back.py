"""What `label` and `red-data export` write reads back whole, also after a person's corrections."""

import csv
import dataclasses
import json
import random

import openpyxl
import pytest

from data_pipeline import cli as red_data
from red_jax import cli, errors
from red_jax.cli import labelling
from red_jax.corpora import jsonl, quotes, sources
from red_jax.inference import labellers
from red_jax.records import Dialogue, Empathy, Mechanism, Turn
from tests.corpora.readers.test_mapping import LAYOUTS, A, B, C, D, as_csv, chat

OUTPUTS = ["out.csv", "out.xlsx", "out.parquet", "out.jsonl"]
REPLY = "=Oh no | question | response, oh no. Why?"
MARKED = Empathy(Mechanism(2, ((0, 12), (33, 35))), Mechanism(), Mechanism(1, ((37, 41),)))
DIALOGUES = [
    Dialogue("007", (Turn("speaker", "null", "sad"), Turn("listener", REPLY, None, MARKED, 6))),
    Dialogue("007", (Turn("speaker", A), Turn("listener", B, communication=2), Turn("speaker", C))),
    Dialogue("x", (Turn("listener", "'+1 to that", "agreeing"),), "test", "offmychest"),
    Dialogue(
        "y",
        (Turn("listener", "Hello.", intent="other"), Turn("listener", B), Turn("speaker", A)),
        "validation",
        situation="I work nights.",
    ),
]


def label(source, output, *columns):
    """Labels by a stand-in that depends on the text, and returns the dialogues as labelled."""
    job = labelling.validate(str(source), columns, str(output))
    labelled = labellers.label(
        list(job.source.read()),
        lambda texts: ["questioning" if "?" in text else "sad" for text in texts],
        lambda _, texts: [
            Empathy(Mechanism(2, ((1, len(text)),)), Mechanism(), Mechanism(1, ((0, 2), (4, 5))))
            for text in texts
        ],
    )
    cli.write_records(job.records(map(jsonl.to_json, labelled)), str(output))
    return labelled


def read(path, **columns):
    return list(sources.read(str(path), columns))


def saved(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def corrected(path, number, **cells):
    """Changes a row, and saves the table as a spreadsheet does in much of Europe."""
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    rows[number] |= cells
    with (copy := path.with_name("corrected.csv")).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return copy


@pytest.fixture
def ours(tmp_path):
    return saved(tmp_path / "in.jsonl", "\n".join(map(jsonl.dumps, DIALOGUES)))


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_export_reads_back_with_every_field(tmp_path, ours, name):
    red_data.export(str(ours), str(tmp_path / name), {})
    assert read(tmp_path / name) == DIALOGUES
    labelled = label(tmp_path / name, tmp_path / f"again_{name}")
    assert read(tmp_path / f"again_{name}") == labelled


def test_an_export_may_be_sorted_restyled_and_saved_as_a_workbook(tmp_path, ours):
    red_data.export(str(ours), str(tmp_path / "out.csv"), {})
    header, *rows = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    book = openpyxl.Workbook()
    book.active.append([name.replace("_", " ").title() for name in header])
    for row in sorted(rows, key=lambda row: row[header.index("text")]):
        book.active.append([f"{cell}.0" if cell in ("1", "2") else cell for cell in row])
    book.save(tmp_path / "sorted.xlsx")
    assert set(read(tmp_path / "sorted.xlsx")) == set(DIALOGUES)


def test_an_export_of_single_turns_reads_back(tmp_path):
    lines = [json.dumps({"turns": [message]}) for message in chat()]
    red_data.export(str(saved(tmp_path / "in.jsonl", "\n".join(lines))), f"{tmp_path}/out.csv", {})
    assert read(tmp_path / "out.csv") == read(tmp_path / "in.jsonl")


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_back_as_it_was_labelled(tmp_path, layout, name):
    source = saved(tmp_path / "in.jsonl", "\n".join(map(json.dumps, LAYOUTS[layout])))
    (labelled,) = label(source, tmp_path / name)
    (found,) = read(tmp_path / name)
    assert (found.id, found.split) == (labelled.id, labelled.split)
    assert found.turns[2:] == labelled.turns[2:]
    # A row that holds a whole dialogue has the judgements of only its last exchange.
    bare = (Turn("speaker", A), Turn("listener", B))
    assert found.turns[:2] in (labelled.turns[:2], bare)


TABLES = {
    "pairs": f'prompt,response,label\n{A},"{REPLY}",proud\n"{C}",{D},',
    "pairs in a dialogue": f'id,prompt,response\n1,{A},{B}\n1,"{C}",{D}',
    "joined messages": f"id,role,text\n1,user,{A}\n1,bot,{B}\n1,bot,{D}",
    "our names": f"id,text,Label,reactions,empathy,communication\n1,{A},,7,x,y\n1,{B},proud,8,x,y",
}


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("table", TABLES)
def test_a_labelled_table_reads_back_with_its_judgements(tmp_path, table, name):
    labelled = label(saved(tmp_path / "in.csv", TABLES[table]), tmp_path / name)
    assert read(tmp_path / name) == labelled


@pytest.mark.parametrize("other", [TABLES["pairs"], f"conv_id,text\n1,{B}\n1,{D}"])
def test_a_folder_reads_back_though_its_layouts_differ_or_its_ids_repeat(tmp_path, other):
    saved(tmp_path / "in/train.csv", f"conv_id,text\n1,{A}\n1,{B}")
    saved(tmp_path / "in/test.csv", other)
    labelled = label(tmp_path / "in", tmp_path / "out.csv")
    assert read(tmp_path / "out.csv") == labelled


def test_the_users_own_fields_are_not_read_back_as_text_or_against_earlier_replies(tmp_path):
    record = {"turns": [A, B, C, D], "message": "x", "question": "y", "text": "z", "is_safe": False}
    source = saved(tmp_path / "in.jsonl", json.dumps({"red_jax_format": 1, **record}))
    (labelled,) = label(source, tmp_path / "out.csv")
    assert read(tmp_path / "out.csv") == [dataclasses.replace(labelled, turns=labelled.turns[:3])]


@pytest.mark.parametrize("name", OUTPUTS)
def test_format_1_means_the_same_after_it_is_written_as_format_2(tmp_path, name):
    turns = [A, {"text": B, "weight": 0}, C, {"text": D, "intent": "my own note"}]
    source = saved(tmp_path / "in.jsonl", json.dumps({"turns": turns}))
    label(source, tmp_path / name)
    for (found,) in (read(source), read(tmp_path / name)):
        assert [(turn.text, turn.intent) for turn in found.turns] == [(f"{A} {C}", None), (D, None)]


def test_corrections_to_labels_levels_and_rationales_are_read(tmp_path):
    label(saved(tmp_path / "in.csv", f"prompt,response\n{A},{B}"), out := tmp_path / "out.csv")
    cells = {"prompt_label": "Annoyed", "response_label": "consoling", "reactions": "1.0"}
    (found,) = read(corrected(out, 0, **cells, reactions_rationale="Oh no.", explorations=0))
    empathy = Empathy(Mechanism(1, ((0, 6),)), Mechanism(), Mechanism())
    assert found.turns == (Turn("speaker", A, "annoyed"), Turn("listener", B, "consoling", empathy))
    assert found.turns[1].level == 1


@pytest.mark.parametrize(
    ("table", "row", "cells", "message"),
    [
        ("pairs", 0, {"reactions": 3}, "line 2: `reactions` must be a whole number from 0 to 2"),
        ("pairs", 0, {"reactions": ""}, "line 2: `reactions` has a rationale and no level"),
        ("pairs", 1, {"response_label": "consolling"}, "line 3: .*Did you mean 'consoling'"),
        ("joined messages", 1, {"label": "wishing"}, "line 4: .*one turn.*differ in `label`"),
    ],
)
def test_a_correction_that_cannot_be_kept_is_refused(tmp_path, table, row, cells, message):
    label(saved(tmp_path / "in.csv", TABLES[table]), tmp_path / "out.csv")
    with pytest.raises(errors.UserError, match=message):
        read(corrected(tmp_path / "out.csv", row, **cells))


def test_another_programs_prompt_label_is_not_ours(tmp_path):
    rows = [{"prompt": A, "response": B, "prompt_label": "safe", "reactions": 12}]
    (found,) = read(saved(tmp_path / "in.csv", as_csv(rows)))
    assert found.turns == (Turn("speaker", A), Turn("listener", B))


def test_any_spans_read_back_from_their_words():
    chance, doubts = random.Random(0), []
    for _ in range(2000):
        text = "".join(chance.choices(["a", "b ", " | ", "[0:1]", "\n"], k=6))
        spans = tuple(tuple(sorted(chance.choices(range(len(text) + 1), k=2))) for _ in range(3))
        assert quotes.read(text, quotes.write(text, spans), doubts.append) == spans
    assert not doubts


def test_offsets_are_shown_only_where_needed_and_yield_to_the_words():
    assert quotes.write("no, oh no", [(0, 2), (4, 6)]) == "no | oh"
    assert quotes.write("no, oh no", [(7, 9)]) == "no [7:9]"
    assert quotes.read("Well, no", "no [7:9]", print) == ((6, 8),)
