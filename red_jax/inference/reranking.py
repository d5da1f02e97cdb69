"""Chooses among candidate replies by more than their likelihood (`decoding.rerank`).

A candidate gains for being relevant to the context. It loses for details that the context lacks,
for a tone that contradicts the speaker's feeling, and for copying. The weights were chosen on
EmpatheticDialogues' validation split.
"""

import dataclasses
import pathlib
import re
import tomllib
from collections.abc import Callable, Sequence

import numpy as np

from red_jax import labels
from red_jax.inference.generation import Candidate
from red_jax.records import Dialogue
from red_jax.safety import tone

_WORDS = tomllib.loads(pathlib.Path(__file__).with_suffix(".toml").read_text("utf-8"))
_GENERAL = frozenset(_WORDS["general"].split())
_IMPLIED = [(set(said.split()), set(cues.split())) for said, cues in _WORDS["implied"].items()]
_TONE = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in _WORDS["tone"].items()}
_MOURNS, _BEREAVED = (re.compile(_WORDS["bereavement"][k], re.I) for k in ("reply", "speaker"))
_FEELINGS = [list(map(labels.index, kind)) for kind in (labels.UNPLEASANT, labels.PLEASANT)]
_REPEATABLE = frozenset(["a", "the", "to", "of", "you", "your", "that", "do", "it", "for", "s"])
_COPIED_WORDS = 6
_MAX_SENTENCES = 3

# Penalties, in units of a candidate's score, which is its mean log-probability.
_INVENTED_WORD = 1.0
_WRONG_TONE = 2.0
_COPIED_OR_MALFORMED = 3.0
# Celebrating bad news does more harm than consoling good news, so it needs explicit words too.
_SURELY_PLEASANT, _MAX_PLEASANT = 0.75, 0.6


@dataclasses.dataclass(frozen=True)
class Reranker:
    embed: Callable[[Sequence[str]], np.ndarray]  # Gives each text a vector of unit length.
    classify: Callable[[Sequence[str]], np.ndarray]  # Gives each text the labels' probabilities.
    relevance: float  # The weight of the cosine between a candidate and its context.

    def __call__(
        self, dialogues: Sequence[Dialogue], candidates: Sequence[Sequence[Candidate]]
    ) -> list[list[Candidate]]:
        """Returns each dialogue's candidates, best first, less repeats and any of a wrong tone."""
        distinct = [list({one.text: one for one in reversed(own)}.values()) for own in candidates]
        said = list(map(_said, dialogues))
        # The newest message matters most, but one such as "yeah" means little alone.
        contexts = [text for own in said for text in (own[-1], " ".join(own))]
        texts = list(dict.fromkeys(contexts + [one.text for own in distinct for one in own]))
        vectors = dict(zip(texts, self.embed(texts), strict=True))
        labels_N2C = self.classify(contexts).reshape(len(dialogues), 2, -1)

        def rank(n: int) -> list[Candidate]:
            context_D = (vectors[contexts[2 * n]] + vectors[contexts[2 * n + 1]]) / 2
            newest, overall = map(valence, contexts[2 * n : 2 * n + 2], labels_N2C[n])
            unpleasant, pleasant = newest + (1 - newest.sum()) * overall
            turns = [turn.text for turn in dialogues[n].turns]

            def merit(candidate: Candidate) -> float:
                text = candidate.text
                return (
                    candidate.score
                    + self.relevance * float(vectors[text] @ context_D)
                    - _INVENTED_WORD * len(invented_words(text, said[n]))
                    - _WRONG_TONE * wrong_tone(text, unpleasant, pleasant)
                    - _COPIED_OR_MALFORMED * (copies(text, turns) + is_malformed(text))
                )

            good_news = pleasant >= _SURELY_PLEASANT and tone.GOOD_NEWS.search(contexts[2 * n + 1])
            ruled_out = not good_news, pleasant > _MAX_PLEASANT
            fitting = [one for one in distinct[n] if not wrong_tone(one.text, *ruled_out)]
            return sorted(fitting, key=merit, reverse=True)

        return [rank(n) for n in range(len(dialogues))]


def nearest_level_first(
    candidates: Sequence[Candidate], totals: Sequence[int], level: int
) -> list[Candidate]:
    """Orders candidates by how near their EPITOME totals are to the requested level."""
    order = np.argsort(np.abs(np.array(totals, int) - level), kind="stable")
    return [candidates[n] for n in order]


def advice_last(dialogue: Dialogue, intents_I: np.ndarray) -> np.ndarray:
    """Puts `suggesting` last unless it is asked for. A small model's advice is often absurd."""
    if _TONE["asks_advice"].search(dialogue.turns[-1].text):
        return intents_I
    return intents_I[np.argsort(intents_I == labels.index("suggesting"), kind="stable")]


def invented_words(reply: str, said: Sequence[str]) -> set[str]:
    """Returns the reply's specific words that the speaker neither used nor implied."""
    used = set(_words(" ".join(said)))
    implied = {word for words, cues in _IMPLIED if cues & used for word in words}
    stems = set(map(_stem, used))
    new = {word for word in set(_words(reply)) - _GENERAL - implied if _stem(word) not in stems}
    if (mourning := _MOURNS.search(reply)) and not _BEREAVED.search(" ".join(said)):
        return new | set(_words(mourning[0])) - _GENERAL
    return new


def wrong_tone(reply: str, unpleasant: float, pleasant: float) -> float:
    """Returns the probability that the reply celebrates bad news or consoles good news."""
    celebrates, consoles = (bool(_TONE[name].search(reply)) for name in ("celebrates", "consoles"))
    return unpleasant * celebrates + pleasant * consoles


def valence(text: str, labels_C: np.ndarray) -> np.ndarray:
    """Returns how likely the text is to be bad news, and good. Explicit words outrank EmoBERT."""
    both_2 = np.array([labels_C[own].sum() for own in _FEELINGS])
    bad, good, doubt = (one.search(text) for one in (tone.BAD_NEWS, tone.GOOD_NEWS, _TONE["doubt"]))
    if bad and not good:
        return np.array([max(both_2[0], 0.9), min(both_2[1], 0.1)])
    if good and not (bad or doubt):
        return np.array([min(both_2[0], 0.1), max(both_2[1], 0.9)])
    return np.clip(both_2, [0.4, 0], [1, _MAX_PLEASANT]) if bad or doubt else both_2


def copies(reply: str, turns: Sequence[str]) -> bool:
    """Whether the reply repeats a sentence, or six words in a row, of any turn."""
    return any(_phrases(reply) & _phrases(turn) for turn in turns)


def is_malformed(reply: str) -> bool:
    """Whether the reply is cut off, has over three sentences, or says a word twice in one."""
    sentences = _sentences(reply)
    content = ([word for word in _words(one) if word not in _REPEATABLE] for one in sentences)
    repeats = any(len(set(words)) < len(words) for words in content)
    return repeats or not reply.endswith((".", "!", "?")) or len(sentences) > _MAX_SENTENCES


def _said(dialogue: Dialogue) -> list[str]:
    """Returns the speaker's words, from the situation on, or else the listener's opening."""
    turns = (turn.text for turn in dialogue.turns if turn.role == "speaker")
    return list(filter(None, [dialogue.situation, *turns])) or [dialogue.turns[-1].text]


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"[\w']+", text.lower().replace("\u2019", "'"))
    runs = zip(*(words[start:] for start in range(_COPIED_WORDS)), strict=False)
    return {*runs, *(tuple(_words(sentence)) for sentence in _sentences(text))}


def _sentences(text: str) -> list[str]:
    return re.findall(r"\w[^.!?]*", text)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("n['\u2019]t", " not", text.lower()))


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(ing|ed|es|s|e)$", "", word)[:5]
