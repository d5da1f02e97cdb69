import concurrent.futures
import random

import httpx2
import pytest

from tests import toys

pytestmark = pytest.mark.system


def test_once_ready_the_server_answers_anything_without_compiling_or_logging(serving, workdir):
    flags = f"--model={workdir}", "--country=GB", "--beam_size=4", "--nolearned_screen"
    process, url, log = serving("serve", *flags, JAX_LOG_COMPILES="1", JAX_LOGGING_LEVEL="WARNING")
    assert "Compiling jit" in log
    chance = random.Random(0)

    def text():
        return " ".join(chance.choices(toys.texts()[:40], k=chance.choice([1, 1, 3, 60])))[::-1]

    def chat(*texts):
        roles = ["user", "assistant"] * 2
        messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
        return "chat/completions", {"messages": messages, "temperature": chance.random()}

    asked = [chat("I want to kill myself."), ("drafts", {"post": text(), "count": 8})]
    asked += [chat(text(), text(), text()) for _ in range(12)]
    asked += [("empathy", {"post": text(), "reply": text()}) for _ in range(12)]
    with (
        httpx2.Client(base_url=f"{url}/v1", timeout=300) as http,
        concurrent.futures.ThreadPoolExecutor(len(asked)) as pool,
    ):

        def send(request):
            return http.post(request[0], json=request[1]).raise_for_status().json()

        crisis, drafts, reply, *_, judged = pool.map(send, asked)
        assert send(asked[2])["choices"] == reply["choices"]
        assert send(asked[-1]) == judged
        assert http.post("drafts", json={"post": "So tired. " * 20_000}).status_code == 413

    assert crisis["crisis"] and "116 123" in crisis["choices"][0]["message"]["content"]
    intents = [draft["intent"] for draft in drafts["drafts"]]
    assert not drafts["crisis"] and len(set(intents)) == len(intents)
    process.terminate()
    assert process.stderr.read() == ""


def test_an_address_that_others_can_reach_needs_a_key(command, monkeypatch, tmp_path):
    monkeypatch.delenv("RED_JAX_API_KEY", raising=False)
    refused = command("serve", f"--model={tmp_path}", "--host=0.0.0.0", "--port=0", status=1)
    assert "needs an API key" in refused.stderr
