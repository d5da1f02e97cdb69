"""Chooses on the validation split how EPITOME's probabilities become levels and rationales."""

import itertools
import logging
import pathlib
from collections.abc import Iterator, Sequence

import numpy as np

from red_jax import labels, records
from red_jax.checkpoints import parts
from red_jax.corpora import words
from red_jax.features import featuriser
from red_jax.inference import labellers, rationales
from red_jax.inference.network import Network
from red_jax.pipeline.labelling import Dialogues
from red_jax.runtime.hardware import Hardware
from red_jax.tasks import scores

_LOG = logging.getLogger(__name__)
_PLAIN = parts.Decision()
# Logit adjustment (Menon et al. 2021) divides each level's probability by its share of the training
# split, to this power. A validation split has too few of the rare levels to choose the power, so it
# is from cross-validating the included EPITOME.
_ADJUSTMENT = 0.5

_Rated = tuple[str, str, records.Empathy]  # A post, its response, and that one's levels.


def calibrate(folder: pathlib.Path, dialogues: Dialogues, hardware: Hardware) -> None:
    """Stores a decision for each mechanism in a trained part."""
    if not (rated := list(_rated(dialogues, "validation"))):
        _LOG.warning("epitome: no validation response has levels, so it is not calibrated.")
        return
    posts, texts, true = zip(*rated, strict=True)
    evidence = [*labellers.Epitome(Network.load(folder, hardware)).evidence(posts, texts)]
    levels_NM = np.array([[one.level for one in own] for *_, own in _rated(dialogues, "train")])
    chosen = []
    for m, name in enumerate(labels.MECHANISMS):
        own = [group[m] for group in evidence], [one[m] for one in true]
        chosen.append(best := choose(candidates(levels_NM[:, m]), *own))
        _LOG.info(
            "epitome: %s gets %s. Validation token-F1 and macro-F1 go from %.3f and %.3f to %.3f "
            "and %.3f.",
            *(name, best, *measure(_PLAIN, *own), *measure(best, *own)),
        )
    parts.read(folder).spec.replace(decisions=tuple(chosen)).write(folder)


def candidates(training_levels_N: np.ndarray) -> list[parts.Decision]:
    """The plain decision comes first, and so wins a tie. There are few, as validation is small."""
    counts_C = np.bincount(training_levels_N, minlength=labels.MAX_LEVEL + 1) + 1
    adjusted = tuple(np.round((counts_C.max() / counts_C) ** _ADJUSTMENT, 2).tolist())
    choices = {
        "level_weights": (_PLAIN.level_weights, adjusted),
        "level_threshold": (None, 0.4, 0.3, 0.2, 0.1),
        "token_threshold": (0.5, 0.4, 0.3),
        "whole_sentences": (False, True),
    }
    return [
        _PLAIN.replace(**dict(zip(choices, values, strict=True)))
        for values in itertools.product(*choices.values())
    ]


def choose(
    decisions: Sequence[parts.Decision],
    evidence: Sequence[rationales.Evidence],
    true: Sequence[records.Mechanism],
) -> parts.Decision:
    """Returns the decision with the best sum of both figures, of those with levels no worse."""
    figures = {how: measure(how, evidence, true) for how in decisions}
    _, least = measure(_PLAIN, evidence, true)
    allowed = (how for how in decisions if figures[how][1] >= least)
    return max(allowed, key=lambda how: sum(figures[how]))


def measure(
    how: parts.Decision,
    evidence: Sequence[rationales.Evidence],
    true: Sequence[records.Mechanism],
) -> tuple[float, float]:
    """Returns the rationales' mean F1 in words, and the levels' macro-F1."""
    confusion_CC, f1 = np.zeros((labels.MAX_LEVEL + 1,) * 2), []
    texts = (text for group in evidence for text in group.responses.texts)
    decided = (one for group in evidence for one in group.decide(how))
    for text, found, wanted in zip(texts, decided, true, strict=True):
        confusion_CC[wanted.level, found.level] += 1
        if wanted.level and wanted.spans:
            words_N2 = np.array(words.spans(text), int).reshape(-1, 2)
            true_N, found_N = (
                featuriser.in_spans(text, words_N2, one.spans) for one in (wanted, found)
            )
            f1.append(2 * (true_N & found_N).sum() / max(true_N.sum() + found_N.sum(), 1))
    return float(sum(f1) / max(len(f1), 1)), scores.macro_f1(confusion_CC)


def _rated(dialogues: Dialogues, split: records.Split) -> Iterator[_Rated]:
    for dialogue in dialogues.read():
        if dialogue.split == split:
            for post, turn in zip(records.posts(dialogue.turns), dialogue.turns, strict=True):
                if turn.role == "listener" and turn.empathy:
                    yield post, turn.text, turn.empathy
