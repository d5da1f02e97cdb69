"""Reads a study's ratings, and computes the statistics of `report.json`."""

import collections
import dataclasses
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from red_jax.apps.rating import statistics, store
from red_jax.apps.rating.design import CHECK_STEP, GRADES, Design
from red_jax.corpora import studies
from red_jax.system import streams

FORMAT = 2  # Format 1 also listed the batches behind each decision.

_Answers = dict[tuple[int, str], list[str]]  # The approved ones, by card and question.
_ASSIGNMENTS = f"""
    SELECT rater, platform_id, batch, code,
        CASE WHEN status = 'open' AND touched < ? THEN 'abandoned' ELSE status END AS status,
        round(touched - started, 1) AS seconds,
        count(DISTINCT CASE WHEN is_check THEN card END) AS checks,
        count(DISTINCT CASE WHEN is_check THEN card END) - count(DISTINCT CASE
            WHEN is_check AND answer NOT IN ('good', 'okay', 'won', '{CHECK_STEP}') THEN card
        END) AS checks_passed,
        strftime('%Y-%m-%dT%H:%M:%SZ', consented, 'unixepoch') AS consented
    FROM assignments LEFT JOIN ratings USING (assignment) LEFT JOIN cards USING (card)
    GROUP BY assignment ORDER BY assignment"""
_RATINGS = """
    SELECT rater, batch, card, question, answer
    FROM ratings JOIN assignments USING (assignment) ORDER BY assignment, card, question"""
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
    checks_passed: int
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
    ratings: list[tuple[Assignment, int, str, str]]  # Each with its card, question and answer.


def read(study: store.Study) -> Results:
    """Reads a consistent snapshot, even while the study is being served."""
    design = study.design
    with study.transaction(writes=False) as database:
        idle_since = time.time() - 60 * design.abandon_minutes
        assignments = [Assignment(**row) for row in database.execute(_ASSIGNMENTS, [idle_since])]
        ratings = database.execute(_RATINGS).fetchall()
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
        [
            (marked[rater, batch], card, question, answer)
            for rater, batch, card, question, answer in ratings
        ],
    )


def summarise(results: Results) -> dict[str, Any]:
    """Counts approved ratings only, and only in batches that have all of their raters."""
    design, cards = results.design, results.cards
    approved = [one for one in results.assignments if one.status == "approved"]
    raters = collections.Counter(one.batch for one in approved)
    batches = {card.batch for card in cards.values()}
    full = {batch for batch in batches if raters[batch] == design.raters}
    counted = [number for number, card in cards.items() if card.systems and card.batch in full]
    answers = collections.defaultdict(list)
    for one, card, question, answer in results.ratings:
        if one.status == "approved":
            answers[card, question].append(answer)
    return {
        "format": FORMAT,
        "finished": full == batches,
        "batches": len(batches),
        "full_batches": len(full),
        "design": design.model_dump(exclude={"rubric"}),
        **(_majorities if design.ask == "grade" else _means)(results, answers, counted),
    }


def _majorities(results: Results, answers: _Answers, counted: list[int]) -> dict[str, Any]:
    design, cards = results.design, results.cards

    def tally(chosen: Sequence[int]) -> np.ndarray:
        rows = [[answers[card, "grade"].count(grade) for grade in GRADES] for card in chosen]
        return np.array(rows, int).reshape(-1, len(GRADES))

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
    # A reply that several systems wrote was rated once, so it counts once in kappa.
    return {"systems": systems, "kappa": statistics.kappa(tally(counted))}


def _means(results: Results, answers: _Answers, counted: list[int]) -> dict[str, Any]:
    """A mean is a system's or, in a choice, the first system's against the second."""
    design, cards = results.design, results.cards
    written = [(name, number) for number, card in cards.items() for name in card.systems]
    groups = collections.defaultdict(list)
    for compared in map(sorted, streams.chunks(written, 2 if design.ask == "choice" else 1)):
        names, numbers = zip(*compared, strict=True)
        groups[names].append(numbers[0])

    def scores(chosen: Sequence[int], question: str) -> np.ndarray:
        given = [answers[number, question] for number in sorted({*chosen} & {*counted})]
        return np.array([[*map(studies.score, own)] for own in given]).reshape(-1, design.raters)

    questions = {}
    for name, question in design.questions.items():
        means = [
            {"systems": list(names), **statistics.mean(scores(groups[names], name), design.seed)}
            for names in sorted(groups)
        ]
        agreement = statistics.alpha(scores(counted, name))
        questions[name] = {"text": question.text, "alpha": agreement, "means": means}
    return {"questions": questions, "scale": design.rubric.scale if design.ask == "rubric" else []}
