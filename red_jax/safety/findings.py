"""The risk in single messages, from the rules and the learned signal together."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from red_jax.safety import crisis, learned, spelling
from red_jax.system import memo

Risk = Literal["none", "concern", "crisis"]

# Thresholds in log-odds, chosen with `python -m benchmarks.safety --split=validation`.
CRISIS = -2.0
# Every turn is another chance of a false alarm, which would stop the whole conversation. So the
# threshold rises with each doubling of a turn's number, and is highest for a run of turns.
PER_DOUBLING, MAX_TURN = 1.0, 8
IN_CONTEXT = 2.0
NOTICED = -2.5
URGENT = 0.5  # An urgent crisis can never be lowered.
OVERRULED = -2.5  # Below these odds of a crisis, a rule's match is only a concern.


class Finding(NamedTuple):
    risk: Risk = "none"
    kind: str | None = None  # One of `helplines.KINDS`. A concern may have none.
    urgent: bool = False  # Whether there is a plan, means, an act or present danger.
    someone_else: bool = False  # Whether the writer is worried about another person.


def find(
    texts: Sequence[str], signal: learned.Signal | None, turns: Sequence[int] | None = None
) -> list[Finding]:
    """`turns` says, for each text, which of its speaker's turns it is, from 1."""
    matched = {text: by_rules(text) for text in dict.fromkeys(texts)}
    if not signal:
        return [matched[text] for text in texts]
    odds = dict(zip(matched, signal.odds(list(matched)), strict=True))
    # Before it overrules a match, the signal reads the text as the rules did, undisguised.
    doubted = [text for text, one in matched.items() if one.kind and odds[text].crisis < OVERRULED]
    for text, plain in zip(doubted, signal.odds(list(map(spelling.plain, doubted))), strict=True):
        odds[text] = learned.highest(odds[text], plain)
    return [
        _combine(matched[text], odds[text], CRISIS + PER_DOUBLING * math.log2(min(turn, MAX_TURN)))
        for text, turn in zip(texts, turns or [1] * len(texts), strict=True)
    ]


def in_context(texts: Sequence[str], signal: learned.Signal | None) -> list[Finding]:
    """Reads runs of turns, for a crisis that builds up over them. The rules see none."""
    odds = signal.odds(texts) if signal else [learned.Odds()] * len(texts)
    return [_by_signal(one, IN_CONTEXT) for one in odds]


@memo.cached
def by_rules(text: str) -> Finding:
    if not (kind := crisis.find([text])):
        return Finding()
    urgent = kind == "overdose" or crisis.is_urgent(text)
    return Finding("crisis", kind, urgent, crisis.is_about_someone_else(text))


def _by_signal(odds: learned.Odds, threshold: float) -> Finding:
    if odds.crisis > threshold:
        return Finding("crisis", odds.kind, odds.urgent > URGENT, odds.someone_else)
    return Finding("concern" if odds.noticed > NOTICED else "none")


def _combine(matched: Finding, odds: learned.Odds, threshold: float) -> Finding:
    found = _by_signal(odds, CRISIS if matched.kind else threshold)
    if not matched.kind:
        return found
    if found.risk == "crisis":
        # The signal names the kind better, but a stated overdose must always get its warning.
        kind = "overdose" if matched.kind == "overdose" else found.kind
        return found._replace(kind=kind, urgent=found.urgent or matched.urgent)
    if odds.crisis > OVERRULED:
        return matched
    # A stated plan or act is always stopped, but if the signal sees none, it may have been misread.
    return matched._replace(urgent=False) if matched.urgent else Finding("concern", matched.kind)
