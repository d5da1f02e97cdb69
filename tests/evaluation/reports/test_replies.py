import json

import openpyxl
import pytest

from red_jax import errors
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies

AWKWARD = ["=1+1", "'=kept", "two\nlines", "<script>alert(1)</script> 😢", "", '"quoted", too']
NAMES = ["replies.jsonl", "replies.csv", "replies.parquet"]
ROW = {"context": "I lost my job.", "reference": "That is hard.", "reply": "I am sorry."}


def prompt(id, *texts, **more):
    return Prompt.of(id, *texts, **{"dialogue_id": id} | more)


def lines(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


@pytest.mark.parametrize("name", NAMES)
def test_written_replies_read_back_the_same(tmp_path, name):
    prompts = [prompt(f"d{n}", ("-Hi.", "Yes?", f"Day {n}."), "@you") for n in range(6)]
    written = replies.Replies(prompts, {"a": AWKWARD, "=b": AWKWARD[::-1]})
    replies.write(tmp_path / name, written)
    assert replies.read(tmp_path / name) == written


@pytest.mark.parametrize("name", [*NAMES, "replies.xlsx"])
@pytest.mark.parametrize("references", [("Oh no.", ("=Sorry",)), ('["One text"]', ())])
def test_references_read_back_as_many_as_were_written(tmp_path, name, references):
    prompts = [prompt("a", ("Hi",), *references), prompt("b", ("Yo",), "One")]
    written = replies.Replies(prompts, {"llm": ["x", "y"]})
    replies.write(tmp_path / name, written)
    assert replies.read(tmp_path / name) == written


def test_a_plain_table_is_one_system_named_after_its_file(tmp_path):
    path = tmp_path / "llm.csv"
    path.write_bytes(
        "Results\r\n\r\nReply;Context;Reference\r\nCafé?;[sighs] Hi;Hello\r\n"
        ";['a', \"b's\", 'c'];Oh\r\n".encode("cp1252")
    )
    prompts = [
        prompt("1", ("[sighs] Hi",), "Hello"),
        prompt("2", ("a", "b's", "c"), "Oh"),
    ]
    assert replies.read(path) == replies.Replies(prompts, {"llm": ["Café?", ""]})


@pytest.mark.parametrize("cell", ["['a', 'b']", "['a' 'b']", '[""a"", ""b"", null]'])
def test_references_are_read_as_python_numpy_and_a_data_frame_write_them(tmp_path, cell):
    (tmp_path / "llm.csv").write_text(f'context,reference,reply\nHi,"{cell}",Yo\n')
    assert replies.read(tmp_path / "llm.csv").prompts[0].references == ("a", "b")


def test_a_workbook_reads_like_the_csv_that_it_was_saved_from(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(list(ROW))
    workbook.active.append(["Hi", "Oh", "'-Sorry."])
    workbook.save(tmp_path / "llm.xlsx")
    assert replies.read(tmp_path / "llm.xlsx").systems == {"llm": ["-Sorry."]}


def test_systems_are_paired_by_prompt_and_not_by_row_or_id(tmp_path):
    other = ROW | {"context": "I won.", "reply": "Well done."}
    first = lines(tmp_path / "a.jsonl", ROW | {"id": 1}, other | {"id": 2})
    second = lines(tmp_path / "b.jsonl", other | {"id": 1, "reply": None}, ROW | {"id": 2})
    assert replies.read(first, second).systems == {
        "a": ["I am sorry.", "Well done."],
        "b": ["I am sorry.", ""],
    }


def test_prompts_are_paired_after_normalising_and_the_rest_are_reported(tmp_path, caplog):
    ours = ROW | {"context": ["I’m at the café.", "Yes?", "Alone."]}
    theirs = {"context": "i 'm at the cafe\u0301 . yes ? alone .", "reference": "that is hard ."}
    first = lines(tmp_path / "a.jsonl", ROW, ours, ours | {"reply": "Again."})
    second = lines(tmp_path / "b.jsonl", theirs | {"reply": "oh"}, ROW | {"reference": "No."})
    paired = replies.read(first, second)
    assert paired.prompts == [prompt("2", tuple(ours["context"]), "That is hard.")]
    assert paired.systems == {"a": ["I am sorry."], "b": ["oh"]}
    assert paired.unpaired == {"a": ["1", "3"], "b": ["2"]}
    assert "'a': 2 of its replies are left out" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"context": "Hi", "reference": "Yes"}], "line 1: Missing column: `reply`"),
        ([ROW | {"system": "a"}, ROW | {"system": "b", "context": "Hi"}], "different prompts"),
        ([ROW | {"system": "a"}, ROW], "line 2: Some rows name a system"),
        ([ROW | {"format": 5}], "format 5.*Upgrade"),
        ([ROW | {"context": []}], "`context`.*is empty"),
        ([ROW | {"reply": ["a"]}], "`reply` must be text"),
        ([ROW | {"reply": "\ud83d"}], "not valid Unicode"),
        ([], "holds no replies"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_fault(tmp_path, rows, message):
    with pytest.raises(errors.UserError, match=message):
        replies.read(lines(tmp_path / "llm.jsonl", *rows))


def test_a_table_names_its_missing_column(tmp_path):
    (tmp_path / "llm.csv").write_text("context,reference,answer\nHi,Hello,Hey\n")
    with pytest.raises(errors.UserError, match="line 1: Missing column: `reply`"):
        replies.read(tmp_path / "llm.csv")


@pytest.mark.parametrize("name", ["replies.jsonl", "replies.csv"])
def test_roles_that_do_not_alternate_survive_a_file(tmp_path, name):
    usual = prompt("1", ("Rain.",), "Oh.")
    twice = prompt("2", ("Wind.", "Oh."), "Why?", roles=["speaker", "listener"])
    replies.write(tmp_path / name, replies.Replies([usual, twice], {"a": ["Hm.", "So."]}))
    found = replies.read(tmp_path / name).prompts
    assert found == [usual, twice] and usual.context[0].role == "speaker"
    assert [turn.role for turn in found[1].context] == ["speaker", "listener"]


@pytest.mark.parametrize("name", [*NAMES, "replies.xlsx"])
def test_situations_and_dialogue_ids_survive_a_file(tmp_path, name):
    told = prompt("1", ("Hi",), "Oh.", situation="=Floods.", dialogue_id="007")
    written = replies.Replies([told, prompt("2", ("Yo",), "Hm.")], {"a": ["Hm.", "So."]})
    replies.write(tmp_path / name, written)
    assert replies.read(tmp_path / name) == written


def test_without_dialogue_ids_a_prompt_joins_the_one_that_it_continues(tmp_path):
    said = [["Hi", "Hello.", trouble, "Oh.", "Yes.", "Why?"] for trouble in ("Rain.", "Wind.")]
    cuts = [said[0], said[1][:4], said[0][:2], said[1][:2], said[1], ["Hi", "Hey."]]
    rows = [ROW | {"context": turns[:-1], "reference": turns[-1]} for turns in cuts]
    ids = [one.dialogue_id for one in replies.read(lines(tmp_path / "a.jsonl", *rows)).prompts]
    assert ids[1] == ids[4] != ids[0]
    assert sorted(map(ids.count, set(ids))) == [1, 2, 3]


def test_prompts_that_differ_only_in_their_situations_are_paired_by_them(tmp_path):
    rows = [ROW | {"situation": text, "reply": text} for text in ("Rain.", "Wind.")]
    found = replies.read(
        lines(tmp_path / "a.jsonl", *rows), lines(tmp_path / "b.jsonl", *rows[::-1])
    )
    assert found.systems == {"a": ["Rain.", "Wind."], "b": ["Rain.", "Wind."]}


def test_a_situation_is_kept_whichever_file_has_it(tmp_path):
    told = lines(tmp_path / "b.jsonl", ROW | {"situation": "Rain."})
    [found] = replies.read(lines(tmp_path / "a.jsonl", ROW | {"situation": [1]}), told).prompts
    assert found.situation == "Rain."


def test_columns_name_the_fields_of_the_files_that_have_them(tmp_path):
    (tmp_path / "a.csv").write_text("Conv,Post,Gold,Pred,reply\n7,Hi,Hello,Hey,Unused\n")
    files = tmp_path / "a.csv", lines(tmp_path / "b.jsonl", ROW)
    columns = {"dialogue_id": "conv", "context": "post", "reference": "gold", "reply": "pred"}
    found = replies.read_answers(*files, columns=columns)
    assert found["a"] == [(prompt("1", ["Hi"], "Hello", dialogue_id="7"), "Hey")]
    assert found["b"][0][1] == ROW["reply"]
    with pytest.raises(errors.UserError, match=r"no column 'prd' to use as the reply.*Pred"):
        replies.read_answers(*files, columns=columns | {"reply": "prd"})


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lacking", [{}, {"reference": " "}, {"reference": []}])
def test_a_file_needs_no_references_and_pairs_with_one_that_has_them(tmp_path, name, lacking):
    bare = lines(tmp_path / "bare.jsonl", {"context": ROW["context"], "reply": "Oh."} | lacking)
    replies.write(tmp_path / name, alone := replies.read(bare))
    assert alone.prompts[0].references == () and replies.read(tmp_path / name) == alone
    both = replies.read(bare, lines(tmp_path / "full.jsonl", ROW))
    assert both.prompts[0].references == (ROW["reference"],) and len(both.systems) == 2
