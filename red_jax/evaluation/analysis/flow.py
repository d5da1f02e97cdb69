"""How labels follow one another over the first four turns (paper, figure 3)."""

import collections
import itertools
from typing import Any

from red_jax import labels
from red_jax.corpora import turns
from red_jax.records import Dialogue, Turn

TURNS = 4
# The paper speaks of negative and positive emotions without listing them, so this is our choice.
VALENCES = {
    "negative": labels.UNPLEASANT,
    "positive": labels.PLEASANT,
    "mixed": tuple(e for e in labels.EMOTIONS if e not in labels.UNPLEASANT + labels.PLEASANT),
    "intent": labels.INTENTS,
}
VALENCE_OF = {label: valence for valence, own in VALENCES.items() for label in own}


def from_speaker(dialogue: Dialogue) -> tuple[Turn, ...]:
    """Returns turns that alternate from the speaker's first, as the paper's do."""
    merged = turns.merge(dialogue.turns)
    return merged[merged[0].role == "listener" :]


class Flow:
    def __init__(self) -> None:
        self._paths: collections.Counter[tuple[str | None, ...]] = collections.Counter()

    def add(self, dialogue: Dialogue) -> None:
        self._paths[tuple(turn.label for turn in from_speaker(dialogue)[:TURNS])] += 1

    def links(self) -> list[dict[str, Any]] | None:
        """Returns how often each label at `turn` is followed by each label at the next."""
        links: collections.Counter[tuple[int, str, str]] = collections.Counter()
        for path, count in self._paths.items():
            for turn, (label, following) in enumerate(itertools.pairwise(path), start=1):
                if label and following:
                    links[turn, label, following] += count
        return [
            {"turn": turn, "label": label, "next": following, "dialogues": count}
            for (turn, label, following), count in sorted(links.items())
        ] or None

    def shift(self) -> dict[str, Any] | None:
        """Compares the speaker's first two turns, in the dialogues that have both labelled."""
        moves = {valence: dict.fromkeys(VALENCES, 0) for valence in VALENCES}
        for path, count in self._paths.items():
            if len(path) > 2 and path[0] and path[2]:
                moves[VALENCE_OF[path[0]]][VALENCE_OF[path[2]]] += count
        first = {valence: sum(moves[valence].values()) for valence in VALENCES}
        third = {valence: sum(row[valence] for row in moves.values()) for valence in VALENCES}
        if not any(first.values()):
            return None
        return {
            "dialogues": sum(first.values()),
            "turn_1": first,
            "turn_3": third,
            "moves": moves,
            "positive_change": _ratio(third["positive"] - first["positive"], first["positive"]),
            "negative_to_positive": _ratio(moves["negative"]["positive"], first["negative"]),
        }


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
