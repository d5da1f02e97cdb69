"""Reads what a person says after a crisis reply, by the rules of answers.toml."""

import functools
import re

from red_jax.safety import helplines, rules

_OTHER_SCRIPTS = re.compile(r"[^\x00-\u024f\u2000-\u206f]+")


def follow_up(text: str) -> str:
    """Returns the name of the follow-up messages that respond to the text."""
    return _rules().first_match(_rules().read(text)) or "other"


def confirms(text: str) -> bool:
    return bool(_pattern(_rules().file["more"]["confirms"]).search(_rules().read(text)))


def denial(text: str) -> tuple[set[str], str]:
    """Returns the kinds of crisis that the text says were misread, and the rest of the text."""
    kinds: set[str] = set()
    plain = _rules().plain(text)
    for names, own in _rules().file["misread"].items():
        plain, count = _pattern(own).subn(" .", plain)
        if count:
            kinds.update(helplines.KINDS if names == "any" else names.split())
    # The normalised text has only Latin letters, and words in another script must be screened too.
    return kinds, " ".join([plain, *_OTHER_SCRIPTS.findall(text)]) if kinds else text


@functools.cache
def _rules() -> rules.Rules:
    return rules.Rules("answers.toml")


@functools.cache
def _pattern(lines: str) -> re.Pattern[str]:
    return _rules().compile(lines)
