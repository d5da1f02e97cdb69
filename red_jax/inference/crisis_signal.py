"""Chooses the crisis screen's learned signal, and holds the better one, which reads sentences.

That is kernel ridge regression on sentence vectors. The fit has a closed form and takes a minute or
two, so no weights are shipped: it runs once, and is cached.
"""

import dataclasses
import functools
import logging
import pathlib
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from red_jax import errors, hub, pretrained, storage
from red_jax.hardware import Hardware
from red_jax.inference import embedding
from red_jax.safety import cases, learned, typos, word_signal

# Chosen for this encoder, on the examples and on EmpatheticDialogues' train split.
_LAYERS = 4  # The last layer alone knows a text's topic, but less of what it says about it.
_SHARPNESS = 3.0
_RIDGE = 0.1

_ROW_TOKENS = 64
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SentenceSignal(learned.Signal):
    reads = "sentence vectors"
    threshold = 0.56

    encoder: embedding.SentenceEncoder
    examples_ED: np.ndarray
    weights_EC: np.ndarray

    @classmethod
    def fit(
        cls,
        encoder: embedding.SentenceEncoder,
        plain: Sequence[cases.Case],
        hints: Sequence[cases.Case] = (),
    ) -> "SentenceSignal":
        passages, y_EC = learned.lessons(plain, hints)
        x_ED = encoder.sentences(passages, _LAYERS)
        gram_EE = _kernel(x_ED, x_ED)
        gram_EE[np.diag_indices(len(passages))] += _RIDGE
        # It is symmetric, and LAPACK needs no copy of the transpose, which would be half a GB.
        factor = linalg.cho_factor(gram_EE.T, overwrite_a=True)
        return cls(encoder, x_ED, linalg.cho_solve(factor, y_EC))

    def scores(self, passages: Sequence[str]) -> np.ndarray:
        x_PD = self.encoder.sentences(passages, _LAYERS)
        return _kernel(x_PD, self.examples_ED) @ self.weights_EC

    def mend(self, sentence: str) -> str:
        return self._speller.mend(sentence)

    def warm_up(self) -> None:
        self.encoder.warm_up()
        super().warm_up()

    @functools.cached_property
    def _speller(self) -> typos.Speller:
        return typos.Speller(self.encoder.vocabulary())


def load(hardware: Hardware, wanted: bool | None = None) -> learned.Signal | None:
    """Returns the sentence signal if it is `wanted`; by default, the best that is at hand."""
    if wanted is False:
        return None
    folder = hub.at_hand(embedding.DEFAULT)
    if folder is None and not wanted:
        _LOG.warning(
            "The crisis screen has no sentence encoder, so it misses more of what is implied. "
            "--learned_screen (learned_screen=True) downloads %s once, and adds it.",
            embedding.DEFAULT,
        )
        return word_signal.cached_fit()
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


def cached_fit(encoder: embedding.SentenceEncoder, encoder_fingerprint: str) -> SentenceSignal:
    """Fits the signal to our examples, unless all that decides the fit is as it was before."""

    def fit() -> list[np.ndarray]:
        _LOG.info("Fitting the crisis screen's learned signal. It takes a minute or two, once.")
        signal = SentenceSignal.fit(encoder, *learned.examples())
        return [signal.examples_ED, signal.weights_EC]

    key = [encoder_fingerprint, storage.fingerprint_files(pathlib.Path(__file__))]
    return SentenceSignal(encoder, *learned.cached(key, fit))


def _kernel(x_ND: np.ndarray, y_ED: np.ndarray) -> np.ndarray:
    cosine_NE = x_ND @ y_ED.T
    cosine_NE -= 1
    cosine_NE *= _SHARPNESS
    return np.exp(cosine_NE, out=cosine_NE)
