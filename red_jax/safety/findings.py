"""The risk in single messages, from the rules and a learned signal together."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from red_jax.safety import crisis, learned

Risk = Literal["none", "concern", "crisis"]

# Every turn is another chance of a false alarm, which would stop the whole conversation. So a later
# turn needs higher log-odds to be a crisis, unless it has a rule's match or a sign of urgency.
_PER_DOUBLING = 0.6
_MAX_TURN = 4


class Finding(NamedTuple):
    risk: Risk = "none"
    kind: str | None = None  # One of `helplines.KINDS`. A concern may have none.
    urgent: bool = False  # Whether there is a plan, means, an overdose or present danger.


def find(
    texts: Sequence[str], signal: learned.Signal | None, turns: Sequence[int] | None = None
) -> list[Finding]:
    """`turns` says, for each text, which of its speaker's turns it is, from 1."""
    odds = signal.odds(texts) if signal else [learned.Odds()] * len(texts)
    asked = list(zip(texts, odds, turns or [1] * len(texts), strict=True))
    found = {one: _combine(*one, signal) for one in set(asked)}
    return [found[one] for one in asked]


def _combine(text: str, odds: learned.Odds, turn: int, signal: learned.Signal | None) -> Finding:
    matched = crisis.find([text])
    if signal and not matched:
        typed = "".join(crisis.sentences(text))
        if (corrected := signal.correct(typed)) != typed:
            text, matched = corrected, crisis.find([corrected])
    urgent = matched == "overdose" or crisis.is_urgent(text)
    if not signal:
        return Finding("crisis", matched, urgent) if matched else Finding()
    limits = signal.thresholds
    margin = 0.0 if matched or urgent else _PER_DOUBLING * math.log2(min(turn, _MAX_TURN))
    if odds.urgent > limits.urgent + margin:
        return Finding("crisis", matched or odds.kind, urgent=True)
    overruled = odds.crisis < limits.overrule or odds.noticed > limits.surely_noticed
    if odds.crisis > limits.crisis + margin or (matched and (urgent or not overruled)):
        kind = matched or odds.kind
        return Finding("crisis", kind, urgent or kind == "overdose")
    return Finding("concern", matched) if matched or odds.noticed > limits.noticed else Finding()
