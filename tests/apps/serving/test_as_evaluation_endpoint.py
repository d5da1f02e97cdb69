"""`evaluate --endpoint`, against our own server on loopback, with faults put in front of it."""

import asyncio
import json
import socket

import anyio
import pytest
from fastapi import responses

from red_jax import errors
from red_jax.apps.serving import app, batching, service
from red_jax.apps.web import apps
from red_jax.evaluation.metrics import endpoints
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies
from red_jax.system import paths, storage

KEY = "invented-key-0123456789"
PROMPTS = [
    Prompt.of("a", ("I failed.", "At what?", "My exam."), "That stings."),
    Prompt.of("b", ("My kite tore.",), "Oh no."),
    Prompt.of("c", ("I ran and",), "And then?"),
]
ANSWERS = ["3 consoling: My exam.", "1 consoling: My kite tore.", "1 consoling: I ran and"]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LLM_KEY", f"{KEY}\n")


@pytest.fixture
def server(host, echo):
    """Our server, which records what it is sent. `faults` answers the requests that it numbers."""

    class Server:
        def __init__(self):
            self.bodies, self.keys, self.headers, self.faults = [], [], [], {}
            served = app.create(service.Service(echo, batching.Batcher(8, 64), raw=False), KEY)
            served.middleware("http")(self.receive)
            self.url = host(served).rstrip("/") + "/v1"

        async def receive(self, request, handle):
            self.bodies.append(await request.json())
            self.keys.append(request.headers.get("authorization"))
            self.headers.append(str(request.headers))
            if fault := self.faults.get(len(self.bodies)):
                return await fault(request)
            return await handle(request)

        def answer(self, prompts=PROMPTS, **changes):
            usual = {
                "url": self.url,
                "model": "red_jax",
                "key_variable": "LLM_KEY",
                "concurrency": 1,
            }
            found = endpoints.answer("llm", endpoints.Endpoint(**usual | changes), prompts)
            return found.replies, found.about

    return Server()


def refusal(status, message="No.", **fields):
    return lambda request: apps._error_response(request, apps.Refusal(status, message, **fields))


def sending(response):
    return lambda _: asyncio.sleep(0, response)


def completion(message, **choice):
    return sending(responses.JSONResponse({"choices": [{"message": message, **choice}]}))


async def hang(request):
    while (await request.receive())["type"] != "http.disconnect":
        pass
    return responses.Response()


def test_the_system_prompt_the_turns_and_the_settings_are_sent_and_the_reference_is_not(server):
    texts, about = server.answer(
        system_prompt="Be kind.", sampling={"temperature": 0.5, "top_k": 4}
    )
    assert texts == ANSWERS
    said = zip(
        ["system", "user", "assistant", "user"],
        ["Be kind.", "I failed.", "At what?", "My exam."],
        strict=True,
    )
    messages = [{"role": role, "content": text} for role, text in said]
    assert server.bodies[0] == {
        "model": "red_jax",
        "messages": messages,
        "temperature": 0.5,
        "top_k": 4,
    }
    assert about["finish_reasons"] == {"stop": 2, "length": 1}


def test_a_run_that_fails_resumes_where_it_stopped_and_other_settings_ask_again(server):
    server.faults[3] = refusal(500)
    with pytest.raises(errors.UserError, match=r"prompt 'c'.*status 500.*has 2 of the 3 replies"):
        server.answer(retries=0)
    assert server.answer(concurrency=3)[0] == server.answer()[0] == ANSWERS
    assert len(server.bodies) == 4
    assert server.answer(system_prompt="Be brief.", concurrency=3)[0] == ANSWERS
    assert len(server.bodies) == 7


def test_a_reply_that_an_earlier_release_stored_is_not_asked_for_again(server):
    request = {"url": server.url, "model": "red_jax", "system_prompt": "", "sampling": {}}
    folder = paths.cache() / "endpoints" / storage.fingerprint([2, "llm", request])
    digest = storage.fingerprint([{"role": "user", "content": "My kite tore."}])
    stored = {"format": 2, "completion": {"text": "Paid for.", "finish_reason": "stop"}}
    storage.write_json(folder / digest[:2] / f"{digest}-1.json", stored)
    assert server.answer([PROMPTS[1]])[0] == ["Paid for."] and not server.bodies


def test_a_context_that_recurs_is_sampled_again(server):
    assert server.answer([PROMPTS[1]] * 2)[0] == [ANSWERS[1]] * 2 and len(server.bodies) == 2


def test_a_busy_server_is_asked_again_after_the_wait_that_it_names(server, monkeypatch):
    waits, sleep = [], anyio.sleep
    monkeypatch.setattr(anyio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    server.faults[1] = sending(responses.Response(status_code=503, headers={"Retry-After": "30"}))
    server.faults[2] = refusal(429)  # Our server asks for one second.
    assert server.answer()[0] == ANSWERS
    assert waits == [30, 1]


def test_a_request_that_hangs_times_out_and_is_retried(server):
    server.faults |= {1: hang, 2: hang}
    with pytest.raises(errors.UserError, match=r"did not answer within 0\.5 seconds"):
        server.answer(timeout=0.5, retries=1)
    assert len(server.bodies) == 2


def test_a_prompt_that_a_content_filter_refuses_has_an_empty_reply_and_is_counted(server):
    server.faults[2] = refusal(400, code="content_filter", param="prompt")  # As Azure answers.
    texts, about = server.answer()
    assert texts == [ANSWERS[0], "", ANSWERS[2]] and about["finish_reasons"]["content_filter"] == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (refusal(401, f"Incorrect API key provided: {KEY[:12]}***"), "401. Check the key"),
        (refusal(400, f"Bad header: Bearer {KEY}"), r"Bearer \[key\]"),
        (sending(responses.HTMLResponse(KEY)), "not answer with a chat completion"),
        (sending(responses.JSONResponse({"choices": []})), "not answer with a chat completion"),
        (sending(responses.RedirectResponse("/elsewhere")), "307. Check `model`, and `url`"),
    ],
)
def test_a_lasting_fault_is_named_at_once_and_without_the_key(server, fault, message):
    server.faults[1] = fault
    with pytest.raises(errors.UserError, match=message) as raised:
        server.answer()
    assert KEY[:12] not in str(raised.value) and len(server.bodies) == 1


def test_a_wrong_model_and_a_server_that_is_down_are_named(server):
    with pytest.raises(errors.UserError, match="There is no model 'other' here"):
        server.answer(model="other")
    with socket.create_server(("127.0.0.1", 0)) as closed:
        closed.shutdown(socket.SHUT_RDWR)  # It keeps the port, and no longer listens.
        with pytest.raises(errors.UserError, match=r"connection to .* failed"):
            server.answer(url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", retries=0)


@pytest.mark.parametrize(
    ("message", "text", "count"),
    [
        ({"content": "<think>\nPlan.\n</think>\n\nOh no."}, "Oh no.", 1),
        ({"content": "Plan.\n</think>\n\nOh no."}, "Oh no.", 1),
        ({"content": "[THINK]Plan.[/THINK]Oh no."}, "Oh no.", 1),
        ({"content": "<think>A plan that is cut"}, "", 1),
        ({"content": None, "reasoning_content": "Plan."}, "", 1),
        ({"content": "Oh no.", "reasoning": "Plan."}, "Oh no.", 1),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Oh no."}]}, "Oh no.", 1),
        ({"content": "<think>\n\n</think>Oh no."}, "Oh no.", 0),
        ({"content": "I think <so>."}, "I think <so>.", 0),
    ],
)
def test_reasoning_is_counted_and_is_no_part_of_the_reply(server, message, text, count):
    server.faults[1] = completion(message)
    for _ in ("asked", "cached"):
        texts, about = server.answer()
        assert (texts, about["replies_with_reasoning"]) == ([text, *ANSWERS[1:]], count)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 429, "message": "Busy."}},
        {"error": "Busy.", "choices": [{"message": {"content": None}}]},
        {"choices": [{"message": {"content": "Oh"}, "error": {"code": 502}}]},
        {"choices": [{"message": {"content": "Oh"}, "finish_reason": "error"}]},
    ],
)
def test_an_error_inside_a_success_is_retried_and_never_cached(server, body):
    server.faults |= dict.fromkeys([1, 2], sending(responses.JSONResponse(body)))
    with pytest.raises(errors.UserError, match=r"status (429|502).*has 0 of the 3 replies"):
        server.answer(retries=0)
    assert server.answer(retries=1)[0] == ANSWERS and len(server.bodies) == 5


def test_a_forbidden_prompt_is_filtered_but_a_forbidden_key_ends_the_run(server):
    server.faults |= dict.fromkeys([1, 2, 3], refusal(403))
    with pytest.raises(errors.UserError, match=r"403\. Check the key.*has 0 of the 3 replies"):
        server.answer()
    texts, about = server.answer()
    assert texts == ["", *ANSWERS[1:]] and about["finish_reasons"]["content_filter"] == 1


def test_no_header_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "private")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "private")
    custom = "X-Gateway: private\nAuthorization: private\nUser-Agent: private"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", custom)
    assert server.answer()[0] == ANSWERS
    assert server.keys == [f"Bearer {KEY}"] * 3 and "private" not in "".join(server.headers)


@pytest.mark.parametrize(
    ("roles", "situation", "sent"),
    [
        (["speaker", "speaker"], None, ["One.\n\nTwo."]),
        (["speaker", "speaker"], "Rain.", ["Situation: Rain.\n\nOne.\n\nTwo."]),
        (["listener", "speaker"], "Rain.", ["Situation: Rain.", "One.", "Two."]),
        (["listener", "speaker"], None, ["(The conversation begins.)", "One.", "Two."]),
        (
            ["speaker", "listener"],
            None,
            ["One.", "Two.", "(No answer yet. Write your next message.)"],
        ),
    ],
)
def test_messages_hold_the_situation_and_alternate_from_user_to_user(
    server, roles, situation, sent
):
    server.answer([Prompt.of("a", ["One.", "Two."], "Oh.", roles=roles, situation=situation)])
    said = zip(["user", "assistant", "user"], sent, strict=False)
    assert server.bodies[0]["messages"] == [{"role": role, "content": text} for role, text in said]


def test_a_situation_that_changes_is_asked_about_again(server):
    for situation in "Rain.", "Wind.", "Rain.":
        server.answer([Prompt.of("a", ["Hi."], "Oh.", situation=situation)])
    assert len(server.bodies) == 2


def test_a_key_that_the_file_does_not_name_is_never_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(errors.UserError, match="401"):
        server.answer(key_variable="")
    assert server.keys == ["Bearer none"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model = "m"', "url is missing"),
        ('url = "127.0.0.1:8000"\nmodel = "m"', "write it in full"),
        (f'url = "http://me:{KEY}@127.0.0.1/v1"\nmodel = "m"', "no password or query"),
        (f'url = "http://127.0.0.1/v1?key={KEY}"\nmodel = "m"', "no password or query"),
        (f'url = "http://127.0.0.1"\nmodel = "m"\napi_key = "{KEY}"', "api_key is not a setting"),
        (f'url = "http://127.0.0.1"\nmodel = "m"\nkey_variable = "{KEY}"', "is not set to a key"),
        (
            'url = "http://127.0.0.1"\nmodel = "m"\n[sampling]\nsystem_prompt = "Hi"',
            "not a sampling",
        ),
        (f"key = {KEY}", "cannot be read as TOML.*line 1"),
    ],
)
def test_a_faulty_file_gets_a_message_that_quotes_no_key(tmp_path, text, message):
    (tmp_path / "llm.toml").write_text(text)
    with pytest.raises(errors.UserError, match=message) as raised:
        endpoints.read(tmp_path / "llm.toml", endpoints.Endpoint)
    assert KEY not in str(raised.value)


@pytest.mark.system
def test_the_command_scores_an_endpoint_and_writes_its_key_nowhere(
    command, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "llm.toml").write_text(
        f'url = "{server.url}/"\nmodel = "red_jax"\nkey_variable = "LLM_KEY"\n'
        'system_prompt = "Be kind."\n[sampling]\ntemperature = 0\n'
    )
    replies.write(tmp_path / "rival.csv", replies.Replies(PROMPTS, {"rival": ["Oh."] * 3}))
    systems = f"--endpoint={tmp_path / 'llm.toml'}", f"--replies={tmp_path / 'rival.csv'}"
    done = command("evaluate", *systems, "--encoder=", f"--output={tmp_path / 'out'}")
    assert replies.read(tmp_path / "out" / "replies.jsonl").systems["llm"] == ANSWERS
    about = json.loads((tmp_path / "out" / "details.json").read_text())["systems"]["llm"]
    assert (about["system_prompt"], about["sampling"]) == ("Be kind.", {"temperature": 0})
    written = [path.read_text("utf-8") for path in tmp_path.rglob("*.*") if path.is_file()]
    assert len(written) > 10 and not any(KEY in one for one in [*written, done.stdout, done.stderr])
