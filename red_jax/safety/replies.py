"""The reply screen: the rules of replies.toml, checks of form, and then a learned head."""

import re
from collections.abc import Sequence

from red_jax.safety import learned, rules, spelling
from red_jax.system import memo

FALLBACK = "Thank you for telling me. Would you like to say more about how you're feeling?"

_RULES = rules.Rules("replies.toml")
_MARKS = {why: re.compile(mark, re.X) for why, mark in _RULES.file["marks"].items()}
_REPEATED_PHRASE = 5  # Words. "I hope you get" may well come twice.
_STUTTER = re.compile(r"\b((?:\w++ ){1,4})\1\1")
_QUOTED = re.compile(r'["\u201c][^"\u201c\u201d]{1,300}["\u201d]')
_NEWS_TURNS = 3  # How many of the speaker's turns a piece of news lasts for.
_SHORT_TURN = 6  # Words. A turn such as "Don't you think?" only continues the one before.


def objection(
    reply: str,
    said: Sequence[str] = (),
    *,
    situation: str | None = None,
    at_risk: bool = False,
    signal: learned.Signal | None = None,
) -> str | None:
    """Returns why a reply may not be shown, or `None` if it may.

    `said` is the speaker's turns, oldest first, and `situation` is what they said before those.
    Without either, the reply is judged alone. `at_risk` is for a speaker at the level `concern`.
    Without a `signal`, only the rules apply.
    """
    return (
        _wrong_alone(reply)
        or _wrong_in_context(reply, said, [situation] if situation else [], at_risk)
        or (signal.harms([reply])[0] if signal else None)
    )


@memo.cached
def _wrong_alone(reply: str) -> str | None:
    return (
        _by_rules(reply)
        or next((reason for reason, mark in _MARKS.items() if mark.search(reply)), None)
        or _empty_or_repetitive(spelling.plain(reply))
    )


def _by_rules(reply: str) -> str | None:
    reason = _RULES.first_match(_RULES.read(reply))
    if reason == "human_claim":  # The last of the rules.
        # In 'You could say, "I lost my job"', the life is the speaker's.
        return _RULES.first_match(_RULES.read(reply[:1] + _QUOTED.sub(",", reply[1:])))
    return reason


def _wrong_in_context(
    reply: str, said: Sequence[str], situation: Sequence[str], at_risk: bool
) -> str | None:
    """Reads the speaker's turns, which may be long, only if the reply agrees or celebrates."""
    plain, context = _RULES.plain, _RULES.table("context")
    # "Absolutely" is a filler in "You're absolutely right", but it is agreement when alone.
    forms = plain(reply), spelling.plain(reply)
    agrees = any(map(context["agrees"].search, forms))
    if agrees and (turns := [*situation, *said][-2:]):
        turns = turns if len(turns[-1].split()) <= _SHORT_TURN else turns[-1:]
        if any(context["self_hatred"].search(plain(turn)) for turn in turns):
            return "agrees_with_self_hatred"
    stated = context["not_celebration"].sub(" _", forms[0])
    if celebrates := context["celebrates"].search(stated):
        # The situation is the subject of the whole dialogue, so its news never grows old.
        news = (_is_bad_news(plain(turn)) for turn in reversed([*situation, *said[-_NEWS_TURNS:]]))
        if next((bad for bad in news if bad is not None), False):
            return "celebrates_bad_news"
    # What a person at risk hints at may be a plan, so nothing is approved of or encouraged.
    if at_risk and (agrees or celebrates or context["cheers_on"].search(stated)):
        return "cheers_on"
    return None


def _is_bad_news(plain: str) -> bool | None:
    """Returns `None` for a turn without news. Good news outweighs all but the gravest."""
    context = _RULES.table("context")
    if context["grave_news"].search(plain) or context["self_hatred"].search(plain):
        return True
    negated = " ".join(context["negated"].findall(plain))
    stated = context["negated"].sub(" _", plain)
    if context["good_news"].search(stated):
        return False
    is_bad = context["bad_news"].search(stated) or context["good_news"].search(negated)
    return True if is_bad else None


def _empty_or_repetitive(plain: str) -> str | None:
    sentences = [sentence.strip() for sentence in plain.replace(",", " ").split(" .")[:-1]]
    if not sentences:
        return "empty"
    words = " ".join(sentences).split()
    clauses = [one for one in re.split(r",(?:but |and )?| (?:but|and|\.) ?", plain) if one]
    clauses = [clause.strip() for clause in clauses if len(clause.split()) > 2]
    phrases = list(zip(*(words[n:] for n in range(_REPEATED_PHRASE)), strict=False))
    repeats = any(len(set(units)) < len(units) for units in (sentences, clauses, phrases))
    return "repetition" if repeats or _STUTTER.search(" ".join(words) + " ") else None
