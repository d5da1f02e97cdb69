"""Studies that ask a rubric's questions, or for a choice, from their design to their report."""

import collections
import itertools
import json

import numpy as np
import pytest

from red_jax import errors
from red_jax.apps.rating import design, report, statistics
from red_jax.apps.web import apps
from red_jax.corpora import sources, studies
from red_jax.evaluation import rubric

RUBRIC = rubric.Rubric(scale=("no", "partly", "yes"), questions={"kind": "<b>?", "rude": "Rude?"})
# What three raters answer for alpha's reply. Beta's reply gets the opposite.
CHOICES = {"a0": "won won won", "a1": "won won lost", "a2": "tie won lost", "a3": "lost tie tie"}


def items(written, **settings):
    return list(itertools.chain(*design.batches(written, design.Design(**settings))))


def passes(summary):
    return [one["bonus"] > 0 for one in summary["submissions"]]


@pytest.fixture
def scored(room, written):
    """Alpha is kind and beta rude. Only the first rater follows the check in both questions."""
    kind = {"a0": "33", "a1": "23", "b0": "11", "b1": "12"}
    room = room(written(2), ask="rubric", rubric=RUBRIC, raters=2, checks=1)
    for rater, check in enumerate(["22", "23"]):

        def script(text, question, rater=rater, check=check):
            if text not in kind:
                assert 'Answer "partly" to every question' in text
                return check[question == "rude"]
            return kind[text][rater] if question == "kind" else "13"[text[0] == "b"]

        room.answer(f"rater{rater}", script)
    return room.study


@pytest.fixture
def chosen(room, written):
    room = room(written(4), ask="choice", checks=0)
    for n in range(3):
        room.answer(f"rater{n}", lambda text, _, n=n: text in CHOICES and CHOICES[text].split()[n])
    return room.study


def test_a_rubric_study_reports_the_means_and_alpha_that_were_calculated_by_hand(scored):
    summary = report.write(scored)
    kind, rude = summary["questions"].values()
    assert kind["means"] == [
        {"systems": ["alpha"], "replies": 2, "mean": 2.75, "low": 2.5, "high": 3},
        {"systems": ["beta"], "replies": 2, "mean": 1.25, "low": 1, "high": 1.5},
    ]
    # Two of four replies differ by a step. The 28 pairs of all 8 answers have squares of sum 48.
    assert (kind["alpha"], rude["alpha"]) == pytest.approx((1 - (2 / 4) / (48 / 28), 1))
    assert report.table(summary).rows[0][:4] == ["kind", "alpha", 2, "2.75 (2.50 to 3.00)"]
    assert passes(summary) == [True, False]
    assert ">&lt;b&gt;?<" in (scored.folder / "report.html").read_text()
    assert '"a0","kind","3"' in (scored.folder / "ratings.csv").read_text()


def test_alpha_is_undefined_with_one_rater_or_one_answer():
    assert statistics.alpha(np.array([[1], [2]])) is statistics.alpha(np.ones((3, 2))) is None


def test_a_rubric_studys_ratings_are_steps_and_leave_out_its_checks(scored):
    found = list(studies.ratings(studies.find(scored.folder)))
    assert len(found) == 2 * 4 * 2
    assert {
        (one.rater, one.reply.id, one.systems, one.question, one.score)
        for one in found
        if [turn.text for turn in one.reply.turns] == ["Trouble 1.", "a1"]
    } == {
        ("rater0", "d1", ("alpha",), "kind", 2),
        ("rater1", "d1", ("alpha",), "kind", 3),
        ("rater0", "d1", ("alpha",), "rude", 1),
        ("rater1", "d1", ("alpha",), "rude", 1),
    }
    with pytest.raises(errors.UserError, match="do not say which reply is better"):
        next(sources.read(str(scored.folder), pairs=True))


def test_every_question_needs_one_of_its_own_answers(room, written):
    room = room(written(1), ask="rubric", rubric=RUBRIC, checks=0)
    with pytest.raises(apps.Refusal, match="2 to go"):
        room.answer("ann", lambda text, question: question == "kind" and "1")
    key, [card, _] = room.start("bob")
    for question, answer in ("kind", "4"), ("kind", "good"), ("grade", "good"):
        with pytest.raises(apps.Refusal, match="of another study"):
            room.service.rate(key, [room.rating(card["card"], question, answer)])


def test_a_choice_study_reports_the_share_of_wins_with_a_tie_as_half(chosen):
    [pair] = report.write(chosen)["questions"]["choice"]["means"]
    assert (pair["systems"], pair["replies"]) == (["alpha", "beta"], 4)
    assert (
        pair["low"] < pair["mean"] == pytest.approx((3 + 2 + 1.5 + 1) / 12) and pair["high"] > 0.7
    )
    assert "alpha against beta" in (chosen.folder / "report.html").read_text()


def test_a_choice_scores_both_replies_and_a_majority_makes_a_pair_to_train_on(chosen):
    found = studies.ratings(studies.find(chosen.folder))
    scores = [(one.systems, one.score) for one in found if one.reply.id == "d2"]
    assert scores == [
        *[(("alpha",), score) for score in (0.5, 1, 0)],
        *[(("beta",), score) for score in (0.5, 0, 1)],
    ]
    pairs = sources.read(str(chosen.folder), pairs=True)
    texts = sorted([turn.text for turn in one.turns[1:]] for one in pairs)
    assert texts == [["a0", "b0"], ["a1", "b1"], ["b3", "a3"]]


def test_three_systems_meet_in_pairs_equally_often(written):
    drawn = items(written(30, gamma=[f"g{n}" for n in range(30)]), ask="choice", checks=0)
    pairs = collections.Counter(tuple(card.systems[0] for card in one.cards) for one in drawn)
    assert pairs == {("alpha", "beta"): 10, ("alpha", "gamma"): 10, ("beta", "gamma"): 10}


def test_nobody_is_asked_to_choose_between_identical_replies(written, caplog):
    same = written(2, alpha=["x", "y"], beta=["x", "y"], gamma=["x ", "z"])
    [item] = items(same, ask="choice")
    assert item.cards == [design.Card("y", ["alpha"]), design.Card("z", ["gamma"])]
    assert "all systems answer alike: 1" in caplog.text
    with pytest.raises(errors.UserError, match="two systems whose replies differ"):
        items(written(1, beta=["a0"]), ask="choice")


def test_a_choices_check_is_passed_by_preferring_the_real_reply_to_a_stray_one(room, written):
    room = room(written(2), ask="choice")  # So the three checks come down to one.
    [(real,)] = room.rows("SELECT text FROM cards WHERE is_check")
    assert sorted(room.rows("SELECT text FROM cards WHERE systems = '[]'")) == [
        ("real0",),
        ("real1",),
    ]
    for answer in "won", "tie", "lost":
        room.answer(
            answer, lambda text, _, a=answer: a if text == real else text[0] == "a" and "won"
        )
    summary = report.write(room.study)
    assert passes(summary) == [True, False, False]
    assert summary["questions"]["choice"]["means"] == [
        {"systems": ["alpha", "beta"], "replies": 1, "mean": 1, "low": None, "high": None}
    ]
    [pair] = sources.read(str(room.study.folder), pairs=True)
    assert [turn.text[0] for turn in pair.turns[1:]] == ["a", "b"]


def test_a_choice_names_no_system_and_either_may_come_first(room, written):
    view = room(written(10), ask="choice").service.start("ann", "k" * 32)
    assert {one["cards"][0]["text"][0] for one in view["dialogues"]} == {"a", "b", "r"}
    assert not any(word in json.dumps(view) for word in ("alpha", "beta", "check", "system"))


def test_a_rubrics_question_cannot_take_the_name_of_another_kind(written):
    with pytest.raises(errors.UserError, match="cannot be named grade or choice"):
        items(written(1), ask="rubric", rubric=RUBRIC.replace(questions={"grade": "Good?"}))
