import hashlib
import json

import pytest

from red_jax import errors, records
from red_jax.corpora import jsonl


def reply(text="So sorry.", **fields):
    return {"turns": ["My kettle broke.", {"text": text, **fields}]}


def reactions(level, *spans):
    return {"reactions": {"level": level, "spans": list(spans)}}


def test_roles_alternate_from_the_speaker_when_absent():
    dialogue = jsonl.from_json({"turns": ["a", {"text": "b"}, "c"]}, "1")
    assert [turn.role for turn in dialogue.turns] == ["speaker", "listener", "speaker"]


def test_a_listener_may_open_under_a_usual_name():
    dialogue = jsonl.from_json({"turns": [{"role": "Assistant", "content": "a"}, "b"]}, "1")
    assert [turn.role for turn in dialogue.turns] == ["listener", "speaker"]


def test_text_is_kept_exactly():
    text = "  </s> 😢\r\nمرحبا\0 "
    assert jsonl.from_json({"turns": [text]}, "1").turns[0].text == text


def test_a_missing_split_follows_the_hash_of_the_opening():
    for number in range(100):
        bucket = int(hashlib.sha256(str(number).encode()).hexdigest(), 16) % 100
        expected = "train" if bucket < 80 else "validation" if bucket < 90 else "test"
        assert jsonl.from_json({"id": "a", "turns": [str(number)]}, "unused").split == expected


def test_spans_still_mark_their_words_after_messages_are_joined():
    messages = [
        {"role": "listener", "text": "Oh no.", "empathy": reactions(1, [0, 5]), "label": "sad"},
        {"role": "listener", "text": "Hm."},
        {
            "role": "listener",
            "text": "So sorry.",
            "empathy": reactions(2, [3, 8]),
            "label": "caring",
        },
    ]
    (turn,) = jsonl.from_json({"turns": messages}, "1").turns
    assert [turn.text[start:end] for start, end in turn.empathy.reactions.spans] == [
        "Oh no",
        "sorry",
    ]
    assert (turn.level, turn.label) == (2, "caring")


def test_a_file_gives_back_what_was_dumped(tmp_path):
    dialogues = [
        jsonl.from_json(reply("a\u2028b\x85c\nd", empathy=reactions(2, [0, 3]), label="Sad"), "x"),
        jsonl.from_json({**reply(communication=0), "subreddit": "sad", "split": "dev"}, "y"),
    ]
    lines = [jsonl.dumps(dialogue) for dialogue in dialogues]
    (tmp_path / "a.jsonl").write_text("\n".join(lines), encoding="utf-8")

    assert list(jsonl.read(tmp_path / "a.jsonl")) == dialogues
    assert all(len(line.splitlines()) == 1 for line in lines)
    assert json.loads(lines[0])["red_jax_format"] == 2


def test_an_unescaped_line_separator_does_not_end_a_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"turns": ["a\u2028b"]}\n', encoding="utf-8")
    assert [d.turns[0].text for d in jsonl.read(tmp_path / "a.jsonl")] == ["a\u2028b"]


def test_a_turn_at_the_limit_is_accepted():
    assert jsonl.from_json({"turns": ["a" * records.MAX_TURN_CHARACTERS]}, "1")


@pytest.mark.parametrize(
    ("obj", "cause"),
    [
        (["a"], "must be an object"),
        ({"turns": []}, 'needs "turns"'),
        ({"turns": "hello"}, 'needs "turns"'),
        ({"turns": [7]}, "turn 1: A turn must be"),
        ({**reply(), "red_jax_format": 3}, "Upgrade red_jax"),
        ({**reply(), "split": "tset"}, "Did you mean 'test'"),
        ({**reply(), "id": "\ud83d"}, '"id" must be'),
        (reply(" \n"), "turn 2: The text is empty"),
        (reply("a" * 100_001), "limit is 100,000"),
        (reply("a" * 100_000, role="speaker"), "consecutive messages"),
        (reply("half \ud83d"), "lone surrogate"),
        (reply(role="narrator"), "Unknown role 'narrator'"),
        (reply(label="sadd"), "Did you mean 'sad'"),
        (reply(communication=7), "from 0 to 6"),
        (reply(empathy=2), '"empathy" must be'),
        (reply(empathy={"reaction": {"level": 1}}), "Did you mean 'reactions'"),
        (reply(empathy=reactions(3)), "from 0 to 2"),
        (reply(empathy=reactions(True)), "from 0 to 2"),
        (reply(empathy=reactions(1, [0, 10])), "outside its text"),
        (reply(empathy=reactions(1, [-1, 2])), "outside its text"),
        (reply(empathy=reactions(1, [4, 2])), "outside its text"),
        (reply(empathy=reactions(1, 0, 2)), "two whole numbers"),
    ],
)
def test_a_mistake_is_named_without_quoting_the_text(obj, cause):
    with pytest.raises(errors.UserError, match=cause) as caught:
        jsonl.from_json(obj, "1")
    assert "kettle" not in str(caught.value)


def test_an_error_names_the_file_and_the_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"turns": ["a"]}\n\n{"turns": ["b"\n')
    with pytest.raises(errors.UserError, match=r"a\.jsonl, line 3: Invalid JSON"):
        list(jsonl.read(tmp_path / "a.jsonl"))
