"""Computes the corpus statistics that statistics.json holds."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from red_jax import errors, records
from red_jax.evaluation.analysis import counts as counts_lib
from red_jax.evaluation.analysis import flow as flow_lib
from red_jax.evaluation.analysis import topics
from red_jax.records import Dialogue

FORMAT = 1
_LABEL_IT = "Name a model with --model to label the corpus."
_WHY_MISSING = {
    "labels": f"No turn has a label. {_LABEL_IT}",
    "flow": "No two turns in a row have labels.",
    "shift": "No dialogue has labels on the speaker's first two turns.",
    "empathy": f"No response has an empathy level. {_LABEL_IT}",
    "topics": "No dialogue has a speaker turn.",
}


@dataclasses.dataclass(frozen=True)
class TopicSearch:
    embed: Callable[[Sequence[str]], np.ndarray]
    thresholds: Sequence[float]
    most_prompts: int  # Or 0 for all.


class Groups:
    """The counts of each group of dialogues, such as a topic."""

    def __init__(self) -> None:
        self._counts = collections.defaultdict[str, counts_lib.Counts](counts_lib.Counts)

    def add(self, name: str, dialogue: Dialogue) -> None:
        self._counts[name].add(dialogue)

    def figures(self) -> dict[str, dict[str, Any]]:
        """The largest group is first."""
        found = {name: own.total() | own.distributions() for name, own in self._counts.items()}
        return dict(sorted(found.items(), key=lambda item: (-item[1]["dialogues"], item[0])))


def gather(dialogues: Iterable[Dialogue], search: TopicSearch | errors.Missing) -> dict[str, Any]:
    """Reads the dialogues once. An unavailable statistic is `None`, and `missing` says why."""
    counts, flow = counts_lib.Counts(), flow_lib.Flow()

    def openings() -> Iterator[Dialogue]:
        for dialogue in dialogues:
            counts.add(dialogue)
            flow.add(dialogue)
            # After a situation, the first turn is often only a greeting.
            situation = (records.Turn("speaker", dialogue.situation),) if dialogue.situation else ()
            if spoken := situation or flow_lib.from_speaker(dialogue)[:1]:
                yield dataclasses.replace(dialogue, turns=spoken)

    reasons, found = dict(_WHY_MISSING), None
    if isinstance(search, errors.Missing):
        reasons["topics"] = search.reason
        for _ in openings():
            pass
    elif sample := records.frozen_sample(openings(), search.most_prompts):
        found = topics.find([one.turns[0].text for one in sample], search.embed, search.thresholds)
    figures = {
        **counts.distributions(),
        "flow": flow.links(),
        "shift": flow.shift(),
        "topics": found,
    }
    if not figures["labels"]:
        reasons |= dict.fromkeys(("flow", "shift"), reasons["labels"])
    missing = {name: reason for name, reason in reasons.items() if figures[name] is None}
    sizes = {**counts.total(), **counts.lacking, "subreddits": counts.subreddits()}
    return sizes | figures | {"missing": missing}
