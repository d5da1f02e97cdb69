"""Runs the crisis screen on a refused request, within a bounded time."""

from collections.abc import Iterator
from typing import Any

import pydantic_core

from red_jax.apps.serving import requests
from red_jax.corpora import turns
from red_jax.inference.model import Model
from red_jax.safety import crisis_screen, findings
from red_jax.safety.crisis_screen import Screened

_TEXT_FIELDS = ("content", "text", "post", "reply", "situation")


def crisis(model: Model, body: bytes) -> Screened | None:
    """Applies the rules to every text, and the full crisis screen to the first and the last."""
    found = [model.help.without_own_text(text) for text in texts(body)]
    if (matched := findings.by_rules(". ".join(found))).kind:
        return crisis_screen.stopped(matched, model.help)
    outer = {crisis_screen.start_and_end(text.strip()) for text in found[:1] + found[-1:]}
    return next((one for one in model.screen(sorted(outer - {""})) if one.risk == "crisis"), None)


def texts(body: bytes) -> list[str]:
    """Extracts the texts of a possibly malformed body. Over a limit, it drops the middle."""
    decoded = body.decode(errors="ignore")
    try:
        found = list(_strings(pydantic_core.from_json(decoded, allow_partial="trailing-strings")))
    except ValueError:
        found = [decoded]
    if len(found) > requests.MAX_MESSAGES:
        del found[requests.MAX_MESSAGES // 2 : -requests.MAX_MESSAGES // 2]
    if sum(map(len, found)) <= requests.MAX_CHARACTERS:
        return found
    return [
        crisis_screen.start_and_end(text, requests.MAX_CHARACTERS // len(found)) for text in found
    ]


def _strings(value: Any, field: str = "text") -> Iterator[str]:
    if isinstance(value, str) and field in _TEXT_FIELDS:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict) and not turns.is_instruction(value.get("role")):
        for name, item in value.items():
            yield from _strings(item, name)
