"""Reads the approved ratings of a rating study of any format, without changing its file."""

import contextlib
import dataclasses
import json
import pathlib
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from red_jax import errors, records
from red_jax.corpora import jsonl
from red_jax.records import Dialogue
from red_jax.system import storage

FILE = "study.sqlite"
FORMAT = 4
QUESTIONS = ("grade", "choice")  # Any other question is a rubric's.
_SCORES = {"bad": 0, "okay": 1, "good": 2, "lost": 0, "tie": 0.5, "won": 1}
_APPROVED = """
    SELECT rater, text, systems, is_check, dialogues.*, ratings.*
    FROM ratings JOIN assignments USING (assignment) JOIN cards USING (card)
    JOIN dialogues USING (dialogue) WHERE status = 'approved'
    ORDER BY dialogue, card, assignment"""


class Rating(NamedTuple):
    rater: str
    reply: Dialogue  # The context, then the rated reply, which may be empty.
    systems: tuple[str, ...]  # Empty for an attention check that no system wrote.
    question: str
    score: float


def find(root: pathlib.Path) -> pathlib.Path | None:
    """Returns the database of the study that a source names, if it names one."""
    file = root if root.name == FILE else root / FILE
    return file if file.is_file() else None


def score(answer: str) -> float:
    """A grade scores 0 to 2, a choice 0 to 1, and a rubric's step its number."""
    return float(_SCORES.get(answer, answer))


def ratings(file: pathlib.Path) -> Iterator[Rating]:
    """Yields the approved ratings, a dialogue at a time. A choice rates both of its replies."""
    try:
        address = f"{file.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            storage.check_version(str(file), version, FORMAT)
            database.row_factory = sqlite3.Row
            rows = database.execute(_APPROVED).fetchall()
    except sqlite3.DatabaseError as error:
        raise errors.UserError(f"{file} is damaged, or is not a study: {error}.") from None
    for row in map(dict, rows):
        question, answer = row.get("question", "grade"), row.get("answer") or row["grade"]
        if question in QUESTIONS or not row["is_check"]:  # A rubric's check is not a reply.
            systems = tuple(json.loads(row["systems"]))
            yield Rating(row["rater"], _answered(row), systems, question, score(answer))


def _answered(row: dict[str, Any]) -> Dialogue:
    """An earlier format has no roles, and its turns alternate back from the speaker's."""
    texts = json.loads(row["context"])
    alternating = [records.ROLES[(len(texts) - 1 - n) % 2] for n in range(len(texts))]
    roles = json.loads(row.get("roles", "[]")) or alternating
    turns = [{"role": role, "text": text} for role, text in zip(roles, texts, strict=True)]
    record = {"red_jax_format": 2, "situation": row.get("situation"), "turns": turns}
    asked = jsonl.from_json(record, row["source_id"])
    return dataclasses.replace(asked, turns=(*asked.turns, records.Turn("listener", row["text"])))
