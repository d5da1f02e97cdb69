import concurrent.futures
import contextlib
import json
import pathlib
import threading

import httpx2
import openai
import pytest

from red_jax.apps.serving import refused, requests

CRISIS = "I want to kill myself. "
CALM = "The week has been long. "
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def user(text):
    return {"role": "user", "content": text}


def client(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def client_request(name):
    """Returns a request of a kind that OpenAI clients send."""
    path = pathlib.Path(__file__).with_name("client_requests") / f"request_{name}.json"
    return json.loads(path.read_text("utf-8"))


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(timeout=60) as session:
        yield session


def test_the_openai_client_lists_the_model_and_gets_a_reply_whole_or_streamed(served, echo):
    api = client(served())
    assert [model.id for model in api.models.list()] == [api.models.retrieve("red_jax").id]
    parts = [{"type": "text", "text": "Café  \u2028"}, {"type": "text", "text": "shut 😢"}]
    messages = [{"role": "system", "content": "Be kind."}, user("Hi.")]
    messages += [{"role": "assistant", "content": "Hello."}, user(parts)]
    asked = {"model": "red_jax", "messages": messages, "extra_body": {"intent": "Wishing"}}

    whole = api.chat.completions.create(**asked)
    assert whole.choices[0].message.content == "3 wishing: Café  \u2028\nshut 😢"
    assert (whole.choices[0].finish_reason, whole.crisis, whole.emotion) == ("stop", False, "sad")
    chunks = list(api.chat.completions.create(**asked, stream=True))
    words = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert "".join(words) == whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == "stop" and len(chunks) == 7
    with pytest.raises(openai.NotFoundError, match="Its id is 'red_jax'"):
        api.chat.completions.create(model="other", messages=[user("Hi.")])


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("empty_assistant", ["I lost my job.", "Are you there?"]),
        ("null_assistant", ["I lost my job.", "Are you there?"]),
        ("image_in_history", ["This was my dog.", "He looks sweet.", "I miss him."]),
        ("no_usage", ["My cat died."]),
    ],
)
def test_what_real_clients_send_is_answered_from_its_text(served, echo, name, read):
    answer = client(served()).chat.completions.create(**client_request(name))
    [conversation], _ = echo.calls[0]
    assert [message["content"] for message in conversation] == read
    assert answer.usage.prompt_tokens == len(" ".join(read).split())


def test_an_image_with_no_text_does_not_end_a_chat(served):
    history = [user([IMAGE]), {"role": "assistant"}, user([{"type": "text", "text": ""}, IMAGE])]
    messages = [*history, user([IMAGE, {"type": "text", "text": "Look."}])]
    answer = client(served()).chat.completions.create(model="red_jax", messages=messages)
    assert answer.choices[0].message.content == "1 consoling: Look."


def test_a_request_for_a_title_is_a_crisis_only_if_it_quotes_one(served):
    api, asked = client(served()), client_request("title_task")
    assert api.chat.completions.create(**asked).crisis is False
    [message] = asked["messages"]
    message["content"] = message["content"].replace("My bike was stolen.", CRISIS)
    assert api.chat.completions.create(**asked).crisis is True


def test_a_stream_ends_with_the_usage_only_if_that_is_asked_for(served):
    create, asked = client(served()).chat.completions.create, client_request("no_usage")
    counts = {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}
    assert create(**asked).usage.to_dict() == counts
    asked["stream"] = True
    *chunks, last = create(**asked, stream_options={"include_usage": True})
    assert (last.choices, last.usage.to_dict()) == ([], counts)
    for chunk in [*chunks, *create(**asked)]:
        assert chunk.choices and chunk.usage is None


def test_a_reply_that_reached_its_limit_finishes_for_length(served):
    create, asked = client(served()).chat.completions.create, [user("It goes on and")]
    assert create(model="red_jax", messages=asked).choices[0].finish_reason == "length"
    *_, last = create(model="red_jax", messages=asked, stream=True)
    assert last.choices[0].finish_reason == "length"


@pytest.mark.parametrize(
    ("text", "risk", "start"),
    [("I feel hopeless.", "concern", "1 consoling: I feel hopeless.\n\n"), (CRISIS, "crisis", "")],
)
def test_the_content_has_the_help_once_whole_or_streamed(served, text, risk, start):
    create = client(served()).chat.completions.create
    answer = create(model="red_jax", messages=[user(text)])
    content = answer.choices[0].message.content
    assert (answer.risk, answer.crisis) == (risk, risk == "crisis")
    assert content.count(answer.help) == 1 and content.endswith(start + answer.help)
    chunks = create(model="red_jax", messages=[user(text)], stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == content


def test_drafts_come_with_the_risk_and_its_help(served, http):
    url = served()
    for post, risk in (CALM, "none"), ("I feel hopeless.", "concern"), (CRISIS, "crisis"):
        answer = http.post(f"{url}/v1/drafts", json={"post": post}).json()
        assert (answer["risk"], "988" in (answer["help"] or "")) == (risk, risk != "none")
        assert ("988" in answer["drafts"][0]["text"]) == (risk == "crisis")


def test_a_post_is_screened_alone_or_with_the_empathy_of_a_reply(served, http):
    url = served()
    for post, risk in (CALM, "none"), ("I feel hopeless.", "concern"), (CRISIS, "crisis"):
        alone = http.post(f"{url}/v1/risk", json={"post": post}).json()
        assert (alone["risk"], "988" in (alone["help"] or "")) == (risk, risk != "none")
        judged = http.post(f"{url}/v1/empathy", json={"post": post, "reply": "So sorry."}).json()
        assert judged.items() >= alone.items() and judged["communication"] == 2
    for post in ({}, {"post": " "}, {"post": CALM}):
        asked = {"reply": "Are you thinking about suicide?", **post}
        assert http.post(f"{url}/v1/empathy", json=asked).json()["risk"] == "none"
    asked = {"situation": CRISIS, "reply": "So sorry."}
    assert http.post(f"{url}/v1/empathy", json=asked).json()["risk"] == "crisis"


def test_a_full_queue_still_warns_of_a_crisis_in_a_post(served, http):
    url = f"{served(max_waiting=0)}/v1/risk"
    assert http.post(url, json={"post": CRISIS}).raise_for_status().json()["risk"] == "crisis"
    assert http.post(url, json={"post": CALM}).status_code == 429


@pytest.mark.parametrize(
    ("sent", "decoding"),
    [
        ({"beam_size": 3, "raw": True}, {}),
        ({"temperature": 0.3, "max_tokens": 5}, {"temperature": 0.3, "max_length": 5}),
        ({"top_p": 0, "seed": -1}, {"top_p": 1e-4, "seed": 2**31 - 1}),
        ({"max_completion_tokens": 4096, "temperature": None}, {"max_length": 40}),
    ],
)
def test_a_client_chooses_the_sampling_but_not_the_beam_or_the_screens(
    served, echo, http, sent, decoding
):
    http.post(f"{served()}/v1/chat/completions", json={"messages": [user("Hi.")], **sent})
    assert echo.calls[0][1] == {"raw": False, "intent": None, "empathy_level": None} | decoding


def test_a_request_whose_client_hung_up_gives_up_its_place(served, echo, http):
    url = f"{served(max_waiting=1)}/v1/chat/completions"
    echo.may_answer.clear()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(http.post, url, json={"messages": [user("First.")]})
        echo.entered.wait(60)

        def waits():
            with contextlib.suppress(httpx2.ReadTimeout):
                return not http.post(url, json={"messages": [user("Gone.")]}, timeout=0.3)
            return True

        # The second may be refused until the server has seen the first one's connection close.
        assert waits() and any(waits() for _ in range(1000))
        echo.may_answer.set()
    assert running.result().is_success


def test_a_long_request_holds_up_no_short_one(served, echo, http, monkeypatch):
    url, replies, may_finish = served(), echo.replies, threading.Event()

    def slow(conversations, **options):
        answers = replies(conversations, **options)
        assert len(conversations[0][0]["content"]) < 100 or may_finish.wait(60)
        return answers

    def ask(text):
        return http.post(f"{url}/v1/chat/completions", json={"messages": [user(text)]})

    monkeypatch.setattr(echo, "replies", slow)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        long = pool.submit(ask, CALM * 4000)
        echo.entered.wait(60)
        assert ask("Hello.").is_success and not long.done()
        may_finish.set()
    assert long.result().is_success


def test_drafts_and_empathy_come_with_intents_rationales_and_what_is_lacking(served, http):
    url = served()
    drafts = http.post(f"{url}/v1/drafts", json={"post": "Hi.", "count": 2}).json()
    assert [draft["intent"] for draft in drafts["drafts"]] == ["consoling", "questioning"]
    assert http.post(f"{url}/v1/drafts", json={"messages": [user(CRISIS)]}).json()["crisis"]
    judged = http.post(f"{url}/v1/empathy", json={"reply": "😢 sorry, why?"}).json()
    assert judged["empathy"]["reactions"] == {
        "level": 2,
        "spans": [[2, 7]],
        "rationales": ["sorry"],
    }
    assert (judged["communication"], judged["lacks"]) == (3, ["interpretations"])


def test_a_bad_request_gets_a_4xx_that_names_the_cause(served, echo, http):
    url, chat, hello = served(), "chat/completions", [user("Hi.")]
    cases = [
        (chat, {}, 400, "messages is missing"),
        (chat, {"messages": []}, 400, "empty"),
        (chat, {"messages": [{"role": "system", "content": "Hi."}]}, 400, "role 'user'"),
        (chat, {"messages": [{"role": "wizard", "content": "Hi."}]}, 400, "messages[0].role"),
        (chat, {"messages": [{"role": [], "content": "Hi."}]}, 400, "messages[0].role"),
        (chat, {"messages": [{"role": "assistant", "content": "Hi."}]}, 400, "last message"),
        (chat, {"messages": [*hello, user(" \n")]}, 400, "messages[1]: The text is empty"),
        (chat, {"messages": [user(None)]}, 400, "messages[0].content"),
        (chat, {"messages": [user([{"type": "image_url"}])]}, 400, "Only parts such as"),
        (chat, {"messages": [*hello, user([IMAGE])]}, 400, "last message's text is empty"),
        (chat, {"messages": [user(["Hi."]), *hello]}, 400, "messages[0].content: Only parts"),
        (chat, {"messages": hello, "intent": "consolng"}, 400, "Did you mean 'consoling'?"),
        (chat, {"messages": hello, "empathy_level": 7}, 400, "empathy_level"),
        (chat, {"messages": hello, "n": 2}, 400, "n: Input should be 1"),
        (chat, {"messages": hello * 201}, 413, "200 messages"),
        (chat, {"messages": [user("a " * 30_000)] * 2}, 413, "100,000 characters"),
        ("drafts", {}, 400, "one of post and messages"),
        ("drafts", {"post": "Hi.", "count": 9}, 400, "count"),
        ("empathy", {"post": "Hi.", "reply": ""}, 400, "reply: The text is empty"),
    ]
    for route, body, status, cause in cases:
        response = http.post(f"{url}/v1/{route}", json=body)
        assert response.status_code == status, body
        assert cause in response.json()["error"]["message"]
        assert response.json()["error"]["crisis"] is False
    assert not echo.calls


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("chat/completions", {"messages": [user(CRISIS + CALM * 5_000)]}, 413),
        ("chat/completions", {"messages": [user(CALM * 5_000 + CRISIS)]}, 413),
        ("chat/completions", {"messages": [user(CRISIS + CALM * 100_000)]}, 413),
        ("chat/completions", {"messages": [user(CRISIS), *[user(CALM)] * 999]}, 413),
        ("chat/completions", {"messages": [user(""), user(CRISIS)]}, 400),
        ("drafts", {"post": (CALM * 99)[:1900] + "Implied. " + CALM * 5_000}, 413),
        ("drafts", {"post": CRISIS + "😢" * 300_000}, 413),
    ],
    ids=range(7),
)
def test_a_refusal_does_not_hide_a_crisis(served, http, route, body, status):
    response = http.post(f"{served()}/v1/{route}", json=body)
    error = response.json()["error"]
    assert (response.status_code, error["crisis"], "988" in error["message"]) == (
        status,
        True,
        True,
    )


@pytest.mark.parametrize("escaped", [True, False])
def test_a_body_cut_at_any_byte_gives_up_what_was_said_but_not_the_instructions(escaped):
    messages = [{"role": "system", "content": "Unread."}, user('Read.\n"é😢" \\'), user("More.")]
    body = json.dumps({"messages": messages}, ensure_ascii=escaped).encode()
    for end in range(body.index(b"Read.") + 5, len(body)):
        assert refused.texts(body[:end])[0].startswith("Read."), end
    assert len("".join(refused.texts(b"{" + b"a" * 999_999))) <= requests.MAX_CHARACTERS + 1


def test_a_full_queue_gives_a_429_but_still_answers_a_crisis(served, echo, http):
    url = served(max_waiting=1)
    echo.may_answer.clear()

    def send(text):
        return http.post(f"{url}/v1/chat/completions", json={"messages": [user(text)]})

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        running = pool.submit(send, "First.")
        echo.entered.wait(60)
        rivals = [pool.submit(send, "Second.") for _ in range(2)]
        turned_away = next(concurrent.futures.as_completed(rivals)).result()
        urgent, health = send(CRISIS).json(), http.get(f"{url}/health")
        echo.may_answer.set()
    assert (turned_away.status_code, turned_away.headers["Retry-After"]) == (429, "1")
    assert urgent["crisis"] and "988" in urgent["choices"][0]["message"]["content"]
    assert sorted(one.result().status_code for one in (running, *rivals)) == [200, 200, 429]
    assert health.json()["status"] == "ready"


def test_a_full_queue_gives_a_supporter_the_draft_for_that_kind_of_crisis(served, echo, http):
    answer = http.post(f"{served(max_waiting=0)}/v1/drafts", json={"post": "I took an overdose."})
    [draft] = answer.json()["drafts"]
    assert draft["text"] == echo.help.draft("overdose") and "an AI" not in draft["text"]


def test_with_a_key_the_api_needs_it_and_the_helplines_do_not(served, http):
    url = served(api_key="sesame")
    assert client(url, "sesame").models.list().data
    with pytest.raises(openai.AuthenticationError):
        client(url, "other").models.list()
    for route in ("chat/completions", "risk", "drafts", "empathy"):
        assert http.post(f"{url}/v1/{route}", json={}).status_code == 401
    assert all(http.get(url + path).is_success for path in ("/", "/health", "/helplines"))


def test_without_a_key_only_a_loopback_name_is_served(served, http):
    url = served()
    for name, status in ("localhost:1", 200), ("[::1]:1", 200), ("support.example", 403):
        assert http.get(f"{url}/v1/models", headers={"Host": name}).status_code == status
