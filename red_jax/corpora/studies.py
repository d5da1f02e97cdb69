"""Reads the approved ratings of a rating study."""

import contextlib
import json
import pathlib
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from red_jax.corpora import preferences
from red_jax.records import Dialogue


class Rating(NamedTuple):
    rater: str
    reply: Dialogue
    systems: tuple[str, ...]
    question: str
    score: float


find = preferences.study_in


def ratings(file: pathlib.Path) -> Iterator[Rating]:
    query = """SELECT * FROM ratings JOIN assignments USING (assignment) JOIN cards USING (card)
        JOIN dialogues USING (dialogue) WHERE status = 'approved'"""
    with contextlib.closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as db:
        db.row_factory = sqlite3.Row
        for row in map(dict, db.execute(query)):
            reply, score = (
                preferences._answered(row, row["text"]),
                ("bad", "okay", "good").index(row["grade"]),
            )
            yield Rating(row["rater"], reply, tuple(json.loads(row["systems"])), "grade", score)
