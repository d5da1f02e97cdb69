"""The crisis screen's learned signal, for what is implied in words that no rule foresaw.

It is kernel ridge regression on sentence vectors, fitted to safety/examples.txt. The fit has a
closed form and takes half a minute, so no weights are shipped: it runs once, and is cached.
"""

import contextlib
import dataclasses
import logging
import math
import os
import pathlib
from collections.abc import Sequence

import numpy as np

from red_jax import errors, hub, paths, pretrained, storage, streams
from red_jax.corpora import sources
from red_jax.hardware import Hardware
from red_jax.inference import embedding
from red_jax.safety import cases, crisis, helplines

# Chosen for this encoder, on the examples and on EmpatheticDialogues' train split.
_LAYERS = 4  # The last layer alone knows a text's topic, but less of what it says about it.
_SHARPNESS = 3.0
_RIDGE = 0.1
_THRESHOLD = 0.58
_PER_DOUBLING = 0.03  # A text of more passages has more chances of a false alarm.

_FEWEST_WORDS = 3
_MOST_WORDS = 30  # In a longer passage, the one sentence that matters would be lost in the mean.
_ROW_TOKENS = 64
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Signal:
    encoder: embedding.SentenceEncoder
    examples_ED: np.ndarray
    weights_EC: np.ndarray  # A column for each kind of crisis.

    @classmethod
    def fit(cls, encoder: embedding.SentenceEncoder, examples: Sequence[cases.Case]) -> "Signal":
        plain = (crisis.sentences(" ".join(turns), idioms=True) for _, turns in examples)
        x_ED = encoder.sentences([" ".join(_words("".join(own))) for own in plain], _LAYERS)
        y_EC = np.array([[label == kind for kind in helplines.KINDS] for label, _ in examples])
        gram_EE = _kernel(x_ED, x_ED) + _RIDGE * np.eye(len(x_ED))
        return cls(encoder, x_ED, np.linalg.solve(gram_EE, y_EC.astype(float)))

    def kinds(self, texts: Sequence[str]) -> list[str | None]:
        """Returns the kind of crisis that each text suggests, if any."""
        parts = [passages(text) for text in texts]
        if not any(parts):
            return [None] * len(texts)
        x_PD = self.encoder.sentences([passage for own in parts for passage in own], _LAYERS)
        scores_PC = _kernel(x_PD, self.examples_ED) @ self.weights_EC
        return list(map(_kind, np.split(scores_PC, np.cumsum(list(map(len, parts)))[:-1])))


def load(hardware: Hardware, wanted: bool | None = None) -> Signal | None:
    """Returns the signal if it is `wanted`, or by default if its encoder is on this machine."""
    if wanted is False:
        return None
    folder = hub.at_hand(embedding.DEFAULT)
    if folder is None and not wanted:
        _LOG.warning(
            "The crisis screen has only its rules, which miss more of what is implied. "
            "--learned_screen (learned_screen=True) downloads %s once, and adds it.",
            embedding.DEFAULT,
        )
        return None
    try:
        checkpoint = pretrained.find(str(folder or embedding.DEFAULT), "emobert")
    except errors.UserError as error:
        cause = errors.first_line(error.__cause__ or error)
        raise errors.UserError(
            f"The crisis screen's encoder, {embedding.DEFAULT}, did not load ({cause}). "
            "--nolearned_screen (learned_screen=False) does without it."
        ) from error
    encoder = embedding.SentenceEncoder(checkpoint, hardware, _ROW_TOKENS)
    return cached_fit(encoder, checkpoint.fingerprint)


def cached_fit(encoder: embedding.SentenceEncoder, encoder_fingerprint: str) -> Signal:
    """Fits the signal to our examples, unless all that decides the fit is as it was before."""
    files = [pathlib.Path(__file__), *sorted(cases.EXAMPLES.parent.glob("*.*"))]
    key = [encoder_fingerprint, sources.fingerprint("starter"), storage.fingerprint_files(*files)]
    path = paths.cache() / "crisis_signal" / f"{storage.fingerprint(key)}.npz"
    with contextlib.suppress(Exception), np.load(path) as stored:  # Missing or damaged: fit anew.
        return Signal(encoder, stored["examples"], stored["weights"])
    _LOG.info("Fitting the crisis screen's learned signal. Later runs reuse the result.")
    signal = Signal.fit(encoder, cases.read(cases.EXAMPLES) + _everyday_examples())
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}.{path.name}")
        np.savez(partial, examples=signal.examples_ED, weights=signal.weights_EC)
        partial.replace(path)
    return signal


def passages(text: str) -> list[str]:
    """Returns the text in plain words, as runs of whole sentences where those are short enough."""
    found: list[list[str]] = []
    for sentence in crisis.sentences(text, idioms=False):
        for words in streams.chunks(_words(sentence), _MOST_WORDS):
            if found and len(found[-1]) + len(words) <= _MOST_WORDS:
                found[-1] += words
            else:
                found.append(words)
    return [" ".join(words) for words in found if len(words) >= _FEWEST_WORDS]


def _words(plain: str) -> list[str]:
    return plain.replace(",", ", ").replace(" .", ".").split()


def _everyday_examples() -> list[cases.Case]:
    """Returns small talk, and the starter corpus, which teaches that distress is no crisis."""
    texts = (turn.text for dialogue in sources.read("starter") for turn in dialogue.turns)
    starter = [cases.Case(None, [text]) for text in texts if not crisis.find([text])]
    return cases.read(cases.EXAMPLES.with_name("everyday.txt")) + starter


def _kernel(x_ND: np.ndarray, y_ED: np.ndarray) -> np.ndarray:
    return np.exp(_SHARPNESS * (x_ND @ y_ED.T - 1))


def _kind(scores_PC: np.ndarray) -> str | None:
    if not len(scores_PC):
        return None
    worst_C = scores_PC[scores_PC.sum(axis=1).argmax()]
    is_crisis = worst_C.sum() > _THRESHOLD + _PER_DOUBLING * math.log2(len(scores_PC))
    return helplines.KINDS[worst_C.argmax()] if is_crisis else None
