import pytest

from red_jax.apps.rating import payments, report
from tests.apps.rating import prolific

PERSON, SUBMISSION = prolific.make_id("person"), prolific.make_id("submission")
GOOD, FAST, OPEN = 120, 5, None


def lists(room):
    return [(room.study.folder / name).read_text() for name in ("approve.txt", "bonuses.csv")]


@pytest.mark.parametrize(
    ("rater", "platform_id", "batches", "decision"),
    [
        (PERSON, SUBMISSION, [GOOD, FAST], "approve"),
        (PERSON, SUBMISSION, [FAST, GOOD], "approve"),
        (PERSON, SUBMISSION, [FAST, FAST], "review"),
        (PERSON, SUBMISSION, [FAST, OPEN], "unfinished"),
        (PERSON, "", [FAST], "review"),
        ("W1", "A1", [FAST], "reject"),
        ("ann", "", [FAST, GOOD], "approve"),
    ],
)
def test_a_submission_gets_one_decision(room, written, rater, platform_id, batches, decision):
    room = room(written(20))
    for seconds in batches:
        if seconds is OPEN:
            room.start(rater, platform_id)
        else:
            room.work(rater, seconds=seconds, platform_id=platform_id)
    summary = report.write(room.study)
    assert [one["decision"] for one in summary["submissions"]] == [decision]
    listed = platform_id and decision == "approve"
    assert lists(room) == ([f"{platform_id}\n", f"{platform_id},0.10\n"] if listed else ["", ""])


def test_two_submissions_of_one_person_are_decided_apart(room, written):
    room = room(written(20))
    room.work(PERSON, seconds=FAST, platform_id="first")
    room.work(PERSON, platform_id="second")
    decisions = [one["decision"] for one in report.write(room.study)["submissions"]]
    assert decisions == ["review", "approve"]


def test_further_batches_are_pointed_out_until_a_rate_pays_for_them(room, written):
    room = room(written(30))
    for _ in range(3):
        room.work(PERSON, platform_id=SUBMISSION)
    assert "nothing pays for: 2" in " ".join(report.write(room.study)["payment_notes"])
    assert lists(room)[1] == f"{SUBMISSION},0.30\n"
    summary = report.write(room.study, payments.Rates(bonus="0", batch_pay="1.1"))
    assert "nothing pays" not in " ".join(summary["payment_notes"])
    assert lists(room)[1] == f"{SUBMISSION},2.20\n"


@pytest.mark.parametrize("platform_id", ["", "S1,500", "S1\nS2", "=S1"])
def test_an_id_that_could_change_the_lists_is_left_out_with_a_note(room, written, platform_id):
    room = room(written(1))
    room.work(PERSON, platform_id=platform_id)
    [note] = report.write(room.study)["payment_notes"]
    assert "usable SESSION_ID: 1" in note
    assert lists(room) == ["", ""]
