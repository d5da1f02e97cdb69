"""How well raters agree with each other, and each metric with the raters' median."""

import collections
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from red_jax import errors
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate, Outcome, Scores
from red_jax.evaluation.ratings import Item, Ratings

RATERS = "the raters' median"
_MOST_NAMED = 6  # With more raters, their pairs are only pooled.
_NO_SCALE = errors.Missing("The metric has no scale of steps.")

_Pair = tuple[str, float, float]  # A dialogue, and two scores of one item in it.


class Agreement(NamedTuple):
    question: str
    first: str
    second: str
    kappa: Outcome
    spearman: Outcome


def measure(ratings: Ratings, scores: Scores) -> list[Agreement]:
    """`scores` are of `ratings.replies`, in order. A dialogue's score is its replies' mean."""
    ends = np.cumsum([len(own) for own in ratings.replies.values()])[:-1]
    metrics = {
        name: (one.scale, dict(zip(ratings.replies, np.split(one.each_N, ends), strict=True)))
        for name, one in scores.items()
        if isinstance(one, Estimate) and one.each_N is not None
    }
    dialogues = {item: own[0][0].dialogue_id for item, own in ratings.replies.items()}
    found = []
    for question, repeated in ratings.scores.items():
        given = {
            item: {rater: statistics.mean(own) for rater, own in raters.items()}
            for item, raters in repeated.items()
        }
        for first, second, pairs in _between_raters(given, dialogues):
            found.append(Agreement(question, first, second, *_compare(_as_steps(pairs))))
        every = [score for raters in given.values() for score in raters.values()]
        for name, (scale, each) in metrics.items():
            own = {item: each[item].mean() for item in given if item in each}
            if question == "choice":
                own, scale = _as_choices(own), (0, 1)
            pairs = [
                (dialogues[item], value, statistics.median(given[item].values()))
                for item, value in own.items()
                if not np.isnan(value)
            ]
            if scale:  # Kappa needs one scale, so the metric's is stretched to the ratings' range.
                span = min(every), max(every)
                pairs = [(one, float(np.interp(x, scale, span)), y) for one, x, y in pairs]
            if pairs:
                kappa, spearman = _compare(pairs)
                kappa = kappa if scale else _NO_SCALE
                found.append(Agreement(question, name, RATERS, kappa, spearman))
    return found


def _between_raters(
    given: Mapping[Item, Mapping[str, float]], dialogues: Mapping[Item, str]
) -> Iterator[tuple[str, str, list[_Pair]]]:
    shared = collections.defaultdict(list)
    for item, raters in given.items():
        for one, other in itertools.combinations(sorted(raters), 2):
            shared[one, other].append((dialogues.get(item, item[0]), raters[one], raters[other]))
    if len({rater for both in shared for rater in both}) <= _MOST_NAMED:
        yield from ((*both, pairs) for both, pairs in sorted(shared.items()))
    if len(shared) > 1:
        pooled = [pair for pairs in shared.values() for pair in pairs]
        yield "any rater", "any other", [*pooled, *((one, y, x) for one, x, y in pooled)]


def _as_steps(pairs: Sequence[_Pair]) -> Sequence[_Pair]:
    """As in scikit-learn and published kappas, a step that neither rater used is not counted."""
    used = sorted({score for _, *both in pairs for score in both})
    if not all(float(score).is_integer() for score in used):
        return pairs
    return [(dialogue, used.index(x), used.index(y)) for dialogue, x, y in pairs]


def _as_choices(values: Mapping[Item, float]) -> dict[Item, float]:
    """Of each pair, the reply that a metric prefers gets 1, and the other 0. A tie is 0.5."""
    pairs = collections.defaultdict(list)
    for (name, _), value in values.items():
        pairs[name].append(value)
    return {item: (1 + np.sign(x - np.mean(pairs[item[0]]))) / 2 for item, x in values.items()}


def _compare(pairs: Sequence[_Pair]) -> tuple[Outcome, Outcome]:
    """Returns Cohen's kappa with quadratic weights, and Spearman's correlation."""
    dialogues, *both = zip(*pairs, strict=True)
    bootstrap, (x_N, y_N) = Bootstrap(dialogues), np.array(both, float)

    def kappa(drawn_RN: np.ndarray) -> np.ndarray:
        """One less the squared gaps, over those of scores that were paired by chance."""
        shares_RN = drawn_RN / drawn_RN.sum(axis=1, keepdims=True)
        by_chance_R = shares_RN @ (x_N**2 + y_N**2) - 2 * (shares_RN @ x_N) * (shares_RN @ y_N)
        return 1 - shares_RN @ (x_N - y_N) ** 2 / by_chance_R.round(12)

    def spearman(drawn_RN: np.ndarray) -> np.ndarray:
        x_RN, y_RN = _centred_ranks(x_N, drawn_RN), _centred_ranks(y_N, drawn_RN)
        xy_R, xx_R, yy_R = (
            np.einsum("rn,rn,rn->r", drawn_RN, *two)
            for two in ((x_RN, y_RN), (x_RN, x_RN), (y_RN, y_RN))
        )
        return xy_R / np.sqrt(xx_R * yy_R)

    with np.errstate(divide="ignore", invalid="ignore"):
        first, second = (
            errors.Missing("The scores do not vary.") if np.isnan(one.value) else one
            for one in map(bootstrap.estimate_at_once, (kappa, spearman))
        )
    return first, second


def _centred_ranks(values_N: np.ndarray, drawn_RN: np.ndarray) -> np.ndarray:
    """Returns each item's rank within each resample, less the mean rank. Ties share theirs."""
    _, value_N, counts_V = np.unique(values_N, return_inverse=True, return_counts=True)
    drawn_RV = np.add.reduceat(drawn_RN[:, np.argsort(value_N)], counts_V.cumsum() - counts_V, 1)
    return (drawn_RV.cumsum(1) - (drawn_RV + drawn_RV.sum(1, keepdims=True)) / 2)[:, value_N]
