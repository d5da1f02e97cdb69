"""A system behind an OpenAI-compatible API, such as a prompted large language model."""

import collections
import itertools
import logging
import pathlib
from collections.abc import Sequence
from typing import TypeVar

from red_jax import errors
from red_jax.config import settings
from red_jax.evaluation.metrics import chat, systems
from red_jax.evaluation.metrics.chat import Endpoint
from red_jax.evaluation.prompts import Prompt
from red_jax.records import Turn
from red_jax.system import extras

_LOG = logging.getLogger(__name__)
_EndpointT = TypeVar("_EndpointT", bound=Endpoint)
_ROLES = {"speaker": "user", "listener": "assistant"}
# Many chat templates refuse messages that do not open with the user's, and llama.cpp continues a
# last message of the assistant's instead of writing another.
_OPENING = Turn("speaker", "(The conversation begins.)")
_SILENCE = Turn("speaker", "(No answer yet. Write your next message.)")


def read(path: pathlib.Path, kind: type[_EndpointT]) -> _EndpointT:
    """Reads an endpoint's file and checks its key. Nothing is sent."""
    extras.require("openai", "metrics")
    if not path.is_file():  # An address given in its place may hold a key, so it is not named.
        raise errors.UserError(
            "An endpoint is a TOML file, with `url` and `model`, and there is no such file."
        )
    endpoint = settings.read(kind, path)
    with errors.located(str(path)):
        endpoint.key()
    return endpoint


def answer(name: str, endpoint: Endpoint, prompts: Sequence[Prompt]) -> systems.Output:
    """Returns a reply to each prompt, and a description of the system."""
    answers = chat.complete(name, endpoint, [(one.id, messages(one)) for one in prompts])
    endings = collections.Counter(str(one.finish_reason) for one in answers)
    for ending, what in {"length": "cut off at the token limit", chat.FILTERED: "filtered"}.items():
        if endings[ending]:
            _LOG.warning(f"{name}: {endings[ending]:,} replies were {what}, and count as they are.")
    if reasoned := sum(one.had_reasoning for one in answers):
        _LOG.info(f"{name}: {reasoned:,} replies had reasoning, which is left out.")
    about = endpoint.request() | {
        "answered_by": ", ".join(sorted({one.model for one in answers if one.model})),
        "finish_reasons": dict(endings),
        "replies_with_reasoning": reasoned,
    }
    return systems.Output([one.text for one in answers], about)


def messages(prompt: Prompt) -> chat.Messages:
    """Returns the situation and the context as messages that alternate, from user to user."""
    turns = list(prompt.context)
    if prompt.situation:  # As our own models read it.
        turns.insert(0, Turn("speaker", f"Situation: {prompt.situation}"))
    if turns[0].role == "listener":
        turns.insert(0, _OPENING)
    if turns[-1].role == "listener":
        turns.append(_SILENCE)
    return [
        {"role": _ROLES[role], "content": "\n\n".join(turn.text for turn in run)}
        for role, run in itertools.groupby(turns, key=lambda turn: turn.role)
    ]
