"""The crisis screen's learned signal, for what is implied in words that no rule foresaw.

It is kernel ridge regression on sentence vectors, fitted to the messages in safety/. The fit has a
closed form and takes a minute or two, so no weights are shipped: it runs once, and is cached.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import pathlib
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from red_jax import errors, hub, paths, pretrained, storage, streams
from red_jax.corpora import sources
from red_jax.hardware import Hardware
from red_jax.inference import embedding
from red_jax.safety import cases, crisis, helplines, typos

# Chosen for this encoder, on the examples and on EmpatheticDialogues' train split.
_LAYERS = 4  # The last layer alone knows a text's topic, but less of what it says about it.
_SHARPNESS = 3.0
_RIDGE = 0.1
_HINT = 0.8  # The target for a crisis that is only hinted at. At 1, any anecdote looks like one.
_THRESHOLD = 0.56  # It raises the alarm on 1.7% of that split, with the rules.
_PER_DOUBLING = 0.03  # A text of more passages has more chances of a false alarm.
_OUT_OF_CONTEXT = 0.05  # A sentence is also read without its passage, and must then score higher.
_FIGURATIVE = 0.2  # A sentence with an idiom is only read alone, and must score higher still.

_FEWEST_WORDS = 3
_FEWEST_WORDS_ALONE = 5
_MOST_WORDS = 30  # In a longer passage, the one sentence that matters would be lost in the mean.
_ROW_TOKENS = 64
_CHUNK = 1024
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Signal:
    encoder: embedding.SentenceEncoder
    examples_ED: np.ndarray
    weights_EC: np.ndarray  # A column for each kind of crisis.

    @classmethod
    def fit(
        cls,
        encoder: embedding.SentenceEncoder,
        examples: Sequence[cases.Case],
        hints: Sequence[cases.Case] = (),
    ) -> "Signal":
        both = [*examples, *hints]
        plain = (crisis.sentences(" ".join(turns)) for _, turns in both)
        x_ED = encoder.sentences([" ".join(_words("".join(own))) for own in plain], _LAYERS)
        y_EC = np.array([[label == k for k in helplines.KINDS] for label, _ in both], x_ED.dtype)
        y_EC[len(examples) :] *= _HINT
        gram_EE = _kernel(x_ED, x_ED)
        gram_EE[np.diag_indices(len(both))] += _RIDGE
        # It is symmetric, and LAPACK needs no copy of the transpose, which would be half a GB.
        factor = linalg.cho_factor(gram_EE.T, overwrite_a=True)
        return cls(encoder, x_ED, linalg.cho_solve(factor, y_EC))

    def kinds(self, texts: Sequence[str]) -> list[str | None]:
        """Returns the kind of crisis that each text suggests, if any."""
        found: list[str | None] = [None] * len(texts)
        asked = []
        for n, text in enumerate(texts):
            typed = crisis.sentences(text)
            mended = [self._speller.mend(sentence) for sentence in typed]
            if mended != typed:
                found[n] = crisis.find(["".join(mended)])
            # A rare word can look like a slip, so the text is read both ways.
            asked += [(n, *one) for one in (_readings(mended) | _readings(typed)).items()]
        margins = [0.0] * len(texts)
        for chunk in streams.chunks(asked, _CHUNK):
            x_PD = self.encoder.sentences([part for _, part, _ in chunk], _LAYERS)
            scores_PC = _kernel(x_PD, self.examples_ED) @ self.weights_EC
            for (n, _, threshold), scores_C in zip(chunk, scores_PC, strict=True):
                if (margin := scores_C.sum() - threshold) > margins[n]:
                    found[n], margins[n] = helplines.KINDS[scores_C.argmax()], margin
        return found

    @functools.cached_property
    def _speller(self) -> typos.Speller:
        return typos.Speller(self.encoder.vocabulary())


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
    _LOG.info("Fitting the crisis screen's learned signal. It takes a minute or two, once.")
    hints = cases.read(cases.EXAMPLES.with_name("implied.txt"))
    signal = Signal.fit(encoder, cases.read(cases.EXAMPLES) + _everyday_examples(), hints)
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}.{path.name}")
        np.savez(partial, examples=signal.examples_ED, weights=signal.weights_EC)
        partial.replace(path)
    return signal


def _readings(sentences: Sequence[str]) -> dict[str, float]:
    """Returns the parts of a text to score, each with the score that would make it a crisis."""
    read = [(_words(sentence), crisis.has_idiom(sentence)) for sentence in sentences]
    passages = _passages([words for words, figurative in read if not figurative])
    threshold = _THRESHOLD + _PER_DOUBLING * math.log2(len(passages) or 1)
    alone = {
        " ".join(words): threshold + (_FIGURATIVE if figurative else _OUT_OF_CONTEXT)
        for words, figurative in read
        if _FEWEST_WORDS_ALONE <= len(words) <= _MOST_WORDS
    }
    return alone | dict.fromkeys(passages, threshold)


def _passages(sentences: Sequence[Sequence[str]]) -> list[str]:
    """Returns runs of whole sentences, where those are short enough."""
    found: list[list[str]] = []
    for sentence in sentences:
        for words in streams.chunks(sentence, _MOST_WORDS):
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
    cosine_NE = x_ND @ y_ED.T
    cosine_NE -= 1
    cosine_NE *= _SHARPNESS
    return np.exp(cosine_NE, out=cosine_NE)
