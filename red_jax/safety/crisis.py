"""The crisis screen's rules, in crisis.toml. They find a crisis that is stated in plain English."""

import functools
import re
from collections.abc import Sequence

from red_jax.safety import rules


def find(texts: Sequence[str]) -> str | None:
    """Returns the kind of crisis that the texts show, one of `helplines.KINDS`, or `None`."""
    return _rules().first_match("".join(map(_rules().read, texts)))


def is_urgent(text: str) -> bool:
    """Whether a text speaks of a plan, means, an act or present danger."""
    return bool(_fact("urgent").search(_fact("negated").sub(" _", _rules().read(text))))


def is_about_someone_else(text: str) -> bool:
    plain = _rules().read(text)
    return bool(_fact("someone_else").search(plain)) and not _fact("writer").search(plain)


@functools.cache
def _rules() -> rules.Rules:
    return rules.Rules("crisis.toml")


@functools.cache
def _fact(name: str) -> re.Pattern[str]:
    return _rules().compile(_rules().file["facts"][name])
