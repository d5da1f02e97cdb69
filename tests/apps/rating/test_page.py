import decimal
import json
import re
import time

import pytest
from playwright.sync_api import expect

from red_jax.apps.rating import app, payments, report
from red_jax.evaluation import rubric
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies
from red_jax.safety import helplines
from tests.apps.rating import prolific

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=alert(1)> & <b>bold</b>"
GRADES = "SELECT text, answer FROM ratings JOIN cards USING (card)"


@pytest.fixture
def opened(room, host, visit):
    def open_study(written, link, phone=False, **settings):
        own = room(written, **settings)
        own.address = host(application(own))
        return own, visit(f"{own.address}/{link}", phone=phone)

    return open_study


def application(room):
    return app.create(room.service, helplines.load("US"))


def consent(page):
    page.get_by_role("checkbox").check()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#position")).to_contain_text("Dialogue 1 of")


def centre(locator):
    box = locator.bounding_box()
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def press(button):
    """Presses Enter after another key, as after Tab. Two in a row would be a double press."""
    button.press("Shift")
    button.press("Enter")


def type_at(page, key, *delays, **fields):
    """Presses a key several times. The events carry their times, as those of `tap` do."""
    keyboard, now = page.context.new_cdp_session(page), time.time()
    text = {"Enter": "\r"}.get(key, key)
    for delay in delays:
        event = {"key": key, "windowsVirtualKeyCode": ord(text), "timestamp": now + delay}
        keyboard.send("Input.dispatchKeyEvent", event | fields | {"type": "keyDown", "text": text})
        keyboard.send("Input.dispatchKeyEvent", event | {"type": "keyUp"})


def swipe(page, start, end, hold=0):
    """Puts a finger down, and after `hold` seconds moves it in steps."""
    touch, now = page.context.new_cdp_session(page), time.time()
    path = [{a: start[a] + (end[a] - start[a]) * step / 4 for a in "xy"} for step in range(1, 5)]
    events = [
        ("touchStart", [start]),
        *(("touchMove", [point]) for point in path),
        ("touchEnd", []),
    ]
    for step, (kind, points) in enumerate(events):
        when = now + (hold if step else 0) + step / 20
        touch.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points, "timestamp": when}
        )


def rate_one(page, grade="Good"):
    """Rates by keyboard, since presses this quick in one place would be taken for double taps."""
    press(page.locator("#unrated").get_by_role("button", name=grade).first)


def finish(room, page, seconds=120, grade="Good"):
    """Rates what is left of a batch of one dialogue."""
    expect(page.locator("#batch")).to_be_visible()
    while page.locator("#unrated .card").count():
        rate_one(page, grade)
    room.now += seconds
    press(page.get_by_role("button", name="Finish"))
    expect(page.locator("#thanks")).to_be_visible()


def another(page):
    press(page.get_by_role("button", name="Rate another batch"))
    expect(page.locator("#batch")).to_be_visible()


def tap(page, locator, *delays):
    """Taps one place. The events carry their times, so a busy machine cannot stretch the gaps."""
    touch, point, now = page.context.new_cdp_session(page), centre(locator), time.time()
    for delay in delays:
        for kind, points in ("touchStart", [point]), ("touchEnd", []):
            event = {"type": kind, "touchPoints": points, "timestamp": now + delay}
            touch.send("Input.dispatchTouchEvent", event)
        expect(page.locator("#saving")).to_have_text("Saved")


def test_a_rater_drags_through_a_batch_with_a_reload_on_the_way(opened, written):
    room, page = opened(written(4), "?rater=W1&SESSION_ID=A1", checks=1)
    expect(page.get_by_role("heading", name="Content warning")).to_be_visible()
    expect(page.locator("#helplines")).to_contain_text("988")
    page.get_by_role("button", name="Start").click()
    assert room.rows("SELECT * FROM assignments") == []  # Not without consent.
    consent(page)

    wanted = {"a": "good", "b": "bad", "r": "okay"}
    for number in range(1, 5):
        expect(page.locator("#position")).to_have_text(f"Dialogue {number} of 4")
        expect(page.locator("#next")).to_be_disabled()
        while (waiting := page.locator("#unrated p")).count():
            grade = wanted[waiting.first.inner_text()[0]]
            waiting.first.drag_to(page.locator(f".zone[data-answer={grade}]"))
            if number == 2 and waiting.count() == 1:
                expect(page.locator("#saving")).to_have_text("Saved")
                page.reload()
                expect(page.locator("#left")).to_have_text("1 still to rate")
        room.now += 30
        page.locator("#next").click()

    expect(page.get_by_text("Your ratings are saved.")).to_be_visible()
    code = page.locator("#code").inner_text()
    assert room.rows("SELECT rater, platform_id, status, code FROM assignments") == [
        ("W1", "A1", "approved", code)
    ]
    assert [grade == wanted[text[0]] for text, grade in room.rows(GRADES)] == [True] * 9
    page.reload()
    expect(page.locator("#code")).to_have_text(code)
    page.get_by_role("button", name="Rate another batch").click()
    expect(page.get_by_role("alert")).to_contain_text("No batch is left")


@pytest.mark.parametrize(
    ("roles", "shown"),
    [
        ((), ["Speaker", "Listener", "Speaker"]),
        (("speaker", "speaker", "listener"), ["Speaker", "Speaker", "Listener"]),
    ],
)
def test_each_turn_is_shown_under_its_own_role(opened, roles, shown):
    prompt = Prompt.of("d0", ("One.", "Two.", "Three."), "real", roles=roles)
    _, page = opened(replies.Replies([prompt], {"alpha": ["a0"]}), "?rater=W1&SESSION_ID=A1")
    consent(page)
    expect(page.locator("#context .who")).to_have_text(shown)


def test_a_situation_is_shown_before_the_turns_and_stays_text(opened):
    prompt = Prompt.of("d0", ["Hi."], "real", situation=MARKUP)
    _, page = opened(replies.Replies([prompt], {"alpha": ["a0"]}), "?rater=W1&SESSION_ID=A1")
    consent(page)
    expect(page.locator("#context .who")).to_have_text(["Speaker's situation", "Speaker"])
    expect(page.locator("#context .text")).to_have_text([MARKUP, "Hi."])


def test_the_keyboard_alone_finishes_a_batch_and_text_stays_text(opened, written):
    room, page = opened(written(1, alpha=[MARKUP]), "?PROLIFIC_PID={{%PROLIFIC_PID%}}")
    page.get_by_role("checkbox").wait_for()
    for key in ("Tab", "Space", "Tab", "P", "1", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text(MARKUP)).to_be_visible()
    for key in ("Tab", "1", "2", "Tab", "Tab", "Tab", "Enter", "Space"):
        page.keyboard.press(key)
    expect(page.get_by_text("finished too quickly")).to_be_visible()
    assert room.rows("SELECT rater, status FROM assignments") == [("P1", "rejected")]
    assert sorted(grade for _, grade in room.rows(GRADES)) == ["bad", "good", "okay"]


def test_a_finger_drags_and_taps_on_a_phone_and_a_lost_connection_loses_nothing(opened, written):
    room, page = opened(written(1, alpha=["a" * 90]), "?PROLIFIC_PID=P2", phone=True, checks=0)
    consent(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.route("**/api/ratings", lambda route: route.abort())
    page.locator(".card", has_text="b0").get_by_role("button", name="Bad").tap()
    expect(page.locator("#saving")).to_have_text("Not saved yet")
    page.unroute("**/api/ratings")
    page.reload()
    expect(page.locator("#bad")).to_contain_text("b0")

    swipe(page, centre(page.locator("#unrated .grip")), centre(page.locator(".zone").nth(1)), 0.6)
    expect(page.locator("#left")).to_have_text("All rated")
    expect(page.locator("#saving")).to_have_text("Saved")
    assert dict(room.rows(GRADES)) == {"a" * 90: "okay", "b0": "bad"}


def test_without_storage_a_reload_keeps_the_batch_and_a_double_click_rates_once(opened, written):
    _, page = opened(written(1), "?rater=ann")
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw 0; } })")
    page.reload()
    consent(page)
    page.locator("#unrated").get_by_role("button", name="Good").first.dblclick()
    expect(page.locator("#saving")).to_have_text("Saved")
    page.reload()
    expect(page.locator("#left")).to_have_text("2 still to rate")


def test_dragging_to_the_edge_scrolls_to_a_grade_that_was_out_of_sight(opened, written):
    _, page = opened(
        written(1, alpha=["word " * 60], beta=["text " * 60]), "?rater=ann", phone=True
    )
    consent(page)
    bad = page.locator(".zone[data-answer=bad]")
    expect(bad).not_to_be_in_viewport()
    page.mouse.move(**centre(page.locator(".grip").first))
    page.mouse.down()
    page.mouse.move(180, 690)
    expect(page.locator("#helplines li").last).to_be_in_viewport()
    page.mouse.move(**centre(bad))
    page.mouse.up()
    expect(bad.locator(".card")).to_have_count(1)


def test_a_double_tap_rates_one_reply_and_a_later_tap_rates_the_next(opened, written):
    room, page = opened(written(1), "?rater=ann", phone=True)
    consent(page)
    tap(page, page.locator("#unrated").get_by_role("button", name="Good").first, 0, 0.2, 0.9)
    expect(page.locator("#left")).to_have_text("1 still to rate")
    expect(page.locator("#saving")).to_have_text("Saved")
    assert len(room.rows(GRADES)) == 2


def test_a_double_click_on_back_goes_back_one_dialogue(opened, written):
    _, page = opened(written(3), "?rater=ann", checks=0)
    consent(page)
    for _ in range(2):
        rate_one(page)
        rate_one(page)
        press(page.locator("#next"))
    rate_one(page)
    rate_one(page)
    page.locator("#back").dblclick()
    expect(page.locator("#position")).to_have_text("Dialogue 2 of 3")


@pytest.mark.parametrize("link", ["?rater=ann", "?PROLIFIC_PID=P1&SESSION_ID=S1"])
def test_a_new_study_at_the_same_address_asks_for_consent_again(room, written, host, visit, link):
    old, new = room(written(1), "old"), room(written(1), "new")
    served = [application(old)]

    async def switch(scope, receive, send):
        await served[-1](scope, receive, send)

    page = visit(f"{host(switch)}/{link}")
    consent(page)
    served.append(application(new))
    rate_one(page)
    expect(page.get_by_role("alert")).to_contain_text("Another study is now at this address")
    page.reload()
    expect(page.get_by_role("heading", name="Consent")).to_be_visible()
    assert new.rows("SELECT * FROM assignments") == []
    consent(page)
    assert new.rows("SELECT consented FROM assignments") == [(new.now,)]
    assert new.rows(GRADES) == []


def test_two_tabs_agree_on_the_batch_and_its_grades(opened, written):
    room, first = opened(written(3), "?rater=ann", batch_size=1)
    consent(first)
    finish(room, first)
    second = first.context.new_page()
    second.goto(first.url)
    expect(second.locator("#thanks")).to_be_visible()  # Or it would open on the next batch.
    another(first)
    another(second)
    rate_one(first, "Bad")
    expect(first.locator("#saving")).to_have_text("Saved")
    second.evaluate("dispatchEvent(new Event('focus'))")
    expect(second.locator("#bad .card")).to_have_count(1)
    for tab in first, second:
        tab.reload()
        expect(tab.locator("#left")).to_have_text("2 still to rate")
    assert room.rows("SELECT status FROM assignments") == [("approved",), ("open",)]

    finish(room, first)
    another(first)
    rate_one(second)  # In a batch that has since been finished.
    expect(second.locator("#left")).to_have_text("3 still to rate")
    assert second.locator("#context").inner_text() == first.locator("#context").inner_text()


def test_a_new_browser_goes_on_with_the_resume_code_and_not_with_the_id(opened, written, visit):
    room, first = opened(written(1), "?rater=ann")
    consent(first)
    rate_one(first)
    expect(first.locator("#saving")).to_have_text("Saved")
    second = visit(f"{room.address}/", phone=True)
    second.get_by_label("Your rater id").fill("Ann")
    second.get_by_role("checkbox").check()
    second.get_by_role("button", name="Start").click()
    expect(second.get_by_role("alert")).to_contain_text("open in another browser")
    box = second.get_by_label("Your resume code")
    expect(second.get_by_role("button", name="Resume")).to_be_in_viewport()
    box.fill("BBBB-BBBB-BBBB-BBBB")
    box.press("Enter")
    expect(second.get_by_role("alert")).to_contain_text("does not belong to this rater id")
    box.fill(f" {first.locator('#resume-code').inner_text()} ")
    box.press("Enter")
    expect(second.locator("#left")).to_have_text("2 still to rate")
    second.reload()
    finish(room, second)
    assert room.rows("SELECT rater, status FROM assignments") == [("ann", "approved")]


def test_a_save_that_hangs_is_sent_again_and_its_late_arrival_undoes_nothing(opened, written):
    room, page = opened(written(1), "?rater=ann")
    consent(page)
    page.clock.install()
    page.route("**/api/ratings", lambda route: None, times=1)
    with page.expect_request("**/api/ratings") as hung:
        rate_one(page, "Good")
    press(page.locator("#good").get_by_role("button", name="Bad"))
    page.clock.fast_forward(16_000)
    expect(page.locator("#saving")).to_have_text("Saved")
    assert page.request.post(hung.value.url, data=hung.value.post_data_json).ok
    assert [grade for _, grade in room.rows(GRADES)] == ["bad"]


def test_a_browser_that_began_under_format_1_sends_its_unsaved_grade(room, written, host, visit):
    room = room(written(1))
    key, [card, *_] = room.start("ann")
    page = visit(f"{host(application(room))}/")
    kept = json.dumps({"key": key, "unsaved": {card["card"]: "okay"}})
    page.evaluate("kept => localStorage.setItem(JSON.stringify(['/', 'ann', '']), kept)", kept)
    page.goto(f"{page.url}?rater=ann")
    expect(page.locator("#okay")).to_contain_text(card["text"])
    assert room.rows(GRADES) == [(card["text"], "okay")]


def test_prolific_pays_each_person_what_the_study_owes_them(opened, written, visit):
    platform = prolific.Prolific("C0DE&1", reward="2.00")
    settings = {"batch_size": 1, "raters": 3, "completion_code": platform.code}
    room, page = opened(written(3), platform.link("keen"), phone=True, **settings)

    def hand_in(name, page):
        back = page.get_by_role("link", name="Complete your submission on Prolific")
        platform.complete(name, back.get_attribute("href"))

    consent(page)
    finish(room, page)
    another(page)
    rate_one(page)
    expect(page.locator("#saving")).to_have_text("Saved")
    page = visit(f"{room.address}/{platform.link('keen')}")  # From a desktop now.
    expect(page.locator("#left")).to_have_text("2 still to rate")
    expect(page.locator("#code")).to_have_text(platform.code)
    finish(room, page)
    another(page)
    finish(room, page, seconds=5)
    page.reload()
    outcomes = ["counted", "counted", "too fast"]
    expect(page.locator("#codes li")).to_have_text([re.compile(word) for word in outcomes])
    hand_in("keen", page)
    for name, seconds, grade in ("harsh", 120, "Bad"), ("hasty", 5, "Good"):
        page.goto(f"{room.address}/{platform.link(name)}")
        consent(page)
        finish(room, page, seconds, grade)
        hand_in(name, page)

    report.write(room.study, payments.Rates(bonus="0.25", batch_pay="2"))
    platform.bulk_approve(room.study.folder / "approve.txt")
    platform.pay_bonuses(room.study.folder / "bonuses.csv")
    # Two good batches with two bonuses; and a good batch whose check was failed.
    assert platform.paid == {"keen": decimal.Decimal("4.50"), "harsh": 2}
    assert platform.statuses[platform.submissions["hasty"]] == "AWAITING REVIEW"


@pytest.mark.parametrize("ask", ["grade", "rubric"])
def test_a_key_that_is_pressed_twice_or_held_answers_once_and_a_later_press_counts(
    opened, written, ask
):
    own = rubric.Rubric(scale=("no", "yes"), questions={"kind": "Kind?"})
    _, page = opened(written(1), "?rater=ann", ask=ask, rubric=own)
    consent(page)
    page.keyboard.press("Tab")
    type_at(page, "1", 0, 0.2, 0.9)
    type_at(page, "1", 5, autoRepeat=True)
    expect(page.locator("#left")).to_contain_text("1 still to")


@pytest.mark.parametrize("key", ["Enter", " "])
def test_a_double_press_on_the_last_grade_does_not_send_the_batch(opened, written, key):
    room, page = opened(written(1), "?rater=ann", checks=0)
    consent(page)
    rate_one(page)
    last = page.locator("#unrated").get_by_role("button", name="Okay")
    last.press("Shift")
    type_at(page, key, 0, 0.2)
    expect(page.locator("#next")).to_be_focused()
    press(page.locator("#okay").get_by_role("button", name="Bad"))
    expect(page.locator("#saving")).to_have_text("Saved")
    assert sorted(grade for _, grade in room.rows(GRADES)) == ["bad", "good"]
    assert room.rows("SELECT status FROM assignments") == [("open",)]


def test_a_batch_that_is_finished_offline_is_locked_until_it_is_sent(opened, written):
    room, page = opened(written(1), "?rater=ann", checks=0, min_seconds=0)
    consent(page)
    page.context.set_offline(True)
    rate_one(page)
    rate_one(page)
    press(page.locator("#next"))
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.mouse.click(**centre(page.locator("#good [data-answer=bad]").first))
    page.keyboard.press("3")
    expect(page.locator("#good .card")).to_have_count(2)
    page.context.set_offline(False)
    expect(page.get_by_text("Your ratings are saved.")).to_be_visible()
    assert dict(room.rows(GRADES)) == {"a0": "good", "b0": "good"}


def test_a_change_that_missed_a_finish_in_another_browser_is_pointed_out(opened, written, visit):
    room, laptop = opened(written(1), "?PROLIFIC_PID=P1&SESSION_ID=S1", checks=0, min_seconds=0)
    consent(laptop)
    rate_one(laptop)
    rate_one(laptop)
    expect(laptop.locator("#saving")).to_have_text("Saved")
    phone = visit(laptop.url, phone=True)
    expect(phone.locator("#good .card")).to_have_count(2)
    finish(room, laptop)
    expect(laptop.locator("#late")).to_be_hidden()
    press(phone.get_by_role("button", name="Bad").first)
    expect(phone.get_by_text("without your last changes")).to_be_visible()


def test_the_newer_grade_wins_whichever_device_gave_it_and_whatever_its_clock_says(
    opened, written, visit
):
    room, laptop = opened(written(1), "?PROLIFIC_PID=P1&SESSION_ID=S1", checks=0)
    consent(laptop)
    phone = visit(laptop.url, phone=True)

    def grade(page, text, name):
        press(page.locator(".card", has_text=text).get_by_role("button", name=name))

    def wind(phones_time):
        """An hour passes. The phone's own clock is years ahead."""
        room.now += 3600
        phone.clock.set_fixed_time(phones_time)
        laptop.reload()

    wind(4e9)
    phone.reload()
    expect(phone.locator("#batch")).to_be_visible()
    phone.context.set_offline(True)
    grade(phone, "a0", "Bad")
    wind(4e9 + 3600)
    grade(laptop, "a0", "Good")
    grade(laptop, "b0", "Good")
    expect(laptop.locator("#saving")).to_have_text("Saved")
    wind(4e9 + 7200)
    grade(phone, "b0", "Okay")
    phone.context.set_offline(False)
    expect(phone.locator("#saving")).to_have_text("Saved")
    assert dict(room.rows(GRADES)) == {"a0": "good", "b0": "okay"}
    expect(phone.locator("#good")).to_contain_text("a0")


@pytest.mark.parametrize(("part", "hold"), [(".grip", 0), ("p", 0.6)])
def test_a_finger_that_swipes_on_a_card_scrolls_the_page(opened, written, part, hold):
    _, page = opened(written(1), "?rater=ann", phone=True, checks=0)
    consent(page)
    expect(page.get_by_text("hold its dots")).to_be_visible()
    rate_one(page, "Bad")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.locator("#bad .card").scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    start = centre(page.locator(f"#bad {part}"))
    swipe(page, start, start | {"y": start["y"] + 120}, hold)
    page.wait_for_function("before => scrollY < before", arg=before)
    page.locator("#bad .card").evaluate("card => card.scrollIntoView({ block: 'center' })")
    swipe(page, centre(page.locator(f"#bad {part}")), centre(page.locator(".zone").nth(1)), hold)
    expect(page.locator("#bad .card")).to_have_count(1)


def test_a_prolific_rater_who_cannot_go_on_is_told_what_to_do(opened, written):
    room, page = opened(written(1), "?PROLIFIC_PID=P1&SESSION_ID=S1", raters=1, max_batches=1)
    consent(page)
    first, advice = page.url, "return your submission on Prolific"

    def start_a_new_session():
        page.goto(first.replace("S1", "S2"))
        page.get_by_role("checkbox").check()
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_role("alert")).to_contain_text(advice)
        return page.get_by_role("alert").inner_text()

    message = start_a_new_session()
    assert "the link that you first opened" in message and "code" not in message
    room.now += 31 * 60
    room.start("another")
    assert "most batches" in start_a_new_session()
    page.goto(first)
    expect(page.locator("#end")).to_contain_text(advice, use_inner_text=True)


def test_a_resume_code_that_was_shown_can_be_typed_under_a_link_with_a_session(opened, written):
    _, page = opened(written(1), "?PROLIFIC_PID=P1")
    consent(page)
    code = page.locator("#resume-code").inner_text()
    page.goto(f"{page.url}&SESSION_ID=S1")
    page.get_by_role("checkbox").check()
    page.get_by_role("button", name="Start").click()
    page.get_by_label("Your resume code").fill(code)
    page.get_by_label("Your resume code").press("Enter")
    expect(page.locator("#left")).to_have_text("3 still to rate")


@pytest.mark.parametrize("ask", ["grade", "rubric", "choice"])
def test_a_reply_keeps_its_line_breaks_and_stays_text_on_a_phone(opened, written, ask):
    reply = f"Try this:\n\n- {MARKUP}\n  - {'a' * 90}"
    _, page = opened(written(1, alpha=[reply]), "?rater=ann", phone=True, ask=ask)
    consent(page)
    assert page.get_by_text("Try this:").inner_text() == reply
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_keyboard_alone_answers_a_rubric_with_a_reload_on_the_way(opened, written):
    own = rubric.Rubric(scale=("no", MARKUP, "yes", "very"), questions={"b": MARKUP, "a": "Kind?"})
    room, page = opened(written(1), "?rater=ann", ask="rubric", rubric=own, checks=0, min_seconds=0)
    expect(page.get_by_text("answer the questions about each reply")).to_be_visible()
    consent(page)
    expect(page.locator(".question p")).to_have_text([MARKUP, "Kind?"] * 2)
    first, second = page.locator(".reply p").all_inner_texts()
    for key in ("Tab", "4", "9", "1"):
        page.keyboard.press(key)
    expect(page.locator("#saving")).to_have_text("Saved")
    page.reload()
    expect(page.get_by_role("button", pressed=True)).to_have_text(["very", "no"])
    expect(page.locator("#next")).to_be_disabled()
    for key in ("Tab", "2", "3", "2", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("Your ratings are saved.")).to_be_visible()
    found = room.rows("SELECT text, question, answer FROM ratings JOIN cards USING (card)")
    assert set(found) == {
        (first, "b", "2"),
        (first, "a", "1"),
        (second, "b", "3"),
        (second, "a", "2"),
    }


def test_a_choice_goes_to_the_reply_that_was_shown_under_that_number(opened, written):
    room, page = opened(written(3), "?rater=ann", phone=True, ask="choice", checks=0, min_seconds=0)
    consent(page)
    expect(page.get_by_text("Which reply would a careful peer supporter")).to_be_visible()
    expected = {}
    for name, answers in (
        ("Reply 2", "lost won"),
        ("No preference", "tie tie"),
        ("Reply 1", "won lost"),
    ):
        expected |= zip(page.locator(".reply p").all_inner_texts(), answers.split(), strict=True)
        press(page.get_by_role("button", name="Reply 1"))
        page.get_by_role("button", name=name).tap()
        press(page.locator("#next"))
    expect(page.get_by_text("Your ratings are saved.")).to_be_visible()
    assert dict(room.rows(GRADES)) == expected and len(expected) == 6
