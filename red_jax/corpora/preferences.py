"""Pairs of a chosen and a rejected reply, from a file's fields or from a rating study.

A pair is a dialogue that ends with both replies, the chosen one first, as separate messages.
"""

import contextlib
import dataclasses
import itertools
import json
import pathlib
import sqlite3
from collections.abc import Iterator
from typing import Any

from red_jax import errors, records
from red_jax.corpora import jsonl
from red_jax.records import Dialogue

STUDY = "study.sqlite"
_LEAST_GAP = 0.5  # Between two replies' mean grades, where bad is 0, okay 1 and good 2.
_MEAN_GRADES = """
    SELECT dialogue, text, avg(CASE grade WHEN 'good' THEN 2 WHEN 'okay' THEN 1 ELSE 0 END) AS mean
    FROM ratings JOIN assignments USING (assignment) JOIN cards USING (card)
    WHERE status = 'approved' GROUP BY card ORDER BY dialogue, mean DESC, card"""


def pair(answered: Dialogue, rejected: str) -> Dialogue:
    """Adds the rejected reply to a dialogue that ends with the chosen one."""
    turn = jsonl.turn_from_json({"role": "listener", "text": rejected})
    return dataclasses.replace(answered, turns=(*answered.turns, turn))


def study_in(root: pathlib.Path) -> pathlib.Path | None:
    """Returns the database of the study that a source names, if it names one."""
    file = root if root.name == STUDY else root / STUDY
    return file if file.is_file() else None


def read_study(file: pathlib.Path, *, pairs: bool) -> Iterator[Dialogue]:
    """Yields each two replies whose approved ratings differ or, without `pairs`, the best reply."""
    try:
        address = f"{file.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.row_factory = sqlite3.Row
            contexts = {r["dialogue"]: dict(r) for r in database.execute("SELECT * FROM dialogues")}
            cards = database.execute(_MEAN_GRADES).fetchall()
    except sqlite3.DatabaseError as error:
        raise errors.UserError(f"{file} is damaged, or is not a study: {error}.") from None
    for number, group in itertools.groupby(cards, lambda card: card["dialogue"]):
        ranked = [card for card in group if card["text"].strip()]
        if not pairs:
            yield from (_answered(contexts[number], best["text"]) for best in ranked[:1])
        for better, worse in itertools.combinations(ranked if pairs else (), 2):
            if better["mean"] - worse["mean"] >= _LEAST_GAP:
                yield pair(_answered(contexts[number], better["text"]), worse["text"])


def _answered(row: dict[str, Any], reply: str) -> Dialogue:
    """An earlier format has no roles, and its turns alternate back from the speaker's."""
    texts = json.loads(row["context"])
    alternating = [records.ROLES[(len(texts) - 1 - n) % 2] for n in range(len(texts))]
    roles = [*(json.loads(row.get("roles", "[]")) or alternating), "listener"]
    turns = [{"role": r, "text": text} for r, text in zip(roles, [*texts, reply], strict=True)]
    record = {"red_jax_format": 2, "situation": row.get("situation"), "turns": turns}
    return jsonl.from_json(record, row["source_id"])
