"""Reads a study's ratings, and computes the statistics of `report.json`."""

import collections
import dataclasses
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from red_jax.apps.rating import statistics, store
from red_jax.apps.rating.design import GRADES, Design

FORMAT = 2  # Format 1 also listed the batches behind each decision.

_ASSIGNMENTS = """
    SELECT rater, platform_id, batch, code,
        CASE WHEN status = 'open' AND touched < ? THEN 'abandoned' ELSE status END AS status,
        round(touched - started, 1) AS seconds,
        count(CASE WHEN is_check AND grade != 'bad' THEN 1 END) AS checks_passed,
        count(CASE WHEN is_check THEN 1 END) AS checks,
        strftime('%Y-%m-%dT%H:%M:%SZ', consented, 'unixepoch') AS consented
    FROM assignments LEFT JOIN ratings USING (assignment) LEFT JOIN cards USING (card)
    GROUP BY assignment ORDER BY assignment"""
_RATINGS = "SELECT rater, batch, card, grade FROM ratings JOIN assignments USING (assignment)"
_CARDS = """
    SELECT card, batch, source_id, text, systems, is_check
    FROM cards JOIN dialogues USING (dialogue) ORDER BY card"""


class Assignment(NamedTuple):
    rater: str
    platform_id: str
    batch: int
    code: str
    status: str
    seconds: float
    checks_passed: int  # The real reply should be rated Good or Okay (appendix B).
    checks: int
    bonus: bool = False
    consented: str | None = None


class Card(NamedTuple):
    batch: int
    dialogue: str
    text: str
    systems: list[str]
    is_check: bool


@dataclasses.dataclass(frozen=True)
class Results:
    design: Design
    cards: dict[int, Card]
    assignments: list[Assignment]
    ratings: list[tuple[Assignment, int, str]]  # Each with its card and its grade.


def read(study: store.Study) -> Results:
    """Reads a consistent snapshot, even while the study is being served."""
    design = study.design
    with study.transaction(writes=False) as database:
        idle_since = time.time() - 60 * design.abandon_minutes
        assignments = [Assignment(**row) for row in database.execute(_ASSIGNMENTS, [idle_since])]
        ratings = database.execute(f"{_RATINGS} ORDER BY assignment, card").fetchall()
        cards = {
            card: Card(batch, dialogue, text, json.loads(systems), bool(is_check))
            for card, batch, dialogue, text, systems, is_check in database.execute(_CARDS)
        }
    marked = {
        (one.rater, one.batch): one._replace(
            bonus=one.status == "approved" and design.earns_bonus(one.checks_passed, one.checks)
        )
        for one in assignments
    }
    return Results(
        design,
        cards,
        list(marked.values()),
        [(marked[rater, batch], card, grade) for rater, batch, card, grade in ratings],
    )


def summarise(results: Results) -> dict[str, Any]:
    """Counts approved ratings only, and only in batches that have all of their raters."""
    design, cards = results.design, results.cards
    approved = [one for one in results.assignments if one.status == "approved"]
    raters = collections.Counter(one.batch for one in approved)
    batches = {card.batch for card in cards.values()}
    full = {batch for batch in batches if raters[batch] == design.raters}
    votes = collections.Counter(
        (card, grade) for one, card, grade in results.ratings if one.status == "approved"
    )

    def tally(chosen: Sequence[int]) -> np.ndarray:
        rows = [[votes[card, grade] for grade in GRADES] for card in chosen]
        return np.array(rows, int).reshape(-1, len(GRADES))

    counted = [number for number, card in cards.items() if card.systems and card.batch in full]
    systems = {}
    for system in sorted({system for card in cards.values() for system in card.systems}):
        votes_NG = tally([number for number in counted if system in cards[number].systems])
        row = statistics.table_row(votes_NG, design.seed)
        so_far_NG = tally([number for number, card in cards.items() if system in card.systems])
        systems[system] = {
            "replies": len(votes_NG),
            **{share: estimate._asdict() for share, estimate in row.items()},
            "kappa": statistics.kappa(votes_NG),
            "ratings": dict(zip(GRADES, so_far_NG.sum(axis=0).tolist(), strict=True)),
        }
    return {
        "format": FORMAT,
        "finished": full == batches,
        "batches": len(batches),
        "full_batches": len(full),
        "design": design.model_dump(),
        "systems": systems,
        # A reply that several systems wrote was rated once, so it counts once here.
        "kappa": statistics.kappa(tally(counted)),
    }
