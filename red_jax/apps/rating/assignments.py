"""Assigns batches to raters and stores their ratings (paper, appendix B).

A rater's id is not a credential. A batch opens to the secret key of the browser that started it,
which the rater sees as a resume code, or to the rater's id together with the platform's id for the
submission. Every request is safe to repeat.
"""

import contextlib
import dataclasses
import hashlib
import json
import random
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from red_jax.apps.rating import store
from red_jax.apps.rating.design import Design
from red_jax.apps.web import apps
from red_jax.config import settings

View = dict[str, Any]  # The JSON that a browser receives about its latest batch and its codes.

# Without digits or vowels, a code spells no number, date or word for a spreadsheet to convert.
_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_OPPOSITES = {"won": "lost", "lost": "won", "tie": "tie"}


class Rating(settings.Settings):
    card: int
    question: str
    answer: str
    given: float  # By the server's clock. A browser sends no answer that is older than the stored.


@dataclasses.dataclass(frozen=True)
class AssignmentService:
    """Starts batches and records ratings. Each method is one database transaction."""

    study: store.Study
    clock: Callable[[], float] = time.time

    def resume(self, rater: str, key: str, platform_id: str = "") -> View:
        """Returns where the rater stopped. The status is "new" if they have yet to consent."""
        with self._session(rater, key, platform_id) as session:
            return session.view() if session.resume() else {"status": "new"}

    def start(self, rater: str, key: str, platform_id: str = "") -> View:
        """Records consent and assigns a first batch, unless the rater has already started."""
        with self._session(rater, key, platform_id) as session:
            if not session.resume():
                session.assign(consented=session.now)
            return session.view()

    def another(self, rater: str, key: str, platform_id: str = "") -> View:
        """Assigns a further batch, unless the rater has one open."""
        with self._session(rater, key, platform_id) as session:
            session.resume_or_refuse()
            if session.assignment["status"] != "open":
                session.assign(consented=session.assignment["consented"])
            return session.view()

    def rate(
        self,
        key: str,
        ratings: Sequence[Rating],
        *,
        finish: bool = False,
        revision: str | None = None,
        rater: str = "",
        platform_id: str = "",
    ) -> View:
        """Stores ratings, and submits the batch if `finish`. A closed batch is not changed.

        Nor is one that has changed since the view with this `revision`. So a request that arrives
        late, or from a tab that is out of date, cannot undo newer work or finish the next batch.
        """
        with self._session(rater, key, platform_id) as session:
            session.resume_or_refuse()
            row = session.assignment
            if row["status"] == "open" and revision in (None, _revision(row)):
                session.save(ratings)
                if finish:
                    session.finish()
            return session.view()

    @contextlib.contextmanager
    def _session(self, rater: str, key: str, platform_id: str) -> Iterator["_Session"]:
        digest = hashlib.sha256(key.encode()).hexdigest()
        with self.study.transaction() as database:
            yield _Session(database, self.study.design, rater, digest, platform_id, self.clock())


@dataclasses.dataclass(frozen=True)
class _Session:
    """The database operations for one request, on the batches that its sender may open."""

    database: sqlite3.Connection
    design: Design
    rater: str
    key_digest: str
    platform_id: str
    now: float

    @property
    def assignments(self) -> list[sqlite3.Row]:
        """The sender's batches, with the open or most recent one last."""
        return self.database.execute(
            """SELECT * FROM assignments
            WHERE key_digest = :key AND (rater = :rater OR :rater = '')
                OR rater = :rater AND platform_id = :platform_id AND platform_id != ''
            ORDER BY status = 'open', touched, assignment""",
            {"key": self.key_digest, "rater": self.rater, "platform_id": self.platform_id},
        ).fetchall()

    @property
    def assignment(self) -> sqlite3.Row:
        return self.assignments[-1]

    def resume(self) -> bool:
        """Returns whether the sender has a batch. Reopens an abandoned one that needs raters."""
        self.database.execute(
            "UPDATE assignments SET status = 'abandoned' WHERE status = 'open' AND touched < ?",
            (self.now - 60 * self.design.abandon_minutes,),
        )
        if not self.assignments:
            return False
        row = self.assignment
        if row["status"] == "open":
            self._set_status("open")
        elif row["status"] == "abandoned" and not self._open_batch(row["rater"]):
            (taken,) = self._fetch_one("SELECT taken FROM places WHERE batch = ?", row["batch"])
            if taken < self.design.raters:
                self._set_status("open")
        return True

    def resume_or_refuse(self) -> None:
        if not self.resume():
            raise apps.Refusal(403, "This browser was not given a batch. Reload the page.")

    def assign(self, consented: float | None) -> None:
        rater = self.rater
        query = "SELECT 1 FROM assignments WHERE platform_id = ? AND rater != ?"
        if self.platform_id and self._fetch_one(query, self.platform_id, rater):
            raise apps.Refusal(409, "This link is another rater's. Open your own from the study.")
        if elsewhere := self._open_batch(rater):
            has_code = not elsewhere["platform_id"]  # Otherwise the page showed no resume code.
            way = "with its resume code" if has_code else "with the link that you first opened"
            message = f"You have a batch open in another browser, or from another link. Go on {way}"
            wait = f"or wait {self.design.abandon_minutes:g} minutes"
            raise apps.Refusal(409, f"{message}, {wait}.", has_resume_code=has_code)
        if not self._may_have_more(rater):
            raise apps.Refusal(409, "You have had the most batches that one rater may. Thank you!")
        # The batch with most raters comes first, so that an unfinished study has results.
        free = self._fetch_one(
            """SELECT batch FROM places
            WHERE taken < ? AND batch NOT IN (SELECT batch FROM assignments WHERE rater = ?)
            ORDER BY taken DESC, batch""",
            self.design.raters,
            rater,
        )
        if not free:
            raise apps.Refusal(409, "No batch is left for you at the moment. Thank you!")
        code = self.design.completion_code or "".join(
            secrets.choice(_CODE_LETTERS) for _ in range(10)
        )
        times = (self.now, self.now, consented)
        self.database.execute(
            "INSERT INTO assignments VALUES (NULL, ?, ?, ?, ?, ?, 'open', ?, ?, ?, 0)",
            (rater, free["batch"], self.platform_id, self.key_digest, code, *times),
        )

    def save(self, ratings: Sequence[Rating]) -> None:
        dialogues = {card["card"]: card["dialogue"] for card in self._cards()}
        assignment, questions = self.assignment["assignment"], self.design.questions
        for one in ratings:
            if one.card not in dialogues:
                raise apps.Refusal(403, "A rating is for a reply that is not in your batch.")
            if one.question not in questions or one.answer not in questions[one.question].labels:
                raise apps.Refusal(400, "A rating has a question or an answer of another study.")
            answers = {one.card: one.answer}
            if self.design.ask == "choice":  # It rates the other reply too.
                pair = [card for card in dialogues if dialogues[card] == dialogues[one.card]]
                answers = dict.fromkeys(pair, _OPPOSITES[one.answer]) | answers
            self.database.executemany(
                "INSERT OR REPLACE INTO ratings VALUES (?, ?, ?, ?, ?)",
                [(assignment, card, one.question, answers[card], one.given) for card in answers],
            )
        self.database.execute(
            "UPDATE assignments SET saves = saves + 1 WHERE assignment = ?", [assignment]
        )

    def finish(self) -> None:
        cards = self._cards()
        if unrated := len(cards) * len(self.design.questions) - len(self._ratings()):
            raise apps.Refusal(400, f"Rate every reply first: {unrated} to go.")
        needed = self.design.seconds_needed(len({card["dialogue"] for card in cards}))
        elapsed = self.now - self.assignment["started"]
        self._set_status("rejected" if elapsed < needed else "approved")

    def view(self) -> View:
        row = self.assignment
        codes = [
            {"code": one["code"], "status": one["status"]}
            for one in self.assignments
            if one["status"] in ("approved", "rejected")
        ]
        view = {"status": row["status"], "batch": row["batch"], "codes": codes}
        view["ratings"] = self._ratings()
        if row["status"] == "open":
            view["now"] = self.now
            return view | {"revision": _revision(row), "dialogues": self._dialogues()}
        return view | {"more": self._may_have_more(row["rater"])}

    def _dialogues(self) -> list[dict[str, Any]]:
        """Returns the open batch, in an order that is this rater's own."""
        row = self.assignment
        dialogues: dict[int, dict[str, Any]] = {}
        for card in self._cards():
            empty = {field: json.loads(card[field]) for field in ("context", "roles")}
            empty["situation"] = card["situation"]
            shown = {field: card[field] for field in ("card", "text")}
            dialogues.setdefault(card["dialogue"], empty | {"cards": []})["cards"].append(shown)
        rng = random.Random(f"{self.design.seed} {row['batch']} {row['rater']}")
        for dialogue in dialogues.values():
            rng.shuffle(dialogue["cards"])
        return rng.sample(list(dialogues.values()), len(dialogues))

    def _cards(self) -> list[sqlite3.Row]:
        query = "SELECT * FROM dialogues JOIN cards USING (dialogue) WHERE batch = ? ORDER BY card"
        return self.database.execute(query, [self.assignment["batch"]]).fetchall()

    def _ratings(self) -> list[dict[str, Any]]:
        query = "SELECT card, question, answer, given FROM ratings WHERE assignment = ?"
        return list(map(dict, self.database.execute(query, [self.assignment["assignment"]])))

    def _open_batch(self, rater: str) -> sqlite3.Row | None:
        query = "SELECT * FROM assignments WHERE rater = ? AND status = 'open'"
        return self._fetch_one(query, rater)

    def _may_have_more(self, rater: str) -> bool:
        (had,) = self._fetch_one("SELECT count(*) FROM assignments WHERE rater = ?", rater)
        return had < self.design.max_batches

    def _set_status(self, status: str) -> None:
        self.database.execute(
            "UPDATE assignments SET status = ?, touched = ? WHERE assignment = ?",
            (status, self.now, self.assignment["assignment"]),
        )

    def _fetch_one(self, query: str, *values: object) -> sqlite3.Row:
        return self.database.execute(query, values).fetchone()


def _revision(assignment: sqlite3.Row) -> str:
    return f"{assignment['batch']}.{assignment['saves']}"
