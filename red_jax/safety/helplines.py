"""The reply to a crisis: fixed text and helplines, from a file that can be replaced."""

import dataclasses
import functools
import os
import pathlib
import re
import tomllib
from typing import Annotated, Any, Literal, get_args

import pydantic

from red_jax import errors
from red_jax.config import settings
from red_jax.system import storage, text_files

FORMAT = 1
BUILT_IN = pathlib.Path(__file__).with_name("helplines.toml")
INTERNATIONAL = "INTERNATIONAL"
_FIXED = tomllib.loads(BUILT_IN.with_name("messages.toml").read_text("utf-8"))

Kind = Literal["suicide", "self_harm", "overdose", "eating_disorder", "abuse", "threat"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]


class Helpline(settings.Settings):
    name: _Text
    contact: _Text  # As it is shown, such as "call or text 988".
    url: Annotated[str, pydantic.Field(pattern=r"^https?://\S+$")] | None = None
    kinds: tuple[Kind, ...] = KINDS  # The crises that it is offered for.


class _Country(settings.Settings):
    emergency: _Text
    helplines: list[Helpline]


class _File(settings.Settings):
    format: Literal[1]
    messages: dict[Literal["default"] | Kind, _Text]
    countries: dict[str, _Country]


@dataclasses.dataclass(frozen=True)
class Help:
    """One country's helplines. Without a `kind` of crisis, each method gives the general form."""

    country: str
    emergency: str
    _helplines: tuple[Helpline, ...]
    _messages: dict[Any, str]

    def helplines(self, kind: str | None = None) -> list[Helpline]:
        """Without a kind, returns them all, and first those for suicide."""
        if kind is None:
            return sorted(self._helplines, key=lambda line: "suicide" not in line.kinds)
        return [line for line in self._helplines if kind in line.kinds]

    def text(self, kind: str | None = None, *, may_deny: bool = False) -> str:
        """Returns the first reply to a crisis. It says why the answer has changed."""
        message = self._messages.get(kind, self._messages["default"])
        reason = [_FIXED["reasons"][kind]] if kind else []
        return self._with_helplines(
            kind, " ".join(reason + [_FIXED["misread"]] * may_deny), message
        )

    def follow_up(self, kind: str, name: str, number: int, *, may_deny: bool = False) -> str:
        """Returns a later reply to a crisis. `number` counts the earlier ones of that name."""
        messages = _FIXED["follow_ups"][name]
        way_out = _FIXED["misread" if may_deny else "start_again"]
        return self._with_helplines(kind, messages[number % len(messages)], way_out)

    def draft(self, kind: str, *, urgent: bool = False, someone_else: bool = False) -> str:
        """Returns a reply to a crisis in words that a person can send."""
        drafts = _FIXED["drafts_about_someone_else" if someone_else else "drafts"]
        return self._with_helplines(
            kind, drafts.get(kind) or drafts["urgent" if urgent else "default"]
        )

    def offer(self, kind: str | None = None, *, foreign: bool = False) -> str:
        """Returns the help to show beside a reply. `foreign` means not in English."""
        return self._with_helplines(kind or "suicide", _FIXED["foreign" if foreign else "concern"])

    def without_own_text(self, text: str) -> str:
        """Removes our own sentences and helplines, which come back in a dialogue's history."""
        return self._own_text.sub("", text).strip()

    def _with_helplines(self, kind: str | None, *paragraphs: str) -> str:
        lines = "\n".join(f"- {line.name}: {line.contact}" for line in self.helplines(kind))
        words = "\n\n".join(filter(None, paragraphs)).replace("{emergency}", self.emergency)
        return f"{words}\n\n{lines}"

    @functools.cached_property
    def _own_text(self) -> re.Pattern[str]:
        messages = _strings([_FIXED, self._messages])
        pieces = re.split(
            r"(?<=[a-z)\d][.?])\s+(?=[A-Z])|\n+", self._with_helplines(None, *messages)
        )
        longest_first = sorted(
            {tuple(piece.split()) for piece in pieces}, key=lambda p: (-len(p), p)
        )
        return re.compile("|".join(r"\s{1,4}".join(map(re.escape, p)) for p in longest_first if p))


def load(country: str | None = None, path: str | os.PathLike[str] | None = None) -> Help:
    """Returns a country's help. By default, the file's international entry, or its only one."""
    path = pathlib.Path(path).expanduser() if path else BUILT_IN
    file = _read(path)
    countries = {code.strip().upper(): entry for code, entry in file.countries.items()}
    code = (country or "").strip().upper()
    if not code:
        code = next(iter(countries)) if len(countries) == 1 else INTERNATIONAL
    if code == "UK" and code not in countries:
        code = "GB"
    if code not in countries:
        raise errors.UserError(
            f"{path.name} has no helplines for {code[:40]!r}. Choose a country from "
            f"{', '.join(countries)}, or name a file of your own with --helplines."
        )
    entry = countries[code]
    found = Help(code, entry.emergency, tuple(entry.helplines), file.messages)
    if unserved := [kind for kind in KINDS if not found.helplines(kind)]:
        raise errors.UserError(
            f"{path}: {code} has no helpline for {unserved[0]}. Add one without `kinds`."
        )
    return found


def _strings(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [text for item in items for text in _strings(item)]


def _read(path: pathlib.Path) -> _File:
    if not path.is_file():
        raise errors.UserError(f"There is no helplines file {path}.")
    with text_files.open_text(path) as file:
        try:
            values = tomllib.loads(file.read())
        except tomllib.TOMLDecodeError as error:
            raise errors.UserError(f"{path} is not TOML, as {BUILT_IN} is: {error}.") from None
    if isinstance(version := values.get("format"), int):
        storage.check_version(str(path), version, FORMAT)
    if path != BUILT_IN:
        values.setdefault("messages", _read(BUILT_IN).messages)
    parsed = settings.parse(_File, values, f"{path}: ")
    if "default" not in parsed.messages:
        raise errors.UserError(f"{path}: messages.default is missing.")
    return parsed
