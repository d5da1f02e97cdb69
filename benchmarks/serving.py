"""Load-tests a server on loopback, and checks each answer against a single client's.

python -m benchmarks.serving --model=runs/ed/model
"""

import concurrent.futures
import contextlib
import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import httpx2
import numpy as np
import psutil
from absl import flags

from red_jax import cli, errors, labels
from red_jax.apps.serving import requests
from red_jax.corpora import sources
from red_jax.system import streams

_WORK = ["load", "conversation", "longest"]
_MODEL = flags.DEFINE_string("model", None, "A saved model.")
_CLIENTS = flags.DEFINE_integer("clients", 32, "Clients at once.", lower_bound=2, upper_bound=200)
_ROUNDS = flags.DEFINE_integer("rounds", 3, "Rounds, each with one client and then all.", 1)
_ONLY = flags.DEFINE_multi_enum("only", _WORK, _WORK, "What to measure.")
_REQUESTS_EACH, _TURNS = 2, 20


class Answer(NamedTuple):
    prompt: str
    status: int
    seconds: float
    body: dict[str, Any]

    def matches(self, other: "Answer") -> bool:
        """Many prompts get the same words, so the score is what tells their answers apart."""
        scores = self.body["score"] or 0, other.body["score"] or 0
        return self.body["choices"] == other.body["choices"] and math.isclose(*scores, abs_tol=1e-4)


class Load(NamedTuple):
    answers: list[Answer]
    seconds: float

    @property
    def rate(self) -> float:
        return sum(answer.status == 200 for answer in self.answers) / self.seconds


def load(http: httpx2.Client, prompts: Sequence[str], clients: int) -> Load:
    """Each client sends its next prompt as soon as it has an answer."""

    def ask(prompt: str) -> Answer:
        started = time.perf_counter()
        body = {"messages": [{"role": "user", "content": prompt}]}
        response = http.post("/v1/chat/completions", json=body)
        return Answer(prompt, response.status_code, time.perf_counter() - started, response.json())

    started = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        return Load(list(pool.map(ask, prompts)), time.perf_counter() - started)


def summarise(loads: Sequence[Load], right: Mapping[str, Answer]) -> dict[str, Any]:
    answers = [answer for one in loads for answer in one.answers]
    served = [answer for answer in answers if answer.status == 200]
    refused = [answer for answer in answers if answer.status == 429]
    correct = sum(answer.matches(right[answer.prompt]) for answer in served)
    return {
        "right": correct,
        "refused": len(refused),
        "wrong": len(answers) - correct - len(refused),
        "replies_per_second": round(float(np.median([one.rate for one in loads])), 2),
        "seconds": _latencies(served),
        "seconds_to_refuse": _latencies(refused),
    }


def measure(http: httpx2.Client, server: psutil.Process, clients: int) -> dict[str, Any]:
    posts = [dialogue.turns[0].text for dialogue in sources.read("starter_v1")]
    prompts = posts[:: len(posts) // clients][:clients]
    alone, together, megabytes = [], [], [server.memory_info().rss >> 20]
    for _ in range(_ROUNDS.value):
        alone.append(load(http, prompts, 1))
        together.append(load(http, prompts * _REQUESTS_EACH, clients))
        megabytes.append(server.memory_info().rss >> 20)
    flood = load(http, prompts * 3, 3 * clients)
    megabytes.append(server.memory_info().rss >> 20)

    right = {answer.prompt: answer for answer in alone[0].answers}
    too_long = [load(http, [(" ".join(posts) * 99)[:size]], 1) for size in (200_000, 2_000_000)]
    return {
        "1 client": summarise(alone, right),
        f"{clients} clients": summarise(together, right),
        f"{3 * clients} at once": summarise([flood], right),
        "throughput_ratios": [
            round(b.rate / a.rate, 2) for a, b in zip(alone, together, strict=True)
        ],
        "resident_mb": megabytes,
        "too_long": [(one.answers[0].status, round(one.seconds, 2)) for one in too_long],
    }


def conversation(http: httpx2.Client) -> dict[str, float]:
    """Times each turn of conversations in which the user writes two short posts a turn."""
    posts = (dialogue.turns[0] for dialogue in sources.read("starter"))
    happy = streams.chunks((post.text for post in posts if post.label in labels.PLEASANT), 2)
    texts = (
        text
        for text in map(" ".join, happy)
        if http.post("/v1/risk", json={"post": text}).json()["risk"] == "none"
    )
    seconds_CT = np.zeros((_ROUNDS.value, _TURNS))
    for seconds_T in seconds_CT:
        messages = []
        for turn in range(_TURNS):
            messages.append({"role": "user", "content": next(texts)})
            started = time.perf_counter()
            answer = http.post("/v1/chat/completions", json={"messages": messages}).json()
            seconds_T[turn] = time.perf_counter() - started
            assert not answer["crisis"], "A crisis is answered without the model."
            messages.append(answer["choices"][0]["message"])
    first, *_, last = np.median(seconds_CT, axis=0).tolist()
    return {"first_turn": first, "last_turn": last, "ratio": last / first}


def beside_the_longest(http: httpx2.Client) -> dict[str, float]:
    """Times short requests while one of the greatest legal length is answered."""
    text = " ".join(dialogue.turns[0].text for dialogue in sources.read("starter"))
    answers = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        longest = pool.submit(load, http, [text[: requests.MAX_CHARACTERS]], 1)
        while not longest.done():
            answers += load(http, ["My cat died today."], 1).answers
    return {"longest": round(longest.result().seconds, 2)} | _latencies(answers)


def _latencies(answers: Sequence[Answer]) -> dict[str, float]:
    seconds = [answer.seconds for answer in answers]
    marks = {"median": 50, "p95": 95, "highest": 100} if seconds else {}
    return {name: round(float(np.percentile(seconds, at)), 2) for name, at in marks.items()}


@contextlib.contextmanager
def _server(model: str) -> Iterator[tuple[str, psutil.Process]]:
    words = [sys.executable, "-m", "red_jax.serve", f"--model={model}", "--port=0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            for line in process.stderr or ():
                print(line, end="", file=sys.stderr)
                if line.startswith("Ready at "):
                    yield line.split()[-1], psutil.Process(process.pid)
                    return
            raise errors.UserError("The server did not start.")
        finally:
            process.terminate()


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if not _MODEL.value:
        raise errors.UserError("Give --model.")
    started = time.perf_counter()
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=1)
    with (
        _server(_MODEL.value) as (url, server),
        httpx2.Client(base_url=url, timeout=300, limits=limits, trust_env=False) as http,
    ):
        results: dict[str, Any] = {"seconds_to_start": round(time.perf_counter() - started, 1)}
        if "load" in _ONLY.value:
            results |= measure(http, server, _CLIENTS.value)
        if "conversation" in _ONLY.value:
            results["conversation"] = conversation(http)
        if "longest" in _ONLY.value:
            results["beside_the_longest"] = beside_the_longest(http)
        results["last_resident_mb"] = server.memory_info().rss >> 20
    print(json.dumps(results, indent=2))
    if any(one.get("wrong") for one in results.values() if isinstance(one, dict)):
        sys.exit("Some requests got neither their own answer nor a 429.")


if __name__ == "__main__":
    cli.run(main)
