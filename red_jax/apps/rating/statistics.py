"""Majority votes and agreement: the paper's Table 5, and the kappa of its appendix B.

`votes_NG` counts how many raters gave each of N replies each of the G grades. `scores_NR` holds
what each of R raters scored them, for a rubric's question or a choice.
"""

from typing import NamedTuple

import numpy as np

from red_jax.apps.rating.design import GRADES
from red_jax.evaluation.metrics.bootstrap import Bootstrap
from red_jax.system import extras

SHARES = (*GRADES, "majority", "unanimous", "ties")


class Estimate(NamedTuple):
    """A percentage with its 95% interval. All are `None` if there is nothing to divide by."""

    percent: float | None
    low: float | None
    high: float | None


def table_row(votes_NG: np.ndarray, seed: int) -> dict[str, Estimate]:
    """Returns one system's shares. Systems with the same dialogues get the same resamples.

    As in Table 5, the three grades share the replies that have a majority, so they add up to 100.
    """
    bootstrap = Bootstrap([str(n) for n in range(len(votes_NG))], seed=seed)
    raters_N1, all_N = votes_NG.sum(axis=1, keepdims=True), np.ones(len(votes_NG))
    wins_NG = 2 * votes_NG > raters_N1
    majority_N = wins_NG.any(axis=1)

    def share(part_N: np.ndarray, whole_N: np.ndarray) -> Estimate:
        if not whole_N.any():
            return Estimate(None, None, None)
        found = bootstrap.estimate(lambda n_N: 100 * (n_N @ part_N) / (n_N @ whole_N or np.nan))
        return Estimate(found.value, *(found.interval or (found.value, found.value)))

    return {
        **{grade: share(wins_NG[:, index], majority_N) for index, grade in enumerate(GRADES)},
        "majority": share(majority_N, all_N),
        "unanimous": share((votes_NG == raters_N1).any(axis=1), all_N),
        "ties": share(~majority_N, all_N),
    }


def kappa(votes_NG: np.ndarray) -> float | None:
    """Returns Fleiss' kappa, which is undefined with one rater, or if only one grade was given."""
    inter_rater = extras.require("statsmodels.stats.inter_rater", "rate")
    if np.count_nonzero(votes_NG.sum(axis=0)) < 2 or votes_NG[0].sum() < 2:
        return None
    return float(inter_rater.fleiss_kappa(votes_NG))


def mean(scores_NR: np.ndarray, seed: int) -> dict[str, float | None]:
    """Returns the mean score of replies to N dialogues, and from two on its 95% interval."""
    if not len(scores_NR):
        return {"replies": 0, "mean": None, "low": None, "high": None}
    found = Bootstrap([str(n) for n in range(len(scores_NR))], seed=seed).mean(scores_NR.mean(1))
    low, high = found.interval or (None, None)
    return {"replies": found.n, "mean": found.value, "low": low, "high": high}


def alpha(scores_NR: np.ndarray) -> float | None:
    """Returns Krippendorff's interval alpha, which, unlike kappa, gives credit for a near miss."""
    if scores_NR.shape[1] < 2 or len(np.unique(scores_NR)) < 2:
        return None
    return float(1 - scores_NR.var(axis=1, ddof=1).mean() / scores_NR.var(ddof=1))
