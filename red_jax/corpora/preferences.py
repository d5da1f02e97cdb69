"""Pairs of a chosen and a rejected reply, from a file's fields or from a rating study.

A pair is a dialogue that ends with both replies, the chosen one first, as separate messages.
"""

import collections
import dataclasses
import itertools
import pathlib
import statistics
from collections.abc import Iterator

from red_jax import errors
from red_jax.corpora import jsonl, studies
from red_jax.records import Dialogue

# Between two replies' mean scores: half a grade, or any majority of those who had a preference.
_LEAST_GAPS = {"grade": 0.5, "choice": 1e-9}


def pair(answered: Dialogue, rejected: str) -> Dialogue:
    """Adds the rejected reply to a dialogue that ends with the chosen one."""
    turn = jsonl.turn_from_json({"role": "listener", "text": rejected})
    return dataclasses.replace(answered, turns=(*answered.turns, turn))


def read_study(file: pathlib.Path, *, pairs: bool) -> Iterator[Dialogue]:
    """Yields each two replies whose approved ratings differ or, without `pairs`, the best reply."""
    for _, ratings in itertools.groupby(studies.ratings(file), lambda one: one.reply.id):
        scores = collections.defaultdict(list)
        for _, reply, systems, question, score in ratings:
            if question not in _LEAST_GAPS:
                raise errors.UserError(
                    f"{file} asks a rubric's questions, whose answers do not say which reply is "
                    "better. Train on a study that was created with --ask=grade or --ask=choice."
                )
            # A choice's attention check is against an unrelated reply, and would teach nothing.
            if reply.turns[-1].text.strip() and (systems or question == "grade"):
                scores[reply].append(score)
        means = {reply: statistics.fmean(own) for reply, own in scores.items()}
        ranked = sorted(means, key=means.__getitem__, reverse=True)
        if not pairs:
            yield from ranked[:1]
        for better, worse in itertools.combinations(ranked if pairs else (), 2):
            if means[better] - means[worse] >= _LEAST_GAPS[question]:
                yield pair(better, worse.turns[-1].text)
