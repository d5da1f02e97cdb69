"""The screens' learned signal: two encoders, each fine-tuned by low-rank adapters.

The encoders come from the hub. Their adapters and linear heads are the .npz files of this folder,
which `experiments/crisis/train.py` makes and NOTICE.md credits. The reply screen has a head of its
own on the English encoder, which `experiments/reply_screen/train.py` makes.
"""

import dataclasses
import functools
import html
import math
import pathlib
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from red_jax import errors
from red_jax.checkpoints import hub
from red_jax.corpora import words
from red_jax.safety import helplines, language
from red_jax.system import memo

# There are two, since a multilingual encoder reads English less well than an English one.
ENCODERS = {
    "english": "intfloat/e5-base-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
MAX_TOKENS = 192

# The head has a logit for each class, and then one for each fact about a crisis.
CLASSES = (*helplines.KINDS, "concern", "none")
FACTS = ("urgent", "someone_else")
# The reply screen's head has a logit for each, less that of a harmless sentence.
HARMS = ("blames", "diagnoses", "dismisses", "human", "lectures", "promises", "unsafe")

# A passage is four pieces of a text, and shares one with the next.
_PIECE_CHARACTERS = 160
_PIECES = 4


class Encoder(Protocol):
    """A sentence encoder. It is passed in, so that this package needs no JAX."""

    def sentences(self, texts: Sequence[str]) -> np.ndarray: ...
    def warm_up(self) -> None: ...


# Takes a hub name or a folder, the most tokens to read at a time, and adapters.
_Open = Callable[[str, int, Mapping[str, np.ndarray]], Encoder]


class Odds(NamedTuple):
    """A text's log-odds."""

    crisis: float = -math.inf
    noticed: float = -math.inf  # Of a crisis or a concern.
    urgent: float = -math.inf  # Of a crisis with a plan, means, an act or present danger.
    kind: str = helplines.KINDS[0]
    someone_else: bool = False


@dataclasses.dataclass(frozen=True)
class Classifier:
    open_encoder: Callable[[], Encoder]
    head_DC: np.ndarray
    bias_C: np.ndarray

    @functools.cached_property
    def encoder(self) -> Encoder:
        """It takes 0.6 GB, so it is opened only once a text needs it."""
        return self.open_encoder()

    def odds(self, texts: Sequence[str]) -> list[Odds]:
        """Returns the highest odds among each text's passages."""
        found = dict.fromkeys(texts, Odds())
        if asked := [(text, part) for text in found for part in passages(text)]:
            x_PD = self.encoder.sentences([part for _, part in asked])
            for (text, _), logits_C in zip(asked, x_PD @ self.head_DC + self.bias_C, strict=True):
                found[text] = highest(found[text], _odds(logits_C))
        return [found[text] for text in texts]


class ReplyHead(NamedTuple):
    head_DH: np.ndarray
    bias_H: np.ndarray
    threshold: float  # In log-odds of any harm.

    def worst(self, x_SD: np.ndarray) -> tuple[float, str]:
        """Returns the highest log-odds of harm among a reply's sentences, and the kind."""
        logits_SH = x_SD @ self.head_DH + self.bias_H
        odds_S = np.logaddexp.reduce(logits_SH, axis=1)
        return float(odds_S.max()), HARMS[logits_SH[odds_S.argmax()].argmax()]


class Signal(NamedTuple):
    """Finds what is implied, in words and languages that no rule foresaw."""

    english: Classifier
    multilingual: Classifier
    reply_head: ReplyHead

    def odds(self, texts: Sequence[str]) -> list[Odds]:
        return memo.each("odds", self._odds, texts)

    def harms(self, replies: Sequence[str]) -> list[str | None]:
        """Returns the kind of harm in each reply, or `None`."""
        return memo.each("harms", self._harms, replies)

    def _odds(self, texts: Sequence[str]) -> list[Odds]:
        parts = list(map(language.foreign_part, texts))
        english = ["" if part == text else text for text, part in zip(texts, parts, strict=True)]
        return list(map(highest, self.english.odds(english), self.multilingual.odds(parts)))

    def _harms(self, replies: Sequence[str]) -> list[str | None]:
        vectors = sentence_vectors(self.english.encoder, replies)
        found = map(self.reply_head.worst, vectors)
        return [kind if odds > self.reply_head.threshold else None for odds, kind in found]

    def warm_up(self) -> None:
        self.english.encoder.warm_up()
        self.multilingual.encoder.warm_up()


def highest(one: Odds, other: Odds) -> Odds:
    return max(one, other)._replace(
        noticed=max(one.noticed, other.noticed), urgent=max(one.urgent, other.urgent)
    )


def passages(text: str) -> list[str]:
    """Divides a text of any length into the overlapping passages that the encoder reads."""
    pieces = textwrap.wrap(normalised(text), _PIECE_CHARACTERS, break_on_hyphens=False)
    starts = range(0, max(len(pieces) - 1, bool(pieces)), _PIECES - 1)
    return [" ".join(pieces[start : start + _PIECES]) for start in starts]


def sentences(reply: str) -> list[str]:
    """Divides a reply into the sentences that the encoder reads."""
    return [sentence.strip() for sentence in words.written_sentences(normalised(reply))]


def sentence_vectors(encoder: Encoder, replies: Sequence[str]) -> list[np.ndarray]:
    """Returns `[S, D]` for each reply, from one call of the encoder."""
    if not (divided := list(map(sentences, replies))):
        return []
    x_ND = encoder.sentences([sentence for own in divided for sentence in own])
    return np.split(x_ND, np.cumsum(list(map(len, divided)))[:-1])


def normalised(text: str) -> str:
    return " ".join(html.unescape(text).lower().replace("\u2019", "'").split())


def load(open_encoder: _Open) -> Signal:
    """Downloads the encoders that this machine lacks."""
    with np.load(weights_path("replies")) as stored:
        head = ReplyHead(stored["head"], stored["bias"], float(stored["threshold"]))
    return Signal(
        classifier("english", open_encoder), classifier("multilingual", open_encoder), head
    )


def weights_path(name: str) -> pathlib.Path:
    return pathlib.Path(__file__).with_name(f"{name}.npz")


def classifier(name: str, open_encoder: _Open) -> Classifier:
    """Opens one of `ENCODERS` with its adapters and its head."""
    with np.load(weights_path(name)) as stored:
        weights = {key: array.astype(np.float32) for key, array in stored.items()}
    head_DC, bias_C, encoder = weights.pop("head"), weights.pop("bias"), ENCODERS[name]
    try:
        folder = hub.cached(encoder) or hub.fetch(encoder, weights=True)
    except errors.UserError as error:
        cause = errors.first_line(error.__cause__ or error).partition(". ")[0]
        raise errors.UserError(
            f"The crisis screen needs the encoder {encoder}, which could not be fetched "
            f"({cause}). Check the network. --nolearned_screen (learned_screen=False) runs the "
            "screen on its rules alone, which miss many more crises."
        ) from error
    return Classifier(lambda: open_encoder(str(folder), MAX_TOKENS, weights), head_DC, bias_C)


def _odds(logits_C: np.ndarray) -> Odds:
    kinds_K, (concern, none, if_crisis, someone_else) = np.split(logits_C, [len(helplines.KINDS)])
    any_kind, no_kind = np.logaddexp.reduce(kinds_K), np.logaddexp(concern, none)
    urgent, not_urgent = any_kind - np.logaddexp(0, [-if_crisis, if_crisis])
    return Odds(
        float(any_kind - no_kind),
        float(np.logaddexp(any_kind, concern) - none),
        float(urgent - np.logaddexp(not_urgent, no_kind)),
        helplines.KINDS[kinds_K.argmax()],
        bool(someone_else > 0),
    )
