import csv
import json

import numpy as np
import pytest

from red_jax import errors
from red_jax.apps.rating import report, statistics

GRADE = {"G": "good", "O": "okay", "B": "bad"}
# What three raters give each reply. Both systems answer the last dialogue alike.
SCRIPT = {
    "a0": "GGG", "a1": "GGO", "a2": "GOB", "same": "OOB",
    "b0": "BBB", "b1": "BOB", "b2": "GGG",
}  # fmt: skip


def scripted(rater, checks_failed):
    checks = iter("B" * checks_failed + "OGG")
    return lambda text: GRADE[SCRIPT[text][rater] if text in SCRIPT else next(checks)]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def finished(room, written):
    both = written(4, alpha=["a0", "a1", "a2", "same"], beta=["b0", "b1", "b2", "same"])
    room = room(both, batch_size=4)
    room.work("hasty", lambda text: "good", seconds=5)
    for number in range(3):
        room.work(f"rater{number}", scripted(number, checks_failed=number))
    return room.study


def test_scripted_raters_give_the_table_and_kappa_that_were_calculated_by_hand(finished):
    report.write(finished)
    summary = json.loads((finished.folder / "report.json").read_text())
    table = {
        system: [row[share]["percent"] for share in statistics.SHARES]
        for system, row in summary["systems"].items()
    }
    assert summary["finished"] is True
    # Good, Okay, Bad, majority, unanimous, ties. Alpha's tie is left out of its first three.
    assert table["alpha"] == pytest.approx([200 / 3, 100 / 3, 0, 75, 25, 25])
    assert table["beta"] == pytest.approx([25, 25, 50, 100, 50, 0])
    # Seven distinct replies: three agree on all pairs of raters, three on a third, one on none.
    # Their 21 ratings are 9 Good, 5 Okay and 7 Bad.
    observed, by_chance = (3 + 3 / 3) / 7, (9**2 + 5**2 + 7**2) / 21**2
    assert summary["kappa"] == pytest.approx((observed - by_chance) / (1 - by_chance))


def test_raters_are_listed_to_approve_reject_and_reward(finished):
    summary = report.write(finished)
    decided = [(one["rater"], one["decision"], one["bonus"]) for one in summary["submissions"]]
    assert decided == [
        ("hasty", "reject", 0),
        ("rater0", "approve", 0.1),
        ("rater1", "approve", 0.1),
        ("rater2", "approve", 0),
    ]
    assert [
        (row["status"], row["checks_passed"], row["bonus"])
        for row in read_csv(finished.folder / "raters.csv")
    ] == [
        ("rejected", "3", "False"),
        ("approved", "3", "True"),
        ("approved", "2", "True"),
        ("approved", "1", "False"),
    ]


def test_the_csv_has_every_rating_once_for_each_system(finished):
    report.write(finished)
    rows = read_csv(finished.folder / "ratings.csv")
    assert len(rows) == 4 * (2 * 4 + 3)
    own = [row for row in rows if (row["rater"], row["reply"]) == ("rater2", "same")]
    assert [(row["system"], row["grade"]) for row in own] == [("alpha", "bad"), ("beta", "bad")]


@pytest.mark.parametrize(("raters", "counted"), [(0, 0), (2, 0), (4, 10)])
def test_an_unfinished_study_is_marked_and_counts_only_full_batches(room, written, raters, counted):
    room = room(written(20))
    for number in range(raters):
        room.work(f"rater{number}")
    summary = report.write(room.study)
    alpha = summary["systems"]["alpha"]
    assert (summary["finished"], alpha["replies"]) == (False, counted)
    assert alpha["good"]["percent"] == (100 if counted else None)
    assert alpha["ratings"]["good"] == 10 * raters
    assert summary["kappa"] is None
    assert "<h1>Rating study (unfinished)</h1>" in (room.study.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("grades", "wording", "majority"),
    [
        ("G", "a single rater", 100),
        ("GB", "both raters", 0),
        ("GGOB", "at least 3 of 4 raters", 0),
        ("GGOOB", "at least 3 of 5 raters", 0),
        ("GGGOB", "at least 3 of 5 raters", 100),
    ],
)
def test_the_majority_follows_the_number_of_raters(room, written, grades, wording, majority):
    room = room(written(1), raters=len(grades))
    for number, grade in enumerate(grades):
        room.work(f"rater{number}", lambda text, grade=grade: GRADE[grade])
    summary = report.write(room.study)
    assert summary["systems"]["alpha"]["majority"]["percent"] == majority
    assert wording in report.table(summary).caption
    assert f"the grade given by {wording}." in (room.study.folder / "report.html").read_text()


def test_the_design_shows_the_real_counts_of_a_study_that_is_smaller_than_asked(room, written):
    design = report.write(room(written(1)).study)["design"]
    real = {"dialogues": 1, "batch_size": 1, "checks": 1, "checks_for_bonus": 1, "min_seconds": 12}
    assert {name: design[name] for name in real} == real


def test_replies_and_ids_stay_text_in_the_page_and_the_csv(room, written):
    rater = "=1+1<b id=x>'; DROP TABLE ratings; --"
    room = room(written(1, alpha=["@SUM(A1), ok"]), raters=1)
    room.work(rater)
    report.write(room.study)
    rows = read_csv(room.study.folder / "ratings.csv")
    assert (rows[0]["rater"], rows[0]["reply"]) == (f"'{rater}", "'@SUM(A1), ok")
    page = (room.study.folder / "report.html").read_text()
    assert "<b id=x>" not in page and "&lt;b id=x&gt;" in page


def test_the_bootstrap_interval_is_near_the_normal_one():
    votes_NG = np.array([[3, 0, 0]] * 120 + [[0, 0, 3]] * 80)
    margin = 196 * np.sqrt(0.6 * 0.4 / 200)
    estimate = statistics.table_row(votes_NG, seed=0)["good"]
    assert estimate == pytest.approx((60, 60 - margin, 60 + margin), abs=0.8)


def test_an_even_split_is_a_tie():
    row = statistics.table_row(np.array([[2, 2, 0], [2, 1, 1], [3, 1, 0], [0, 0, 4]]), seed=0)
    assert (row["ties"].percent, row["good"].percent, row["unanimous"].percent) == (50, 50, 25)


@pytest.mark.parametrize("others", [["details.json"], ["details.json", "report.json"], []])
def test_another_commands_page_is_not_replaced(finished, others):
    for name in ("report.html", *others):
        (finished.folder / name).write_text('{"format": 1}')
    before = {path: path.read_bytes() for path in finished.folder.iterdir()}
    with pytest.raises(errors.UserError, match="would be replaced"):
        report.write(finished)
    assert {path: path.read_bytes() for path in finished.folder.iterdir()} == before


def test_a_study_its_journal_and_its_report_are_private(finished):
    report.write(finished)
    with finished.transaction() as database:
        database.execute("UPDATE study SET consent = 'Other terms.'")
        files = [finished.folder, *finished.folder.iterdir()]
        assert finished.folder / "study.sqlite-journal" in files
        assert {path.stat().st_mode & 0o077 for path in files} == {0}
