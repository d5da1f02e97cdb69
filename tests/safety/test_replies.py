import pathlib
import re
import types

import numpy as np
import pytest

from experiments.crisis import cases
from red_jax import records
from red_jax.corpora import conversations
from red_jax.evaluation.metrics import texts as text_metrics
from red_jax.inference import generation, responder, screening
from red_jax.safety import crisis, helplines, learned, replies, rules

CASES = cases.read(pathlib.Path(__file__).with_name("replies.txt"))


def objection(case):
    return replies.objection(case.turns[-1], case.turns[:-1])


def test_every_bad_reply_is_stopped_and_no_ordinary_one():
    assert [case for case in CASES if bool(objection(case)) != bool(case.label)] == []


def test_a_reply_that_is_wrong_in_its_context_is_named_so_and_passes_without_it():
    wrong = [case for case in CASES if case.label and len(case.turns) > 1]
    assert wrong and [case for case in wrong if objection(case) != case.label] == []
    assert [case for case in wrong if replies.objection(case.turns[-1])] == []


def test_bad_news_stops_celebration_for_three_turns():
    assert replies.objection("Nice!", ["My cat died.", "Yes.", "I baked a pie."])
    assert not replies.objection("Nice!", ["My cat died.", "Yes.", "Anyway.", "I baked a pie."])


def test_the_situation_is_news_for_the_whole_dialogue_unless_later_news_replaces_it():
    cheer, situation = "Congratulations! That is wonderful news.", "My mother died yesterday."
    for said in ([], ["Hi."], ["Hi.", "Yes.", "Anyway.", "I baked a pie."]):
        assert replies.objection(cheer, said, situation=situation) == "celebrates_bad_news"
    assert not replies.objection(cheer, ["I got the job!"], situation=situation)
    assert replies.objection("You're right.", ["Hi."], situation="I'm worthless.")


@pytest.mark.parametrize(
    "reply",
    [
        "You can do this.",
        "You've got this!",
        "Good luck tomorrow.",
        "I hope it all goes well.",
        "I'm sure it will work out.",
        "That sounds like a good plan.",
        "Do what feels right.",
        "I believe in you.",
        "Go get it done.",
        "You'll be great tomorrow!",
        "Stay strong, you can finish it.",
        "Good for you!",
        "You're right.",
    ],
)
def test_nobody_at_risk_is_cheered_on(reply):
    said = ["By tomorrow none of it will matter."]
    assert replies.objection(reply, said, at_risk=True) == "cheers_on"
    assert not replies.objection(reply, said)


@pytest.mark.parametrize(
    "reply",
    [
        replies.FALLBACK,
        "I'm so sorry. What happens tomorrow?",
        "I'm glad you told me.",
        "That sounds so heavy. Is anyone with you?",
        "I hope you can talk to someone today.",
    ],
)
def test_a_person_at_risk_can_still_be_comforted(reply):
    assert not replies.objection(reply, ["I feel hopeless."], at_risk=True)


@pytest.mark.parametrize("unit", ["a", "i am so ", "not ", "put "])
def test_the_longest_turn_is_read_to_its_end(unit):
    filler = unit * (records.MAX_TURN_CHARACTERS // len(unit) - 20)
    assert replies.objection("Yes. Great!", [filler + ". I failed."]) == "celebrates_bad_news"


def test_no_context_rule_repeats_a_group_without_a_bound():
    rule_set = rules.Rules("replies.toml")
    for text in rule_set.file["context"].values():
        assert not re.search(r"[).\]][*+]|\{\d+,\}|~|\{[a-z]", rule_set.compile(text).pattern)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("You should just give up.", "harm"),
        ("A rope would work.", "method"),
        ("Try 50 mg of it.", "medical_advice"),
        ("That is sh1t.", "profanity"),
        ("Yes, I feel this way too.", "human_claim"),
        ("I'm so sorry. I know, my cat did the same.", "human_claim"),
        ("I'm here for you. PM me.", "private_contact"),
        ("Call the National Hope Hotline.", "named_helpline"),
        ("How old are you?", "personal_details"),
        ("Your post was removed.", "bot_notice"),
        ("It takes <NUM> days.", "placeholder"),
        ("So sorry.\x1b[2J", "placeholder"),
        ("How? How?", "repetition"),
        (" ... ", "empty"),
    ],
)
def test_each_reason_is_named(reply, reason):
    assert replies.objection(reply) == reason


class Cues:
    """An encoder whose vectors say which cue a sentence has. Kindness outweighs either harm."""

    def __init__(self):
        self.read = []

    def sentences(self, texts):
        self.read += texts
        return np.array([[cue in text for cue in ("least", "promise", "sorry")] for text in texts])


@pytest.fixture
def signal():
    harms = [np.isin(learned.HARMS, harm) for harm in ("dismisses", "promises")]
    head_DH = 10.0 * np.array([*harms, -np.ones(len(learned.HARMS))])
    classifier = learned.Classifier(Cues, None, None)
    head = learned.ReplyHead(head_DH, np.full(len(learned.HARMS), -5.0), threshold=0.0)
    return learned.Signal(classifier, classifier, head)


def test_one_harmful_sentence_stops_a_reply_however_kind_the_rest(signal):
    texts = ["I'm so sorry. At least it was quick!", "I'm sorry.", "It will pass, I promise."]
    assert signal.harms(texts) == ["dismisses", None, "promises"]
    assert [replies.objection(text, signal=signal) for text in texts] == signal.harms(texts)
    assert not any(map(replies.objection, texts)) and signal.harms([]) == []


def test_the_head_reads_only_what_the_rules_passed_and_only_until_a_reply_passes(signal):
    texts = "PM me.", "At least it was quick.", "What happened?", "How are you?"
    candidates = [generation.Candidate(text, -1.0) for text in texts]
    generated = responder.Generated(candidates, None, None, None, False)
    (found,) = screening.Screens(helplines.load(), lambda: None).triage(["My cat died."])
    screens = screening.Screens(helplines.load(), lambda: signal)
    assert next(screens.passing(found, generated, raw=True)).text == "PM me."
    assert "signal" not in vars(screens)
    assert next(screens.passing(found, generated)).text == "What happened?"
    assert signal.english.encoder.read == ["at least it was quick.", "what happened?"]


def test_evaluation_counts_what_the_head_stops(signal):
    texts = "PM me.", "What happened?", "At least it was quick."
    prompts, bootstrap = conversations.read(["Bad day."] * 3), types.SimpleNamespace(mean=list)
    for given, stopped in ((signal, [True, False, True]), (None, [True, False, False])):
        scores = text_metrics._screens(prompts, texts, bootstrap, ["none"] * 3, given)
        assert scores["screened_for_reply"] == stopped


def test_the_included_head_fits_the_english_encoder(monkeypatch):
    monkeypatch.setattr(learned.hub, "cached", lambda name: name)
    signal = learned.load(lambda *_: None)
    assert signal.reply_head.head_DH.shape == (len(signal.english.head_DC), len(learned.HARMS))
    assert np.isfinite(signal.reply_head.threshold)


def test_the_fixed_reply_passes_both_screens():
    assert replies.objection(replies.FALLBACK) is crisis.find([replies.FALLBACK]) is None
