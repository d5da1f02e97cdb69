"""Reads a chat completion: its reply without any reasoning, or an error that it hides."""

import re
from typing import Any, NamedTuple

import pydantic

_TAGS = "think|thinking|thought|reasoning"
_OPENS = re.compile(rf"\s*(?:<(?:{_TAGS})>|\[THINK\])")
_CLOSES = re.compile(rf"</(?:{_TAGS})>|\[/THINK\]")
_BAD_GATEWAY = 502


class Completion(NamedTuple):
    text: str
    finish_reason: str | None
    model: str | None = None
    had_reasoning: bool = False


class _Part(pydantic.BaseModel):
    type: str
    text: str = ""


class _Message(pydantic.BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(pydantic.BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None
    error: Any = None


class _Body(pydantic.BaseModel):
    choices: list[_Choice] | None = None
    model: str | None = None
    error: Any = None


def parse(body: str) -> Completion | None:
    """Returns `None` if the body is not a chat completion."""
    if not (found := _body(body)).choices:
        return None
    choice = found.choices[0]
    message, content = choice.message, choice.message.content or ""
    reasoned = bool(message.reasoning or message.reasoning_content)
    if isinstance(content, list):
        reasoned |= any(part.type in ("thinking", "reasoning") for part in content)
        content = "".join(part.text for part in content if part.type == "text")
    # The opening tag may be in the server's prompt, and the closing one beyond the token limit.
    *thoughts, text = _CLOSES.split(content)
    if _OPENS.match(text):
        thoughts, text = [*thoughts, text], ""
    reasoned |= any(one.strip() and not _OPENS.fullmatch(one.strip()) for one in thoughts)
    text = text.strip() or (message.refusal or "").strip()
    return Completion(text, choice.finish_reason, found.model, reasoned)


def error_status(body: bytes) -> int | None:
    """Returns the status of an error inside a status 200, as gateways send for their providers."""
    found = _body(body)
    failed = [one for one in found.choices or [] if one.error or one.finish_reason == "error"]
    if not (found.error or failed):
        return None
    error = found.error or failed[0].error
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else _BAD_GATEWAY


def _body(text: str | bytes) -> _Body:
    try:
        return _Body.model_validate_json(text)
    except pydantic.ValidationError:
        return _Body()
