"""The results of an evaluation, and their two JSON forms."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import red_jax
from red_jax import errors
from red_jax.evaluation.metrics import bootstrap, catalogue, seeds
from red_jax.evaluation.metrics.agreement import Agreement
from red_jax.evaluation.metrics.bootstrap import Estimate, Outcome, Scores
from red_jax.evaluation.reports.replies import Replies

FORMAT = 1

Confusion = Mapping[str, Any]  # `classes`, and `counts` with a row for each true class.


@dataclasses.dataclass(frozen=True)
class Results:
    scores: Mapping[str, Scores]  # By system, with the controls last.
    confusions: Mapping[str, Mapping[str, Confusion]]  # By system, then by its metrics' prefix.
    groups: Sequence[catalogue.Group]
    sample: Mapping[str, Any]
    systems: Mapping[str, Mapping[str, Any]]  # Where each came from, and how it was run.
    replies: Replies
    provenance: Mapping[str, Any]
    agreement: Sequence[Agreement] = ()
    seeds: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # Systems to pool.

    @property
    def methods(self) -> dict[str, str]:
        """The implementation and settings of each metric that some system has."""
        used = {name for scores in self.scores.values() for name in scores}
        used |= {one.first for one in self.agreement}
        return {n: how for group in self.groups for n, how in group.metrics.items() if n in used}

    def outcomes(self, system: str) -> Scores:
        """Returns the system's scores in the catalogue's order."""
        own = self.scores[system]
        return {name: own[name] for group in self.groups for name in group.metrics if name in own}

    def differences(self, system: str, baseline: str) -> dict[str, Estimate]:
        """Returns the system's scores minus the baseline's, where both had the same items."""
        pairs = ((n, one, self.scores[baseline].get(n)) for n, one in self.outcomes(system).items())
        return {
            name: one.minus(other)
            for name, one, other in pairs
            if isinstance(one, Estimate) and isinstance(other, Estimate)
            if one.sample == other.sample
        }

    @functools.cached_property
    def comparisons(self) -> dict[tuple[str, str], dict[str, Estimate]]:
        """The differences of each system from each earlier one, by the system and the baseline."""
        pairs = itertools.combinations(self.scores, 2)
        return {(b, a): self.differences(b, a) for a, b in pairs}

    @property
    def comparison_count(self) -> int:
        return sum(map(len, self.comparisons.values()))

    def metrics_json(self) -> dict[str, dict[str, float | None]]:
        """Returns `{system: {metric: value}}`, with `None` for what is missing."""
        return {
            system: {name: fields(one)["value"] for name, one in self.outcomes(system).items()}
            for system in self.scores
        }

    def by_seed(self) -> dict[str, dict[str, list[float | None]]]:
        """Returns each seed's value, by the pooled config and then by the metric."""
        values = self.metrics_json()
        return {
            name: {
                metric: [values[one].get(metric) for one in systems]
                for metric in values[systems[0]]
            }
            for name, systems in self.seeds.items()
        }

    def details_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "red_jax": red_jax.__version__,
            "provenance": self.provenance,
            "sample": self.sample,
            "systems": self.systems,
            "bootstrap": {
                "resamples": bootstrap.RESAMPLES,
                "confidence": bootstrap.CONFIDENCE,
                "seed": bootstrap.SEED,
                "dialogues": {
                    system: {n: e.dialogues for n, e in own.items() if isinstance(e, Estimate)}
                    for system, own in self.scores.items()
                },
            },
            "methods": self.methods,
            "metrics": {system: _each(self.outcomes(system)) for system in self.scores},
            "comparisons": self.comparison_count,
            "differences": [
                {"system": system, "minus": baseline, "metrics": _each(found)}
                for (system, baseline), found in self.comparisons.items()
            ],
            "confusions": self.confusions,
            "seeds": {
                name: {
                    "systems": self.seeds[name],
                    "metrics": {metric: seeds.pool(values) for metric, values in own.items()},
                }
                for name, own in self.by_seed().items()
            },
            "agreement": [
                one._asdict() | _each({"kappa": one.kappa, "spearman": one.spearman})
                for one in self.agreement
            ],
        }


def fields(outcome: Outcome) -> dict[str, Any]:
    """Returns `value`, `low`, `high`, `n` and `missing`, each `None` where it does not apply."""
    if isinstance(outcome, errors.Missing):
        return {"value": None, "low": None, "high": None, "n": None, "missing": outcome.reason}
    low, high = outcome.interval or (None, None)
    return {"value": outcome.value, "low": low, "high": high, "n": outcome.n, "missing": None}


def _each(outcomes: Mapping[str, Outcome]) -> dict[str, dict[str, Any]]:
    return {name: fields(outcome) for name, outcome in outcomes.items()}
