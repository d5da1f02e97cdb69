"""A system is a function from dialogues to replies: a saved model, an endpoint or a file."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from red_jax import errors
from red_jax.evaluation.metrics import catalogue, results
from red_jax.evaluation.metrics.bootstrap import Scores
from red_jax.evaluation.prompts import Prompt


def _without_a_model() -> Scores:
    reason = errors.Missing("It needs the model itself, and not only its replies.")
    return dict.fromkeys(catalogue.names("Perplexity")[:3], reason)


@dataclasses.dataclass
class Output:
    replies: list[str]  # One for each prompt, or none if the system writes no text.
    about: dict[str, Any]  # Where it came from, and how it was run.
    # What only the system itself can measure.
    scores: Scores = dataclasses.field(default_factory=_without_a_model)
    confusions: dict[str, results.Confusion] = dataclasses.field(default_factory=dict)


System = Callable[[Sequence[Prompt]], Output]


def from_file(replies: Sequence[str]) -> System:
    """`replies` have been paired with the prompts that the system will be given."""
    return lambda _: Output(list(replies), {"replies": "from a file"})
