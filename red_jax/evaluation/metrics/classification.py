"""Scores for the intent predictor (thesis, table 4.1) and for the two labellers."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from red_jax import records
from red_jax.corpora import words
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate
from red_jax.features import featuriser
from red_jax.tasks import scores

_IOU_THRESHOLD = 0.5


@dataclasses.dataclass(frozen=True)
class Choices:
    """The true and the predicted class of each item, as positions in `names`."""

    names: Sequence[str]
    true_N: np.ndarray
    predicted_N: np.ndarray

    def confusion(self, drawn_N: np.ndarray | None = None) -> np.ndarray:
        """Returns `[C, C]`, with a row for each true class."""
        classes = len(self.names)
        cells_N = self.true_N * classes + self.predicted_N
        return np.bincount(cells_N, drawn_N, classes**2).reshape(classes, classes)

    def score(
        self, prefix: str, bootstrap: Bootstrap, *, weighted: bool = False
    ) -> dict[str, Estimate]:
        measures = {"accuracy": scores.accuracy, "macro_f1": scores.macro_f1}
        if weighted:
            measures |= {
                "weighted_precision": weighted_precision,
                "weighted_recall": scores.accuracy,  # Each class's size cancels.
                "weighted_f1": scores.weighted_f1,
            }
        found = {name: self._estimate(measure, bootstrap) for name, measure in measures.items()}
        majority = np.bincount(self.true_N).argmax()
        found["majority_accuracy"] = bootstrap.mean(self.true_N == majority)
        return {f"{prefix}_{name}": estimate for name, estimate in found.items()}

    def _estimate(self, measure: Callable[[np.ndarray], float], bootstrap: Bootstrap) -> Estimate:
        return bootstrap.estimate(lambda drawn_N: measure(self.confusion(drawn_N)))


def mean_macro_f1(several: Sequence[Choices], bootstrap: Bootstrap) -> Estimate:
    """Returns the mean macro-F1 of several classifiers on the same items."""
    return bootstrap.estimate(
        lambda drawn_N: float(np.mean([scores.macro_f1(one.confusion(drawn_N)) for one in several]))
    )


def weighted_precision(confusion_CC: np.ndarray) -> float:
    """A class that is never predicted has precision 0, as in scikit-learn."""
    precision_C = np.diag(confusion_CC) / np.maximum(confusion_CC.sum(axis=0), 1)
    return float(np.average(precision_C, weights=confusion_CC.sum(axis=1)))


def rationale_f1(
    text: str, true: Sequence[records.Span], predicted: Sequence[records.Span]
) -> tuple[float, float]:
    """Returns one response's token-F1 and IOU-F1 (DeYoung et al. 2020).

    The tokens are words, so that labellers with different vocabularies can be compared.
    """
    offsets_N2 = np.array(words.spans(text), int).reshape(-1, 2)
    true_N, predicted_N = (featuriser.in_spans(text, offsets_N2, one) for one in (true, predicted))
    wanted, found = _runs(true_N), _runs(predicted_N)
    # Two runs cannot both cover half of a third and leave a gap, so no run is matched twice.
    hits = sum(len(a & b) / len(a | b) >= _IOU_THRESHOLD for a in wanted for b in found)
    return (
        _f1((true_N & predicted_N).sum(), true_N.sum(), predicted_N.sum()),
        _f1(hits, len(wanted), len(found)),
    )


def _runs(marked_N: np.ndarray) -> list[set[int]]:
    groups = itertools.groupby(range(len(marked_N)), key=marked_N.__getitem__)
    return [set(positions) for is_marked, positions in groups if is_marked]


def _f1(hits: int, wanted: int, found: int) -> float:
    return float(2 * hits / max(wanted + found, 1))
