import concurrent.futures
import contextlib
import json
import sqlite3

import pytest

from red_jax import errors
from red_jax.apps.rating import store
from red_jax.apps.web import apps


def test_a_rater_sees_an_order_of_their_own_and_no_system(room, written):
    room = room(written(10))
    views = [room.service.start(rater, rater * 32) for rater in "xyz"]
    orders = [
        sorted([card["text"] for card in one["cards"]] for one in view["dialogues"])
        for view in views
    ]
    assert orders[0] != orders[1] != orders[2]
    assert {texts[0][0] for texts in orders[0]} >= {"a", "b"}
    assert not any(word in json.dumps(views) for word in ("alpha", "beta", "check", "system"))


def test_no_rater_gets_a_batch_twice_or_more_than_ten(room, written):
    room = room(written(12), batch_size=1)
    for number in range(10):
        room.work("ann" if number % 2 else "ANN", seconds=60 if number < 2 else 120)
    with pytest.raises(apps.Refusal, match="most batches"):
        room.start("ann")
    assert room.rows("SELECT count(DISTINCT batch), count(*) FROM assignments") == [(10, 10)]


def test_a_batch_finished_in_under_two_minutes_is_rejected_and_offered_to_another(room, written):
    room = room(written(10), raters=1)
    assert room.work("hasty", seconds=119)["status"] == "rejected"
    with pytest.raises(apps.Refusal, match="No batch is left"):
        room.start("hasty")
    assert room.work("careful", seconds=120)["status"] == "approved"
    with pytest.raises(apps.Refusal, match="No batch is left"):
        room.start("late")


def test_a_short_last_batch_needs_only_its_share_of_the_time(room, written):
    assert room(written(5)).work("ann", seconds=60)["status"] == "approved"


def test_an_abandoned_batch_goes_to_another_and_then_cannot_be_handed_in(room, written):
    room = room(written(10), raters=1)
    key, cards = room.start("slow")
    room.now += 29 * 60
    room.rate(key, {cards[0]["card"]: "bad"})
    room.now += 29 * 60
    with pytest.raises(apps.Refusal, match="No batch is left"):
        room.start("next")
    room.now += 2 * 60
    room.start("next")
    view = room.finish(key, cards)
    assert [one["answer"] for one in view.pop("ratings")] == ["bad"]
    assert view == {"status": "abandoned", "batch": 1, "codes": [], "more": True}


def test_a_late_rater_finishes_if_nobody_took_the_place(room, written):
    assert room(written(10), raters=1).work("slow", seconds=9000)["status"] == "approved"


def test_a_repeated_request_changes_nothing(room, written):
    room = room(written(20))
    key, cards = room.start("ann")
    assert room.service.start("ann", key) == room.service.start("ann", key)
    room.now += 200
    first = room.finish(key, cards)
    assert room.finish(key, cards, lambda text: "bad") == first == room.service.start("ann", key)
    assert room.rows("SELECT answer, count(*) FROM ratings GROUP BY answer") == [("good", 23)]
    assert room.rows("SELECT status, code FROM assignments") == [
        ("approved", first["codes"][0]["code"])
    ]


def test_only_the_browser_that_was_given_a_batch_can_rate_it(room, written):
    room = room(written(20), raters=1)
    (_, anns), (bobs_key, _) = room.start("ann"), room.start("bob")
    for key in (bobs_key, "f" * 32):
        with pytest.raises(apps.Refusal) as refusal:
            room.finish(key, anns)
        assert refusal.value.status_code == 403
    with pytest.raises(apps.Refusal, match="another browser"):
        room.start("ann")
    assert room.rows("SELECT * FROM ratings") == []


def test_a_submissions_id_opens_its_batch_only_together_with_its_raters_id(room, written):
    room = room(written(20))
    key, _ = room.start("ann", "S1")
    other = "f" * 32
    assert room.service.resume("ann", other, "S1") == room.service.resume("ann", key, "S1")
    for rater, platform_id in ("ann", ""), ("ann", "S2"), ("bob", "S1"):
        assert room.service.resume(rater, other, platform_id) == {"status": "new"}
        for act in room.service.start, room.service.another:
            with pytest.raises(apps.Refusal):
                act(rater, other, platform_id)
    assert room.service.resume("bob", key) == {"status": "new"}


def test_a_raters_id_alone_shows_none_of_their_earlier_codes(room, written):
    room = room(written(20))
    room.work("ann")
    assert room.service.start("ann", "f" * 32)["codes"] == []


def test_a_late_request_neither_undoes_a_newer_grade_nor_finishes_the_next_batch(room, written):
    room = room(written(20))
    key, cards = room.start("ann")
    old, card = room.service.resume("ann", key)["revision"], cards[0]["card"]
    room.rate(key, {card: "bad"}, revision=old)
    room.rate(key, {card: "good"}, revision=old)
    assert room.rows("SELECT answer FROM ratings") == [("bad",)]
    room.finish(key, cards)
    second = room.service.another("ann", key)
    assert room.rate(key, {card: "okay"}, finish=True, revision=old) == second


def test_a_code_is_letters_that_no_spreadsheet_takes_for_a_number_or_a_date(room, written):
    room = room(written(10), batch_size=1)
    codes = {room.work("ann")["codes"][0]["code"] for _ in range(10)}
    assert len(codes) == 10
    assert all(code.isalpha() and not set(code) & set("AEIOU") for code in codes)


def test_a_batch_with_an_unrated_reply_cannot_be_handed_in(room, written):
    room = room(written(10))
    key, cards = room.start("ann")
    with pytest.raises(apps.Refusal, match="1 to go"):
        room.finish(key, cards[1:])


def test_thirty_raters_at_once_never_overfill_a_batch(room, written):
    room = room(written(8), batch_size=2, min_seconds=0)

    def rate(number):
        with contextlib.suppress(apps.Refusal):
            return room.work(f"rater{number}", seconds=0)["status"]

    with concurrent.futures.ThreadPoolExecutor(30) as pool:
        outcomes = list(pool.map(rate, range(30)))
    assert (outcomes.count("approved"), outcomes.count(None)) == (12, 18)
    assert room.rows("SELECT count(*) FROM assignments GROUP BY batch") == [(3,)] * 4


def test_a_study_is_never_overwritten_and_a_newer_or_damaged_one_is_refused(room, written):
    folder = room(written(1)).study.folder
    with pytest.raises(errors.UserError, match="already holds a study"):
        room(written(2))
    with contextlib.closing(sqlite3.connect(folder / store.FILE)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(errors.UserError, match=r"study\.sqlite has format 99.*Upgrade"):
        store.Study(folder)
    (folder / store.FILE).write_text("Not a database. " * 100)
    with pytest.raises(errors.UserError, match="damaged"):
        store.Study(folder)
