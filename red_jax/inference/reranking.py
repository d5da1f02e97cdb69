"""Chooses among candidate replies by more than their likelihood (`decoding.rerank`).

A candidate gains for being relevant to the context. It loses for copying the context, and for
being cut off or repeating itself.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from red_jax.corpora import words
from red_jax.inference.generation import Candidate
from red_jax.records import Dialogue

_COPIED_WORDS = 6
_REPEATED_WORDS = 3
_ENDING = re.compile(r"[.!?\u2026][\"')\u2019\u201d]?\Z")
_PENALTY = 3.0  # In units of a candidate's score, which is its mean log-probability.


def rerank(
    dialogues: Sequence[Dialogue],
    candidates: Sequence[Sequence[Candidate]],
    embed: Callable[[Sequence[str]], np.ndarray],
    relevance: float,
) -> list[list[Candidate]]:
    """Returns each dialogue's distinct candidates, the best first.

    `embed` gives each text a vector of unit length, and `relevance` is the weight of the cosine
    between a candidate and its context.
    """
    distinct = [list({one.text: one for one in reversed(own)}.values()) for own in candidates]
    # The newest message matters most, but one such as "yeah" means little alone.
    contexts = [(said[-1], " ".join(said)) for said in map(_said, dialogues)]
    texts = [text for pair in contexts for text in pair]
    texts = list(dict.fromkeys(texts + [one.text for own in distinct for one in own]))
    vectors = dict(zip(texts, embed(texts), strict=True))

    def rank(n: int) -> list[Candidate]:
        context_D = np.mean([vectors[text] for text in contexts[n]], axis=0)
        turns = [turn.text for turn in dialogues[n].turns]

        def merit(one: Candidate) -> float:
            faults = copies(one.text, turns) + (one.cut_off or is_malformed(one.text))
            return one.score + relevance * float(vectors[one.text] @ context_D) - _PENALTY * faults

        return sorted(distinct[n], key=merit, reverse=True)

    return [rank(n) for n in range(len(dialogues))]


def nearest_level_first(
    candidates: Sequence[Candidate], totals: Sequence[int], level: int
) -> list[Candidate]:
    """Orders candidates by how near their EPITOME totals are to the requested level."""
    order = np.argsort(np.abs(np.array(totals, int) - level), kind="stable")
    return [candidates[n] for n in order]


def copies(reply: str, turns: Sequence[str]) -> bool:
    """Whether the reply repeats a sentence, or six words in a row, of any turn."""
    return any(_phrases(reply) & _phrases(turn) for turn in turns)


def is_malformed(reply: str) -> bool:
    """Whether the reply ends mid-sentence, doubles a word, or says three words in a row twice."""
    runs = _runs(reply, _REPEATED_WORDS)
    doubles = re.search(r"(?<![\w'\u2019])(\w+) \1(?![\w'\u2019])", reply.lower())
    return bool(doubles) or len(set(runs)) < len(runs) or not _ENDING.search(reply)


def _said(dialogue: Dialogue) -> list[str]:
    """Returns the speaker's words, from the situation on, or else the listener's opening."""
    turns = (turn.text for turn in dialogue.turns if turn.role == "speaker")
    return list(filter(None, [dialogue.situation, *turns])) or [dialogue.turns[-1].text]


def _phrases(text: str) -> set[str]:
    return {*_runs(text, _COPIED_WORDS), *words.sentences(text)}


def _runs(text: str, length: int) -> list[str]:
    said = words.split(text)
    return [" ".join(said[start : start + length]) for start in range(len(said) - length + 1)]
