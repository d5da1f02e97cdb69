"""The crisis screen's rules, in crisis.toml. They find a crisis that is stated in plain English."""

from collections.abc import Sequence

from red_jax.safety import rules

_RULES = rules.Rules("crisis.toml")


def find(texts: Sequence[str]) -> str | None:
    """Returns the kind of crisis that the texts show, one of `helplines.KINDS`, or `None`."""
    return _RULES.first_match("".join(map(_RULES.read, texts)))


def is_urgent(text: str) -> bool:
    """Whether a text speaks of a plan, means, an act or present danger."""
    facts = _RULES.table("facts")
    return bool(facts["urgent"].search(facts["negated"].sub(" _", _RULES.read(text))))


def is_about_someone_else(text: str) -> bool:
    facts, plain = _RULES.table("facts"), _RULES.read(text)
    return bool(facts["someone_else"].search(plain)) and not facts["writer"].search(plain)
