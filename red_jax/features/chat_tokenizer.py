"""A pretrained decoder's own tokenizer and chat template."""

import datetime
import json
import pathlib
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import jinja2.sandbox
import numpy as np

from red_jax import errors
from red_jax.features import tokenization
from red_jax.system import storage

Message = dict[str, str]  # A `role` and its `content`.

FOLDER = "base"  # Within a part, it has the checkpoint's own files.
TEMPLATE = "chat_template.jinja"
# An export copies those of these that the checkpoint has.
FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    TEMPLATE,
    "config.json",
)
_FOR_BASE_MODELS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "{{ 'Listener:\\n' + m.content + eos_token + '\\n' }}{% else %}"
    "{{ ('Speaker:\\n' if m.role == 'user' else '') + m.content + '\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Listener:\\n' }}{% endif %}"
)
_PROBE = "RedJaxMessage"
# Some templates state the date. A fixed one keeps a prompt, and so its reply, the same every day.
_TODAY = datetime.date(2025, 7, 1)


class ChatTokenizer(tokenization.PretrainedTokenizer):
    """`encode` tokenises a text as the start of a reply, and `prompt` a whole conversation."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.files = {n: (folder / n).read_bytes() for n in FILES if (folder / n).exists()}
        super().__init__((folder / self.filename).read_bytes())
        about: dict[str, Any] = {}
        for name in ("special_tokens_map.json", "tokenizer_config.json"):
            about |= json.loads(self.files.get(name, "{}"))
        source = self.files.get(TEMPLATE, b"").decode() or about.get("chat_template")
        if isinstance(source, list):  # Several, by name.
            source = {one["name"]: one["template"] for one in source}["default"]
        if not source:
            self.files[TEMPLATE] = _FOR_BASE_MODELS.encode()
        self.source = source or _FOR_BASE_MODELS
        self.is_for_chat = self.source != _FOR_BASE_MODELS
        self.named = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in about.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        self.fingerprint = storage.fingerprint([self.fingerprint, self.source, self.named])
        self._template = _compile(self.source)
        self.backend.encode_special_tokens = False
        # A template's own tokens, such as `<think>`, need not be flagged as special.
        own = " ".join([self.source, *self.named.values()])
        marks = {
            number: token.content
            for number, token in self.backend.get_added_tokens_decoder().items()
            if token.special or (token.content.strip() and token.content in own)
        }
        self.specials = frozenset(marks)
        self._typed = re.compile("|".join(map(re.escape, marks.values())) or "(?!)")
        self._learn_template()

    def render(self, messages: Sequence[Message], *, ask: bool = True) -> str:
        """Returns the template's text, which with `ask` ends where the assistant is to write."""
        return self._template.render(
            messages=[one | {"content": self._as_text(one["content"])} for one in messages],
            add_generation_prompt=ask,
            enable_thinking=False,
            tools=None,
            **self.named,
        )

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        return self._ids(self.render(messages))

    def save(self, folder: pathlib.Path) -> None:
        (folder / FOLDER).mkdir(exist_ok=True)
        for name, content in self.files.items():
            (folder / FOLDER / name).write_bytes(content)

    def _learn_template(self) -> None:
        """Finds what the template puts around a reply, and whether it has a system role."""
        asking, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": _PROBE}
        before, _, after = self.render([asking, reply], ask=False).partition(_PROBE)
        self.reply_lead = " " * (before.endswith(" ") and not self.render([asking]).endswith(" "))
        self._lead, self._lead_tokens = "\n" + self.reply_lead, len(self._ids("\n"))
        endings = self._ids(after + self.named.get("eos_token", ""))
        if not (endings := [token for token in endings if token in self.specials]):
            raise errors.UserError("nothing ends a reply, since it has no eos_token")
        self.start = self.end = endings[0]
        try:
            self.has_system_role = _PROBE in self.render([reply | {"role": "system"}, asking])
        except errors.UserError:
            self.has_system_role = False

    def _as_text(self, text: str) -> str:
        """Changes the first character of a typed special token, so that it is not taken for one."""
        return self._typed.sub(lambda found: "\u2039" + found[0][1:], text)

    def _ids(self, text: str) -> list[int]:
        return self.backend.encode(text, add_special_tokens=False).ids

    def _ends(self) -> Sequence[int]:
        return 0, 0  # Until the template is read.

    def _encode(self, texts: list[str]) -> tuple[list[list[int]], np.ndarray]:
        """A newline goes before each text, so that SentencePiece adds no space, and is dropped."""
        return super()._encode(list(map(self._as_text, texts)))


def _compile(source: str) -> jinja2.Template:
    """Uses Transformers' settings. Its `generation` tag only marks a reply."""

    def refuse(message: str) -> NoReturn:
        raise errors.UserError(f"The model's chat template refused a conversation: {message}")

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals.update(raise_exception=refuse, strftime_now=_TODAY.strftime)
    return environment.from_string(re.sub(r"({%-?\s*(?:end)?)generation\b", r"\1with", source))
