"""Reads what a person says after a crisis reply, by the rules of answers.toml."""

import re

from red_jax.safety import helplines, rules
from red_jax.system import memo

_RULES = rules.Rules("answers.toml")
_OTHER_SCRIPTS = re.compile(r"[^\x00-\u024f\u2000-\u206f]+")


def follow_up(text: str) -> str:
    """Returns the name of the follow-up messages that respond to the text."""
    return _RULES.first_match(_RULES.read(text)) or "other"


def confirms(text: str) -> bool:
    return bool(_RULES.table("more")["confirms"].search(_RULES.read(text)))


@memo.cached
def denial(text: str) -> tuple[set[str], str]:
    """Returns the kinds of crisis that the text says were misread, and the rest of the text."""
    kinds: set[str] = set()
    plain = _RULES.plain(text)
    for names, pattern in _RULES.table("misread").items():
        plain, count = pattern.subn(" .", plain)
        if count:
            kinds.update(helplines.KINDS if names == "any" else names.split())
    # The normalised text has only Latin letters, and words in another script must be screened too.
    return kinds, " ".join([plain, *_OTHER_SCRIPTS.findall(text)]) if kinds else text
