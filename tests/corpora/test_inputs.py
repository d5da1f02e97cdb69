"""Small invented files, each of a kind that is easy to misread, and the right result for each."""

import pathlib

import pytest

from red_jax import errors
from red_jax.corpora import sources
from red_jax.corpora.summary import Summary

INPUTS = pathlib.Path(__file__).with_name("inputs")
FAILED = "I failed my driving test."
EXAM = [["I failed.", "At what?", "My exam.", "That stings."]]
BIKE, CAKE = "My bike was stolen.", "I burned the cake."
TEXTS = {
    "pipes_in_a_cell.csv": [
        [BIKE, "That is awful."],
        [CAKE, "Oh no, and after all that work."],
        ["My dog is ill.", "I'm sorry. What did the vet say?"],
    ],
    "reply_beside_dialog.json": [
        [BIKE, "Where was it?", "Outside the library.", "You could not have known."],
        [CAKE, "When is the party?", "At six.", "There is time for a small one."],
    ],
    "totals_row.csv": [[BIKE, "That is awful."], [CAKE, "Oh no."]],
    "ed_saved_again.csv": [["Someone took my bike, right outside.", "That is awful."]],
    "speaker_ids.csv": [["My cat died He was ten", "Sorry"]],
    "repeated_turn_rows.csv": [["I cannot sleep.", "How long has that been so?"]],
    "list_in_a_cell.csv": EXAM,
    "dialog_and_response.jsonl": EXAM,
    "alpaca_history.json": [
        [FAILED, "Oh no. Has it happened before?", "Yes, twice now.", "Twice is a lot to take."]
    ],
    "chosen_dropped.json": [[FAILED, "That stings. What happened?"]],
    "weight_zero.jsonl": [[f"{FAILED} That was unkind.", "You are right, and I am sorry."]],
    "rejected_reply.jsonl": [[FAILED], [FAILED, "That stings. What happened?"]],
    "alpaca_mixed.json": [
        ["My bike was stolen.", "That is rotten luck."],
        ["Nobody rang this week.\n\nIt is my birthday too.", "That sounds very quiet."],
    ],
    "title_only_question.csv": [
        ["Why can I not sleep?", "<p>Worry often keeps us awake.&nbsp;What is on your mind?</p>"],
        ["Should I ring her?\n\nWe argued last week.", "<p>It&#39;s hard to go first.</p>"],
    ],
    "nan_response.jsonl": [
        ["My cat died today, and I feel lost.", "I am so sorry. What was he like?"],
        ["I failed my exam."],
        ["I miss my sister.", "Tell me about her."],
    ],
}


def read(name, **columns):
    summary = Summary()
    dialogues = list(sources.read(str(INPUTS / name), columns, summary=summary))
    return dialogues, "\n".join(summary.lines() + summary.warnings())


@pytest.mark.parametrize("name", TEXTS)
def test_the_turns_are_right_and_open_with_the_speaker(name):
    dialogues, _ = read(name)
    assert [[turn.text for turn in one.turns] for one in dialogues] == TEXTS[name]
    assert {one.turns[0].role for one in dialogues} == {"speaker"}


@pytest.mark.parametrize(
    ("name", "cause", "key", "heading", "lengths"),
    [
        ("repeated_id.csv", "line 5: The column 'id' repeats", "dialogue", "-", [2] * 5),
        ("repeated_id.csv", "line 5: The column 'id' repeats", "dialogue", "id", [4, 4, 2]),
        ("blank_message_number.csv", "line 4: .*'message_number'", "turn", "-", [2] * 3),
        ("transcript_column.csv", "no heading names", "dialogue", "full_conversation", [3, 2]),
    ],
)
def test_the_flag_that_an_error_advises_reads_the_file(name, cause, key, heading, lengths):
    advised = f"--columns={key}={'-' if heading == '-' else 'HEADING'}"
    with pytest.raises(errors.UserError, match=f"{cause}.*{advised}"):
        read(name)
    assert [len(one.turns) for one in read(name, **{key: heading})[0]] == lengths


def test_a_sender_overrules_alternation():
    (dialogue,), _ = read("sender_ignored.json")
    assert [turn.role for turn in dialogue.turns] == ["listener", "speaker", "listener"]
    assert dialogue.turns[1].text == "I lost my job. And I cannot sleep."


def test_a_dialogue_in_a_text_field_is_read_once_it_is_named():
    (dialogue,), _ = read("dialogue_as_string.json", dialogue="text")
    assert [turn.text for turn in dialogue.turns] == ["My bike was stolen.", "That is rotten luck."]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("split_in_file_names", "by split: train: 100; test: 100\n"),
        ("saved_by_datasets", "by split: train: 3; test: 3\n"),
        ("repeated_turn_rows.csv", "Repeated rows skipped: 2"),
        ("nan_response.jsonl", "Empty messages skipped: 1"),
        ("weight_zero.jsonl", "Replies marked as bad skipped: 1"),
        ("rejected_reply.jsonl", "Replies marked as bad skipped: 1"),
        ("chosen_dropped.json", "Rejected replies skipped: 1"),
        ("title_only_question.csv", "has HTML tags"),
        ("title_only_question.csv", "prompt=questionText, response=answerText, title=questionT"),
        ("dialogue_as_string.json", "No replies were found"),
        ("totals_row.csv", "Rows of totals skipped: 1"),
        ("reply_beside_dialog.json", "Fields not used: 'data.strategy'"),
        ("whatsapp.txt", "No replies were found"),
    ],
)
def test_the_summary_says_what_happened(name, said):
    assert said in read(name)[1]


@pytest.mark.parametrize("name", ["pairs.parquet", "own.jsonl.gz"])
def test_parquet_and_gzip_are_read(name):
    assert [one.turns[1].role for one in read(name)[0]] == ["listener"] * 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("header_taken_from_data.csv", "no heading names the text.* feeling, worry.*--columns"),
        ("unknown_text_heading.csv", "no heading names the text.*--columns=text="),
        ("history_candidates.json", "None of its fields is a text.*`history`.*`response`"),
        ("damaged.xlsx", "is damaged"),
        ("escape_in_id.jsonl", r"Dialogue \\x1b\[31mRED\\x1b\]0;title\\x07, turn 1"),
    ],
)
def test_a_doubtful_file_is_refused(name, message):
    with pytest.raises(errors.UserError, match=message):
        read(name)
