"""The paper's table 1 and figure 2, and the empathy levels, counted in one pass."""

import collections
from typing import Any

import regex

from red_jax import labels, records
from red_jax.corpora import text, words
from red_jax.records import Dialogue

# The paper does not say how it splits text. Here a token is a word or a punctuation mark.
_TOKEN = regex.compile(rf"{text.NUMERAL}|{words.PATTERN}|(?=\S)\X", regex.VERSION1)
_NO_SUBREDDIT = "(none)"


class Counts:
    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        self._sizes = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        self._labels = {role: dict.fromkeys(labels.LABELS, 0) for role in records.ROLES}
        self._levels = {name: [0] * (labels.MAX_LEVEL + 1) for name in labels.MECHANISMS}
        self._levels["communication"] = [0] * (labels.MAX_COMMUNICATION + 1)
        self._intents = collections.Counter[str]()
        self.lacking = {"turns_without_a_label": 0, "responses_without_a_level": 0}

    def add(self, dialogue: Dialogue) -> None:
        name = dialogue.subreddit or _NO_SUBREDDIT
        self._sizes[self._spellings.setdefault(name.lower(), name)].update(
            dialogues=1,
            turns=len(dialogue.turns),
            tokens=sum(len(_TOKEN.findall(turn.text)) for turn in dialogue.turns),
        )
        for turn in dialogue.turns:
            if turn.label:
                self._labels[turn.role][turn.label] += 1
            else:
                self.lacking["turns_without_a_label"] += 1
            if turn.role == "listener":
                self._add_levels(turn)
                self._intents.update(filter(None, [turn.intent]))

    def total(self) -> dict[str, float]:
        """Returns the last row of table 1."""
        return _row(sum(self._sizes.values(), collections.Counter()))

    def subreddits(self) -> dict[str, dict[str, float]]:
        """Returns the other rows, the largest first. A source without subreddits has none."""
        if self._sizes.keys() == {_NO_SUBREDDIT}:
            return {}
        order = sorted(self._sizes, key=lambda name: (-self._sizes[name]["dialogues"], name))
        return {name: _row(self._sizes[name]) for name in order}

    def distributions(self) -> dict[str, Any]:
        """Returns the turns by role and label, and the responses by level and by own intent.

        Each is `None` if no turn has any.
        """
        has_labels = any(any(own.values()) for own in self._labels.values())
        return {
            "labels": self._labels if has_labels else None,
            "empathy": {name: own for name, own in self._levels.items() if any(own)} or None,
            "intents": dict(self._intents.most_common()) or None,
        }

    def _add_levels(self, turn: records.Turn) -> None:
        if turn.level is None:
            self.lacking["responses_without_a_level"] += 1
            return
        self._levels["communication"][turn.level] += 1
        if turn.empathy:
            for name, mechanism in zip(labels.MECHANISMS, turn.empathy, strict=True):
                self._levels[name][mechanism.level] += 1


def _row(sizes: collections.Counter[str]) -> dict[str, float]:
    dialogues, turns, tokens = sizes["dialogues"], sizes["turns"], sizes["tokens"]
    return {
        "dialogues": dialogues,
        "turns": turns,
        "tokens": tokens,
        "turns_per_dialogue": turns / dialogues,
        "tokens_per_dialogue": tokens / dialogues,
        "tokens_per_turn": tokens / turns,
    }
