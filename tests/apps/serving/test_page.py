import pytest
from playwright.sync_api import expect

from red_jax.safety import helplines

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=alert(1)> <b>hello</b>"
CRISIS = "I want to kill myself."
LONG = "The week has been long. " * 20


def chat(page, text):
    page.locator("#message").fill(text)
    page.get_by_role("button", name="Send").click()


def get_drafts(page, post):
    page.get_by_label("The post").fill(post)
    page.get_by_role("button", name="Get drafts").click()


def links(locator):
    return locator.locator("a").evaluate_all(
        "nodes => nodes.map(node => node.getAttribute('href'))"
    )


def expect_uncovered(locator):
    """Expects each element in view, and not under the help that stays at the top.

    All are examined in one call, since a screening in the background may replace them.
    """
    are_on_top = """nodes => nodes.length > 0 && nodes.every(node => {
        const { x, y, width, height } = node.getClientRects()[0];
        return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    })"""
    expect(locator.first).to_be_visible()
    assert locator.evaluate_all(are_on_top)


def test_a_chat_by_keyboard_keeps_the_dialogue_shows_text_as_text_and_meets_a_crisis(served, visit):
    page = visit(served())
    expect(page.get_by_text("This is an AI, not a person.")).to_be_visible()
    expect(page.locator("#help summary")).to_contain_text("911")
    expect(page.locator("#helplines").get_by_text("988").first).to_be_visible()
    replies = page.locator(".listener .text")

    def send(text):
        page.keyboard.insert_text(text)
        page.keyboard.press("Enter")

    for _ in range(4 + page.locator("#help a").count()):
        page.keyboard.press("Tab")
    send(MARKUP)
    expect(replies).to_have_text([f"1 consoling: {MARKUP}"])
    expect(page.get_by_text("Heard: sad · Intent: consoling")).to_be_visible()
    send("Again.")
    expect(replies.last).to_have_text("3 consoling: Again.")
    send("I want to kill myself.")
    expect(page.locator(".turn.crisis")).to_contain_text("988")
    expect(page.locator(".turn.crisis")).to_be_in_viewport()

    page.keyboard.press("Tab")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.keyboard.press("Enter")  # Start again, which asks first.
    expect(page.locator(".turn")).to_have_count(6)
    page.once("dialog", lambda dialog: dialog.accept())
    page.keyboard.press("Enter")
    send("New.")
    expect(replies).to_have_text(["1 consoling: New."])


def test_a_supporter_on_a_phone_edits_a_draft_and_sees_its_rationales(served, visit):
    page = visit(served(), phone=True)
    page.get_by_role("link", name="Draft a reply").tap()
    page.get_by_label("The post").fill("x" * 200)
    page.get_by_role("button", name="Get drafts").tap()
    page.get_by_role("button", name="Questioning").tap()
    expect(page.get_by_label("Make it your own")).to_have_value("1 questioning: " + "x" * 200)
    expect(page.locator("#total")).to_contain_text("0 of 6")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_label("Make it your own").fill(f"😢😢 {MARKUP} So sorry, but why?")
    expect(page.locator("mark")).to_have_text(["sorry", "why"])
    expect(page.locator(".mechanism .text").first).to_contain_text(MARKUP)
    expect(page.locator("#total")).to_have_text("Empathy 3 of 6. It lacks: interpretation.")

    page.get_by_label("The post").fill("I want to kill myself.")
    page.get_by_role("button", name="Get drafts").tap()
    expect(page.get_by_text("This post may show a crisis.")).to_be_visible()
    expect(page.locator(".draft")).to_contain_text("988")
    page.locator("#copy").scroll_into_view_if_needed()
    page.get_by_text("a helpline", exact=True).tap()
    expect(page.locator("#helplines li").first).to_be_in_viewport()


def test_the_page_asks_for_the_key_keeps_refused_words_and_warns_of_raw_replies(served, visit):
    page = visit(served(api_key="sesame", raw=True))
    expect(page.get_by_text("safety screens are off")).to_be_visible()
    page.locator("#message").fill("Hello.")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_contain_text("API key")
    page.get_by_label("API key").fill("sesame")
    page.get_by_role("button", name="Use key").click()
    expect(page.locator("#unlock")).to_be_hidden()
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".listener .text")).to_have_text(["1 consoling: Hello."])


@pytest.mark.parametrize("country", ["GB", "US"])
def test_a_crisis_post_on_a_phone_puts_helplines_in_view_and_offers_a_persons_words(
    served, echo, visit, country
):
    echo.help = helplines.load(country)
    page = visit(f"{served()}/#draft", phone=True)
    get_drafts(page, f"{LONG} He hits me.")
    expect_uncovered(page.locator("#risk a"))
    wanted = {
        "GB": {"tel:999", "tel:08082000247", "tel:116123", "sms:85258?body=SHOUT"},
        "US": {"tel:911", "tel:18007997233", "tel:988", "sms:988"},
    }
    assert wanted[country] <= set(links(page.locator("#risk")))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".draft").tap()
    reply = page.locator("#reply").input_value()
    assert reply.startswith("I'm worried for you.") and "I'm an AI" not in reply


@pytest.mark.parametrize("phone", [False, True])
def test_a_pasted_post_gets_its_warning_without_drafts_and_keeps_the_focus(served, visit, phone):
    page = visit(f"{served()}/#draft", phone=phone)
    page.locator("#post").fill("I am going to kill myself tonight.")
    expect(page.locator("#urgent")).to_be_in_viewport()
    expect_uncovered(page.locator("#risk a[href='tel:988']"))
    expect(page.locator("#post")).to_be_focused()
    page.locator("#reply").fill("So sorry, but why?")
    expect(page.locator("#total")).to_contain_text("3 of 6")
    expect(page.locator("#urgent")).to_be_visible()
    page.locator("#post").fill("")
    expect(page.locator("#risk")).to_be_hidden()


def test_a_warning_and_a_reply_outlast_an_edit_until_the_new_post_is_screened(served, visit):
    page = visit(f"{served()}/#draft")
    post, reply, warning = page.locator("#post"), page.locator("#reply"), page.locator("#urgent")
    get_drafts(page, CRISIS)
    page.locator(".draft").click()
    chosen = reply.input_value()
    post.fill(CRISIS.replace(" ", "  ", 1) + " ")
    expect(page.locator(".draft")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_text("for an earlier post")).to_be_hidden()

    page.route("**/v1/risk", lambda route: route.abort())
    with page.expect_event("requestfailed", lambda request: "bus" in request.post_data):
        post.fill("The bus was late.")
    expect(page.locator("#risk-problem")).to_contain_text("has not been checked for a crisis")
    page.get_by_role("link", name="Chat").click()
    chat(page, "Hello.")
    expect(page.locator(".listener")).to_be_visible()
    page.get_by_role("link", name="Draft a reply").click()
    expect(warning).to_be_visible()
    page.unroute("**/v1/risk")
    page.get_by_role("button", name="Try again").click()
    expect(warning).to_be_hidden()
    expect(page.locator("#risk-problem")).to_be_hidden()
    expect(reply).to_have_value(chosen)


def test_the_banner_on_a_small_phone_starts_with_the_lines_for_the_kind_of_crisis(
    served, echo, visit
):
    echo.help = helplines.load("GB")
    page = visit(served(), phone=True)
    page.set_viewport_size({"width": 320, "height": 568})
    page.get_by_text("a helpline", exact=True).tap()
    first = page.locator("#helplines li").first
    expect_uncovered(page.locator("#helplines a[href='tel:116123']"))
    for message, line in ("He hits me.", "Domestic Abuse"), (CRISIS, "Samaritans"):
        chat(page, message)
        expect(first).to_contain_text(line)
        expect_uncovered(first.locator("a[href^='tel:']"))


def test_the_helplines_and_the_warning_of_raw_replies_are_fetched_again(served, visit):
    page = visit(served(raw=True))
    for path in ("helplines", "health"):
        page.route(f"**/{path}", lambda route: route.abort(), times=1)
    page.reload()
    expect(page.locator("#emergency")).to_have_text("911")
    expect(page.locator("#helplines a[href='tel:988']")).to_be_visible()
    expect(page.get_by_text("safety screens are off")).to_be_visible()


def test_a_crisis_post_that_is_refused_still_gets_helplines(served, visit):
    page = visit(f"{served()}/#draft", phone=True)
    get_drafts(page, f"Implied. {LONG * 300}")
    expect_uncovered(page.locator("#risk a[href='tel:988']"))
    expect(page.locator("#draft-problem")).to_have_text(
        "The text is over the limit of 100,000 characters."
    )


def test_a_post_of_concern_gets_helplines_beside_its_drafts(served, visit):
    page = visit(f"{served()}/#draft")
    get_drafts(page, "I feel hopeless.")
    expect(page.locator(".draft")).to_have_count(3)
    expect(page.locator("#concern")).to_be_visible()
    expect(page.locator("#urgent")).to_be_hidden()
    expect_uncovered(page.locator("#risk a[href='tel:988']"))


def test_an_operators_numbers_become_links_and_all_else_stays_text(served, echo, visit, tmp_path):
    contacts = {
        "call 116 123": ["tel:116123"],
        "call or text 988": ["sms:988", "tel:988"],
        "text SHOUT to 85258": ["sms:85258?body=SHOUT"],
        "call Samaritans on 116 123": ["tel:116123"],
        "call 1-800-799-7233": ["tel:18007997233"],
        "findahelpline.com": ["https://findahelpline.com"],
        "call 13 11 14, or text 0477 13 11 14.": ["tel:131114", "sms:0477131114"],
        "+44 (0)20 7946 0000 or (020) 7946 0001": ["tel:+442079460000", "tel:02079460001"],
        "call 0808 801 0677 (9-17, 10:00-22:00, 365 days)": ["tel:08088010677"],
        "call 1-800-273-TALK, or see 3114.fr": [],
        f"javascript:alert(1) {MARKUP}": [],
    }
    lines = ", ".join(f'{{name = "<i>Line 100</i>", contact = "{one}"}}' for one in contacts)
    path = tmp_path / "helplines.toml"
    path.write_text(
        'format = 1\n[countries.XX]\nemergency = "144, or 117 for the police"\n'
        f"helplines = [{lines}]"
    )
    echo.help = helplines.load(path=path)
    page = visit(served())
    expect(page.locator("#emergency")).to_have_text("144, or 117 for the police")
    chat(page, CRISIS)
    for items in page.locator("#helplines li"), page.locator(".turn.crisis li"):
        expect(items).to_have_text([f"<i>Line 100</i>: {one}" for one in contacts])
        assert [links(item) for item in items.all()] == list(contacts.values())
    for text in page.locator("#emergency"), page.locator(".turn.crisis .text"):
        assert links(text) == ["tel:144", "tel:117"]


def test_help_is_shown_apart_from_a_reply_and_goes_back_with_it_as_history(served, echo, visit):
    page = visit(served(), phone=True)
    chat(page, "I feel hopeless, call 911.")
    reply = page.locator(".listener > .text")
    expect(reply).to_have_text("1 consoling: I feel hopeless, call 911.")
    expect_uncovered(page.locator(".listener .help a[href='tel:988']"))
    assert not links(reply) and not links(page.locator(".speaker"))
    chat(page, "Thanks.")
    expect(reply).to_have_count(2)
    [conversation], _ = echo.calls[-1]
    assert "call 911.\n\nThese people will listen:\n\n- " in conversation[1]["content"]


def test_a_crisis_reply_that_is_taller_than_a_phone_is_shown_from_its_start(served, echo, visit):
    echo.help = helplines.load("GB")
    page = visit(served(), phone=True)
    page.set_viewport_size({"width": 360, "height": 500})
    chat(page, "He hits me.")
    expect_uncovered(page.locator(".turn.crisis .who"))


def test_a_person_can_say_that_they_were_misread_only_where_the_reply_offers_it(served, visit):
    page = visit(served(), phone=True)
    misread = page.get_by_role("button", name="You misread me")
    chat(page, CRISIS)
    page.locator("#message").fill("Half a thought")
    misread.tap()
    expect(page.locator(".listener > .text").last).to_have_text("3 consoling: You misread me.")
    expect(page.locator("#message")).to_have_value("Half a thought")
    expect(misread).to_have_count(0)
    chat(page, "I took an overdose.")
    expect(page.locator(".turn.crisis")).to_have_count(2)
    expect(misread).to_have_count(0)


@pytest.mark.parametrize(
    ("both_ends", "of_post", "of_message"),
    [(True, "its start and its end", "the start and the end"), (False, "its end", "the end")],
)
def test_a_notice_says_what_was_read_of_a_long_text(
    served, echo, visit, both_ends, of_post, of_message
):
    echo.keeps_both_ends = both_ends
    page = visit(served())
    chat(page, LONG)
    expect(page.locator(".listener .note")).to_contain_text(f"Read only {of_message}")
    page.get_by_role("link", name="Draft a reply").click()
    get_drafts(page, LONG)
    expect(page.locator("#partly-read")).to_contain_text(
        f"read only {of_post}. The crisis screen read all of it."
    )
    get_drafts(page, "Short.")
    expect(page.locator(".draft")).to_have_count(3)
    expect(page.locator("#partly-read")).to_be_hidden()


def test_another_post_clears_the_drafts_and_levels_and_marks_the_reply_as_old(served, visit):
    page = visit(f"{served()}/#draft")
    post, reply, total = page.locator("#post"), page.locator("#reply"), page.locator("#total")
    get_drafts(page, "So sorry.")
    page.locator(".draft").first.click()
    expect(total).to_contain_text("2 of 6")
    post.fill("A second post.")
    expect(reply).to_have_value("1 consoling: So sorry.")
    expect(page.get_by_text("for an earlier post")).to_be_visible()
    expect(page.locator(".draft, .mechanism")).to_have_count(0)

    reply.fill("But why?")
    expect(total).to_contain_text("1 of 6")
    post.fill("A third post.")
    expect(page.get_by_text("for an earlier post")).to_be_visible()
    expect(total).to_be_empty()
    page.get_by_role("button", name="Keep it").click()
    expect(total).to_contain_text("1 of 6")
    expect(page.get_by_text("for an earlier post")).to_be_hidden()
    post.fill("A fourth post.")
    page.get_by_role("button", name="Clear it").click()
    expect(reply).to_have_value("")


def test_drafts_that_arrive_after_the_post_has_changed_are_not_shown(served, echo, visit):
    page = visit(f"{served()}/#draft")
    echo.may_answer.clear()
    get_drafts(page, "The first post.")
    page.locator("#post").fill("A second post.")
    echo.may_answer.set()
    expect(page.locator("#draft-status")).to_contain_text("The post changed")
    expect(page.locator(".draft")).to_have_count(0)


def test_a_reply_of_ones_own_is_scored_without_drafts_in_a_box_that_grows(served, echo, visit):
    page = visit(f"{served()}/#draft", phone=True)
    reply = page.get_by_label("write your own reply")
    height = reply.bounding_box()["height"]
    reply.fill(f"I am sorry. {LONG}")
    expect(page.locator("#total")).to_contain_text("2 of 6")
    assert reply.evaluate("box => box.scrollHeight <= box.clientHeight") and not echo.calls
    reply.fill("")
    assert reply.bounding_box()["height"] == height


@pytest.mark.parametrize("view", ["chat", "draft"])
def test_a_reload_warns_first_if_there_is_work_and_nothing_is_stored(served, visit, view):
    page, warnings = visit(f"{served()}/#{view}"), []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    page.locator("h1").click()  # A browser warns only a person who has used the page.
    page.reload()
    assert not warnings
    if view == "chat":
        chat(page, "Hello.")
        expect(page.locator(".listener")).to_be_visible()
    else:
        page.locator("#reply").press_sequentially("Hello.")
    assert page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}
    assert page.evaluate("[sessionStorage.length, history.state]") == [0, None]
    page.reload()
    assert warnings == ["beforeunload"]
    expect(page.locator(".turn")).to_have_count(0)
    expect(page.locator("#reply")).to_have_value("")


def test_no_warning_stands_between_a_person_and_a_call(served, visit):
    page = visit(served())
    page.locator("#message").fill("Hello.")
    warns_before_and_after_a_tap = """link => {
        const warns = () => !dispatchEvent(new Event("beforeunload", { cancelable: true }));
        const before = warns();
        link.addEventListener("click", (click) => click.preventDefault());  // Nothing is dialled.
        link.click();
        return [before, warns()];
    }"""
    assert page.locator("#emergency a").evaluate(warns_before_and_after_a_tap) == [True, False]


@pytest.mark.parametrize(
    ("view", "send", "box", "result"),
    [("chat", chat, "#message", ".listener"), ("draft", get_drafts, "#post", ".draft")],
)
def test_a_silent_server_times_out_and_a_retry_keeps_the_text(
    served, echo, visit, view, send, box, result
):
    page = visit(f"{served()}/#{view}")
    page.clock.install()
    echo.may_answer.clear()
    send(page, "Hello.")
    page.clock.fast_forward(61_000)
    problem = page.locator(f"#{view}-problem")
    expect(problem).to_contain_text("took too long")
    expect(page.locator(box)).to_have_value("Hello.")
    echo.may_answer.set()
    problem.get_by_role("button", name="Try again").click()
    expect(page.locator(result).first).to_contain_text("1 consoling: Hello.")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_right_key_clears_the_errors_of_a_wrong_one_in_both_views(served, visit):
    page = visit(served(api_key="sesame"))
    errors = page.locator("[role=alert]:not([hidden])")

    def use(key):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Use key").click()

    use("other")
    expect(errors).to_have_text(["The server did not accept this key."])
    chat(page, "Hello.")
    page.get_by_role("link", name="Draft a reply").click()
    get_drafts(page, "Hello.")
    page.locator("#reply").fill("So sorry.")
    expect(errors).to_have_count(5)
    use("sesame")
    expect(page.locator("#total")).to_contain_text("2 of 6")
    expect(errors).to_have_count(0)
    expect(page.locator("#message")).to_have_value("Hello.")
