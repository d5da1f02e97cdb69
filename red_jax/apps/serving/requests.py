"""The request schemas and their size limits. Other fields, such as `stop`, are ignored."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from red_jax import labels, records
from red_jax.apps.web import apps
from red_jax.corpora.conversations import Conversation

MODEL = "red_jax"
MAX_BODY_BYTES = 1 << 20
MAX_CHARACTERS = records.MAX_TURN_CHARACTERS  # In all of a dialogue's messages.
MAX_MESSAGES = 200
MAX_DRAFTS = 8
_ALMOST_ZERO = 1e-4
_ONLY_TEXT = 'Only parts such as {"type": "text", "text": "Hello."} can be read'


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("The text is empty. Write something")
    return text


_Text = Annotated[str, pydantic.AfterValidator(_not_blank)]
_Level = Annotated[int, Field(strict=True, ge=0, le=labels.MAX_COMMUNICATION)]


class Message(pydantic.BaseModel):
    """A client resends its history, so refusing an old image or tool call would end its chat."""

    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: str = ""

    @pydantic.field_validator("content", mode="before")
    @classmethod
    def _text(cls, content: Any, known: pydantic.ValidationInfo) -> Any:
        if content is None and known.data.get("role") != "user":
            return ""
        if not isinstance(content, list):
            return content
        texts = [_text_of_part(part) for part in content]
        return "\n".join(text for text in texts if text is not None)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _user_says_something(cls, given: Any, parse: Callable[[Any], Self]) -> Self:
        message = parse(given)
        has_parts = isinstance(given, dict) and isinstance(given.get("content"), list)
        if message.role == "user" and not has_parts:
            _not_blank(message.content)
        return message


def _text_of_part(part: Any) -> str | None:
    """Returns `None` for a part of another type, such as an image."""
    if isinstance(part, dict):
        if isinstance(text := part.get("text"), str):
            return text
        if part.get("type", "text") != "text":
            return None
    raise ValueError(_ONLY_TEXT)


def _dialogue(messages: list[Message]) -> list[Message]:
    """Drops instructions, which these models cannot follow, and earlier messages with no text."""
    spoken = [
        message
        for message in messages
        if message.role == "user" or (message.role == "assistant" and message.content.strip())
    ]
    if not spoken:
        raise ValueError("The list is empty of messages with the role 'user'")
    if spoken[-1].role != "user":
        raise ValueError("The last message must have the role 'user'")
    if not spoken[-1].content.strip():
        raise ValueError(f"The last message's text is empty. {_ONLY_TEXT}")
    return [message for message in spoken if message.content.strip()]


_Messages = Annotated[list[Message], Field(fail_fast=True), pydantic.AfterValidator(_dialogue)]


class Request(pydantic.BaseModel):
    situation: str | None = None

    def spoken(self) -> list[Message]:
        raise NotImplementedError

    def characters(self, start: int = 0) -> int:
        """Counts the situation and the messages from `start` on, with a space between each two."""
        texts = [self.situation, *(message.content for message in self.spoken()[start:])]
        return len(" ".join(filter(None, texts)))

    def conversation(self) -> Conversation:
        """Returns the messages as a model takes them, if they are within the limits."""
        messages = self.spoken()
        if len(messages) > MAX_MESSAGES:
            raise apps.Refusal(413, f"The dialogue is over the limit of {MAX_MESSAGES} messages.")
        if self.characters() > MAX_CHARACTERS:
            raise apps.Refusal(413, f"The text is over the limit of {MAX_CHARACTERS:,} characters.")
        turns = [message.model_dump() for message in messages]
        return {"situation": self.situation, "turns": turns} if self.situation else turns


class StreamOptions(pydantic.BaseModel):
    include_usage: bool | None = None


class Chat(Request):
    messages: _Messages
    model: str = MODEL
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    intent: str | None = None
    empathy_level: _Level | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None

    def spoken(self) -> list[Message]:
        return self.messages

    def decoding(self, shortest: int, longest: int) -> dict[str, Any]:
        """Returns a reply's keywords. A temperature or a top-p of 0 takes the likeliest tokens."""
        sampling = self.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        found = {name: max(value, _ALMOST_ZERO) for name, value in sampling.items()}
        if limit := self.max_completion_tokens or self.max_tokens:
            found["max_length"] = min(max(limit, shortest), longest)
        return found | ({} if self.seed is None else {"seed": self.seed % 2**31})


class Post(Request):
    post: _Text | None = None
    messages: _Messages | None = None

    @pydantic.model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.post is None) == (self.messages is None):
            raise ValueError("Give one of post and messages")
        return self

    def spoken(self) -> list[Message]:
        return self.messages or [Message(role="user", content=self.post or "")]


class Drafts(Post):
    count: int = Field(3, strict=True, ge=1, le=MAX_DRAFTS)
    empathy_level: _Level | None = None


class Empathy(Request):
    post: str | None = None
    reply: _Text

    def spoken(self) -> list[Message]:
        reply = Message(role="assistant", content=self.reply)
        if self.post and self.post.strip():
            return [Message(role="user", content=self.post), reply]
        return [reply]


def check_model(name: str) -> None:
    if name != MODEL:
        raise apps.Refusal(404, f"There is no model {name[:40]!r} here. Its id is {MODEL!r}.")
