"""The records that define an experiment: training runs, evaluations and result tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Run(NamedTuple):
    config: str  # FILE:SIZE.
    keys: Mapping[str, object]  # In a value, `{workdir}` is the folder that holds every run.


class Evaluation(NamedTuple):
    """One call of `red_jax.evaluate`."""

    name: str
    runs: Sequence[str]
    flags: Sequence[str]


class Table(NamedTuple):
    caption: str
    evaluation: Evaluation
    metrics: Sequence[str]
    # Each column's systems: one, or one for each seed. By default, each system has a column.
    columns: Mapping[str, Sequence[str]] | None = None
    difference: tuple[str, str] | None = None  # Adds a column: the second minus the first, paired.


class Design(NamedTuple):
    runs: Mapping[str, Run]  # A run comes after any that it starts from.
    experiments: Mapping[str, Sequence[Table]]

    def joined(self, other: "Design") -> "Design":
        return Design({**self.runs, **other.runs}, {**self.experiments, **other.experiments})

    def runs_for(self, experiment: str) -> list[str]:
        """Returns the runs that an experiment evaluates, and those that they start from."""
        needed = {name for table in self.experiments[experiment] for name in table.evaluation.runs}
        for name, run in reversed(list(self.runs.items())):
            if name in needed:
                needed |= {other for other in self.runs if model_of(other) in run.keys.values()}
        return [name for name in self.runs if name in needed]


def model_of(run: str) -> str:
    """Returns the value of a config key that names another run's model."""
    return f"{{workdir}}/{run}/model"
