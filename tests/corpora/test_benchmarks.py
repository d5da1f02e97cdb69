import collections
import dataclasses
import json

import pytest

from red_jax import errors, records
from red_jax.corpora import benchmarks, dataset, jsonl, sources

SAID = [
    {"speaker": "sys", "text": "Hello.\n", "strategy": "Others"},
    {"speaker": "sys", "text": "How are you?", "strategy": "Question"},
    {"speaker": "usr", "text": "Tired."},
]
EXPECTED = records.Dialogue(
    "valid:1",
    (
        records.Turn("listener", "Hello.", intent="others"),
        records.Turn("listener", "How are you?", intent="question"),
        records.Turn("speaker", "Tired."),
    ),
    "validation",
    situation="I work nights.",
)


@pytest.fixture
def esconv(tmp_path, monkeypatch):
    monkeypatch.setenv("RED_JAX_DOWNLOADS", str(tmp_path))
    (tmp_path / "esconv").mkdir()
    for name in ("train", "valid", "test"):
        line = json.dumps({"situation": "I work nights. ", "dialog": SAID})
        (tmp_path / "esconv" / f"{name}.txt").write_text(line + "\n")
    return tmp_path / "esconv"


def test_esconv_keeps_its_messages_apart_with_their_strategies_and_situation(esconv):
    found = list(sources.read("esconv"))
    assert [one.split for one in found] == list(records.SPLITS) and found[1] == EXPECTED
    (as_a_file,) = sources.read(str(esconv / "valid.txt"))
    assert len(as_a_file.turns) == 2 and jsonl.to_json(as_a_file)["red_jax_format"] == 2


def test_another_layout_in_place_of_esconv_is_refused_with_its_line(esconv):
    (esconv / "test.txt").write_text('{"dialog": 3}\n')
    with pytest.raises(errors.UserError, match=r"test\.txt, line 1: It is not ESConv's layout"):
        list(sources.read("esconv"))


def test_files_and_datasets_keep_separate_messages_beside_plain_dialogues(tmp_path):
    plain = jsonl.from_json({"turns": ["Rain.", "Oh."], "split": "train"}, "1")
    both = [plain, dataclasses.replace(plain, id="2", situation="Floods."), EXPECTED]
    lines = [jsonl.dumps(one) for one in both]
    assert [json.loads(line)["red_jax_format"] for line in lines] == [2, 2, 2]
    (tmp_path / "own.jsonl").write_text("\n".join(lines))
    assert list(sources.read(str(tmp_path / "own.jsonl"))) == both
    dataset.write(both, tmp_path / "stored")
    assert list(dataset.read(tmp_path / "stored")) == both


def test_in_format_1_a_field_named_intent_is_still_the_users_own(tmp_path):
    turns = [{"text": "Rain.", "intent": "sad"}, {"text": "Oh.", "intent": "consoling"}]
    (tmp_path / "old.jsonl").write_text(json.dumps({"turns": turns}))
    (found,) = sources.read(str(tmp_path / "old.jsonl"))
    assert (found.turns[1].label, found.turns[1].intent) == (None, None)


def test_the_official_split_has_its_published_sizes_and_trains_on_all_others():
    ids = [line.split()[0] for line in benchmarks.OFFICIAL_SPLIT.read_text().splitlines()[1:]]
    given = (records.Dialogue(name, (), "test") for name in [*ids, "another"])
    sizes = collections.Counter(one.split for one in benchmarks.with_official_split(given))
    assert sizes == {"validation": 2762, "test": 2542, "train": 1}


def test_empathetic_dialogues_has_its_published_split_except_for_a_stored_model(monkeypatch):
    ids = [line.split()[0] for line in benchmarks.OFFICIAL_SPLIT.read_text().splitlines()[1:]]
    by_id = [records.Dialogue(name, (), records.hashed_split(name)) for name in ids]
    monkeypatch.setattr(sources.downloads, "fetch", lambda _: [benchmarks.OFFICIAL_SPLIT])
    monkeypatch.setattr(sources, "_read_folder", lambda *_: iter(by_id))
    assert {one.split for one in sources.read("empathetic_dialogues")} == {"validation", "test"}
    assert list(sources.read("empathetic_dialogues", split_by="id")) == by_id


def test_lend_an_ear_is_a_test_set_whose_turns_may_span_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("RED_JAX_DOWNLOADS", str(tmp_path))
    file = tmp_path / "expert_ratings" / "lend_an_ear" / "conversations.csv"
    file.parent.mkdir(parents=True)
    said = "Seeker: Rain.\nSupporter: Oh,\n no. \n\nSeeker: Yes."
    file.write_text(f'conversation_id,full_conversation\n20240000000000000001,"{said}"\n')
    (found,) = sources.read("lend_an_ear")
    assert (found.id, found.split) == ("20240000000000000001", "test")
    assert [turn.text for turn in found.turns] == ["Rain.", "Oh,\n no.", "Yes."]
    file.write_text("id,text\n1,Rain.\n")
    with pytest.raises(errors.UserError, match="not Lend-an-Ear's layout"):
        list(sources.read("lend_an_ear"))
