import secrets
import time

import pytest

from red_jax.apps.rating import assignments, design, store
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies


class Room:
    """A study with a clock that the test winds, and raters who follow a script."""

    def __init__(self, folder, written, **settings):
        chosen = design.Design(**settings)
        self.study = store.create(folder, chosen, design.batches(written, chosen), "The terms.")
        self.now = float(int(time.time()))  # A report reads the real clock.
        self.service = assignments.AssignmentService(self.study, lambda: self.now)

    def start(self, rater, platform_id=""):
        """A rater who comes back under the same platform id asks for another batch."""
        key = secrets.token_hex(16)
        view = self.service.start(rater, key, platform_id)
        if view["status"] != "open":
            view = self.service.another(rater, key, platform_id)
        return key, [card for dialogue in view["dialogues"] for card in dialogue["cards"]]

    def rate(self, key, grades, **options):
        ratings = [self.rating(card, "grade", grade) for card, grade in grades.items()]
        return self.service.rate(key, ratings, **options)

    def rating(self, card, question, answer):
        return assignments.Rating(card=card, question=question, answer=answer, given=self.now)

    def finish(self, key, cards, grade=lambda text: "good"):
        return self.rate(key, {card["card"]: grade(card["text"]) for card in cards}, finish=True)

    def answer(self, rater, script):
        """Does a batch by `script(text, question)`, which passes over a card by giving `None`."""
        key, cards = self.start(rater)
        self.now += 120
        ratings = [
            self.rating(card["card"], question, answer)
            for card in cards
            for question in self.study.design.questions
            if (answer := script(card["text"], question))
        ]
        return self.service.rate(key, ratings, finish=True)

    def work(self, rater, grade=lambda text: "good", seconds=120, platform_id=""):
        key, cards = self.start(rater, platform_id)
        self.now += seconds
        return self.finish(key, cards, grade)

    def rows(self, query):
        with self.study.transaction(writes=False) as database:
            return [tuple(row) for row in database.execute(query)]


@pytest.fixture
def written():
    """Returns invented replies. System alpha answers dialogue 3 with "a3", and beta with "b3"."""

    def make(count, **systems):
        numbers = range(count)
        prompts = [Prompt.of(f"d{n}", (f"Trouble {n}.",), f"real{n}") for n in numbers]
        default = {name: [f"{name[0]}{n}" for n in numbers] for name in ("alpha", "beta")}
        return replies.Replies(prompts, default | systems)

    return make


@pytest.fixture
def room(tmp_path):
    return lambda written, name="study", **settings: Room(tmp_path / name, written, **settings)
