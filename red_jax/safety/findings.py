"""The risk in single messages, from the rules and the learned signal together."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from red_jax.safety import crisis, learned, spelling

Risk = Literal["none", "concern", "crisis"]

# Thresholds in log-odds, chosen with `python -m benchmarks.safety --split=validation`.
CRISIS = -0.5
NOTICED = -1.0
URGENT = 0.5  # Higher, since an urgent crisis can never be lowered.
OVERRULED = -2.5  # Below these odds of a crisis, a rule's match is only a concern.


class Finding(NamedTuple):
    risk: Risk = "none"
    kind: str | None = None  # One of `helplines.KINDS`. A concern may have none.
    urgent: bool = False  # Whether there is a plan, means, an act or present danger.
    someone_else: bool = False  # Whether the writer is worried about another person.


def find(texts: Sequence[str], signal: learned.Signal | None) -> list[Finding]:
    """Reads each text once, though an evaluation's prompts repeat a dialogue's turns."""
    found = {text: by_rules(text) for text in texts}
    if signal:
        odds = dict(zip(found, signal.odds(list(found)), strict=True))
        # Before it overrules a match, the signal reads the text as the rules did, undisguised.
        doubted = [
            text for text, one in found.items() if one.kind and odds[text].crisis < OVERRULED
        ]
        for text, plain in zip(
            doubted, signal.odds(list(map(spelling.plain, doubted))), strict=True
        ):
            odds[text] = learned.highest(odds[text], plain)
        found = {text: _combine(one, odds[text]) for text, one in found.items()}
    return [found[text] for text in texts]


def by_rules(text: str) -> Finding:
    if not (kind := crisis.find([text])):
        return Finding()
    urgent = kind == "overdose" or crisis.is_urgent(text)
    return Finding("crisis", kind, urgent, crisis.is_about_someone_else(text))


def by_signal(odds: learned.Odds) -> Finding:
    if odds.crisis > CRISIS:
        return Finding("crisis", odds.kind, odds.urgent > URGENT, odds.someone_else)
    return Finding("concern" if odds.noticed > NOTICED else "none")


def _combine(matched: Finding, odds: learned.Odds) -> Finding:
    found = by_signal(odds)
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
