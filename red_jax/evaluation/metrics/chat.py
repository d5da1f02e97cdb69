"""A client for an OpenAI-compatible chat API, which stores each completion in the cache."""

import asyncio
import collections
import logging
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from red_jax import errors
from red_jax.config import settings
from red_jax.evaluation.metrics import completions, resuming
from red_jax.evaluation.metrics.completions import Completion
from red_jax.system import extras, paths, storage

FILTERED = "content_filter"

_LOG = logging.getLogger(__name__)
_CACHE_FORMAT = 2  # Part of a folder's name. Changing it asks for every reply again.

Messages = list[dict[str, str]]
Request = tuple[str, Messages]  # The id by which an error names it, and what is sent.

_HARMLESS: Messages = [{"role": "user", "content": "Hello."}]


class Endpoint(settings.Settings):
    """The contents of an --endpoint file."""

    url: str
    model: str
    system_prompt: str = ""
    sampling: dict[str, pydantic.JsonValue] = pydantic.Field(default_factory=dict)
    key_variable: str = ""  # Without one, no key is sent, whatever the environment holds.
    timeout: float = pydantic.Field(120, gt=0)
    retries: int = pydantic.Field(6, ge=0)
    concurrency: int = pydantic.Field(4, ge=1, le=256)

    @pydantic.field_validator("url")
    @classmethod
    def _is_a_base_address(cls, url: str) -> str:
        parts = urllib.parse.urlsplit(url := url.strip())
        if "@" in url or "?" in url or "#" in url:
            raise ValueError("it may hold no password or query. For a key, set key_variable")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it in full, as in http://127.0.0.1:8000/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @pydantic.field_validator("sampling")
    @classmethod
    def _asks_for_one_whole_reply(cls, sampling: dict[str, Any]) -> dict[str, Any]:
        ours = {"messages", "stream", "n", *cls.model_fields}
        if misplaced := ours & sampling.keys():
            raise ValueError(
                f"{min(misplaced)} is not a sampling setting. Put [sampling] last in the file"
            )
        return sampling

    def key(self) -> str:
        """No message names the variable, since a key may have been pasted in its place."""
        key = os.environ.get(self.key_variable, "").strip()
        if self.key_variable and not (key and key.isascii() and key.isprintable()):
            raise errors.UserError(
                "The environment variable that key_variable names is not set to a key. Write the "
                "variable's name in the file, and export the key in that variable."
            )
        return key

    def request(self) -> dict[str, Any]:
        """Returns the settings that decide a reply."""
        return self.model_dump(include={"url", "model", "system_prompt", "sampling"})


def complete(name: str, endpoint: Endpoint, requests: Sequence[Request]) -> list[Completion]:
    """Answers each request, after the endpoint's system prompt. No failure is cached."""
    keyed, copies = [], collections.Counter[str]()
    for request in requests:  # Messages that recur get a reply of their own each time.
        copies[digest := storage.fingerprint(request[1])] += 1
        keyed.append((f"{digest}-{copies[digest]}", request))

    def ask(waiting: Mapping[str, Request], store: resuming.Store) -> None:
        _LOG.info(f"{name}: sending {len(waiting):,} prompts to {endpoint.url}")
        try:
            asyncio.run(_ask_all(endpoint, dict(waiting), store))
        except ExceptionGroup as failures:
            if not isinstance(first := failures.exceptions[0], errors.UserError):
                raise first from None
            raise errors.UserError(
                f"{name}: {first} The cache has {len(keyed) - len(waiting):,} of the "
                f"{len(keyed):,} replies, and the same command asks only for the rest."
            ) from None

    identity = storage.fingerprint([_CACHE_FORMAT, name, endpoint.request()])
    found = resuming.fill(name, paths.cache() / "endpoints" / identity, keyed, ask)
    return [Completion(**one) for one in found]


async def _ask_all(endpoint: Endpoint, asked: Mapping[str, Request], store: resuming.Store) -> None:
    client, left = _client(endpoint), iter(asked.items())

    async def work() -> None:
        for key, (id, messages) in left:
            with errors.located(f"prompt {id!r}"):
                reply = await _ask(client, endpoint, messages)
            store({key: reply._asdict()})

    async with client, asyncio.TaskGroup() as workers:
        for _ in range(endpoint.concurrency):
            workers.create_task(work())


def _client(endpoint: Endpoint) -> Any:
    """Returns a client that retries, and waits as `Retry-After` asks."""
    openai, key = extras.require("openai", "metrics"), endpoint.key() or "none"

    async def replace_headers(request: Any) -> None:
        # The library adds headers from OPENAI_* variables, which are meant for another address.
        request.headers.clear()
        request.headers.update({
            "Host": request.url.netloc.decode(),
            "User-Agent": "red_jax",
            "Authorization": f"Bearer {key}",
            "Accept": "application/json",
            "Content-Type": "application/json",
            "Content-Length": str(len(request.content)),
        })  # fmt: skip

    async def reveal_error(response: Any) -> None:
        if response.is_success and (status := completions.error_status(await response.aread())):
            response.status_code = status

    return openai.AsyncOpenAI(
        base_url=endpoint.url,
        api_key=key,
        timeout=endpoint.timeout,
        max_retries=endpoint.retries,
        http_client=openai.DefaultAsyncHttpxClient(
            follow_redirects=False,  # The dialogues go to the user's address, and to no other.
            event_hooks={"request": [replace_headers], "response": [reveal_error]},
        ),
    )


async def _ask(client: Any, endpoint: Endpoint, messages: Messages) -> Completion:
    openai = extras.require("openai", "metrics")
    system = [{"role": "system", "content": endpoint.system_prompt}] * bool(endpoint.system_prompt)
    body = {"model": endpoint.model, "messages": system + messages, **endpoint.sampling}
    try:
        answer = await client.post("/chat/completions", body=body, cast_to=str)
    except openai.APIStatusError as error:
        # Some prompts about self-harm are refused on every try. OpenRouter refuses them with a
        # 403, as it does a key, so a harmless message tells the two apart.
        if error.status_code == 403 and messages is not _HARMLESS:
            await _ask(client, endpoint, _HARMLESS)
        elif error.code != FILTERED:
            raise errors.UserError(_refusal(endpoint, error.status_code, error.body)) from None
        return Completion("", FILTERED)
    except openai.APITimeoutError:
        raise errors.UserError(
            f"{endpoint.url} did not answer within {endpoint.timeout:g} seconds. Raise `timeout`."
        ) from None
    except openai.APIConnectionError as error:
        cause = _without_key(errors.system_cause(error.__cause__ or error), endpoint)
        raise errors.UserError(
            f"The connection to {endpoint.url} failed ({cause}). Check `url` and the server."
        ) from None
    if not (completion := completions.parse(_without_key(answer, endpoint))):
        raise errors.UserError(
            f"{endpoint.url} did not answer with a chat completion. Check `url`."
        )
    return completion


def _refusal(endpoint: Endpoint, status: int, body: object) -> str:
    opening = f"{endpoint.url} answered with status {status}."
    if status in (401, 403):  # These messages often quote a part of the key.
        return f"{opening} Check the key, in the environment variable that key_variable names."
    if said := isinstance(body, dict) and body.get("message"):
        opening += f" It said: {_without_key(str(said), endpoint)[:300]!r}."
    if status == 429:
        return f"{opening} Wait, or lower `concurrency`."
    if status < 400 or status in (404, 405):
        return f"{opening} Check `model`, and `url`, which usually ends in /v1."
    return opening


def _without_key(text: str, endpoint: Endpoint) -> str:
    # A short key, such as the "EMPTY" that local servers take, is no secret and may be a word.
    return text.replace(key, "[key]") if len(key := endpoint.key()) >= 8 else text
