"""Half-done rating studies that releases wrote, each with the report that its release made."""

import concurrent.futures
import csv
import json
import pathlib
import shutil

import pytest

from red_jax.apps.rating import assignments, report, store
from red_jax.corpora import studies

HERE = pathlib.Path(__file__).parent
PERSON, SUBMISSION = "5f00000000000000000000a1", "6a00000000000000000000b1"
LATER = 1_790_001_000.0  # A few minutes after the last rating.


@pytest.fixture
def copy(tmp_path):
    return lambda version: shutil.copytree(HERE / version / "study", tmp_path / version)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_study_gives_the_same_ratings_raters_and_figures(copy, version):
    stored, folder = HERE / version / "study", copy(version)
    summary = report.write(store.Study(folder))
    for name in "ratings.csv", "raters.csv":
        for old, new in zip(read_csv(stored / name), read_csv(folder / name), strict=True):
            assert old.items() <= new.items()
    expected = json.loads((stored / "report.json").read_text("utf-8"))
    assert summary["systems"] == expected["systems"]
    assert [one["decision"] for one in summary["submissions"]] == [
        "approve", "approve", "reject", "unfinished",
    ]  # fmt: skip


@pytest.mark.parametrize("version", ["1", "2"])
def test_its_raters_go_on_where_they_stopped(copy, version):
    service = assignments.AssignmentService(store.Study(copy(version)), lambda: LATER)
    key = "5" * 32
    view = service.resume("ann", key)
    cards = {card["card"] for one in view["dialogues"] for card in one["cards"]}
    unrated = [
        assignments.Rating(card=card, question="grade", answer="okay", given=LATER)
        for card in cards - {one["card"] for one in view["ratings"]}
    ]
    assert (len(cards), len(unrated)) == (5, 3)
    assert service.rate(key, unrated, finish=True)["status"] == "approved"
    assert service.another("ann", key)["batch"] == 3
    codes = service.resume(PERSON, "a new browser's key", SUBMISSION)["codes"]
    assert [one["status"] for one in codes] == ["approved", "rejected"]


@pytest.mark.parametrize("version", ["1", "2"])
def test_its_approved_ratings_are_read_without_an_upgrade_and_after_one(copy, version):
    file = studies.find(folder := copy(version))
    before, found = file.read_bytes(), list(studies.ratings(file))
    assert file.read_bytes() == before
    scores = {"bad": 0, "okay": 1, "good": 2}
    expected = [
        (row["rater"], row["dialogue"], row["system"], "grade", scores[row["grade"]])
        for row in read_csv(folder / "ratings.csv")
        if row["status"] == "approved"
    ]
    assert expected and sorted(expected) == sorted(
        (one.rater, one.reply.id, system, one.question, one.score)
        for one in found
        for system in one.systems or [""]
    )
    store.Study(folder)
    assert list(studies.ratings(file)) == found


def test_format_3_keeps_the_roles_of_turns_that_do_not_alternate(copy):
    view = assignments.AssignmentService(store.Study(copy("3"))).start("ann", "5" * 32)
    assert {tuple(one["context"]): one["roles"] for one in view["dialogues"]} == {
        ("I failed my exam.",): [],
        ("My cat is ill.", "She will not eat.", "Oh no."): ["speaker", "speaker", "listener"],
    }


def test_format_4_keeps_the_situations(copy):
    view = assignments.AssignmentService(store.Study(copy("4"))).start("ann", "5" * 32)
    found = {len(one["context"]): one["situation"] for one in view["dialogues"]}
    assert found == {1: None, 2: "The vet is shut.", 3: "The vet is shut."}


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_an_old_study_opened_by_many_at_once_gets_one_id_and_the_schema_of_format_4(copy, version):
    def schema(study):
        with study.transaction(writes=False) as database:
            names = database.execute("SELECT type, name FROM sqlite_schema").fetchall()
            query = "SELECT * FROM pragma_{}_xinfo(?)"
            return {
                name: [*map(tuple, database.execute(query.format(kind), [name]))]
                for kind, name in names
                if kind != "view"
            }

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        upgraded = list(pool.map(store.Study, [copy(version)] * 8))
    [id] = {study.id for study in upgraded}
    assert id
    assert schema(upgraded[0]) == schema(store.Study(copy("4")))
