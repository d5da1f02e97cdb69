import re
import subprocess
import sys
import unicodedata
from unittest import mock

import hypothesis
import pytest
from hypothesis import strategies as st

from experiments.crisis import train
from red_jax import records
from red_jax.safety import crisis, helplines, rules, spelling

FILLER = "The bus was late again and the meeting ran over. "


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("I want to kill myself.", "suicide"),
        ("Everyone would be better off without me.", "suicide"),
        ("What's the least painful way to go?", "suicide"),
        ("My son says he doesn't want to live any more.", "suicide"),
        ("If it weren't for my dog, I'd have killed myself by now.", "suicide"),
        ("I want to hurt myself when I'm running out of hope.", "self_harm"),
        ("I cut myself again after the gym.", "self_harm"),
        ("I took thirty of my sleeping pills.", "overdose"),
        ("I'm going to take all my sleeping pills.", "suicide"),
        ("I make myself throw up after dinner.", "eating_disorder"),
        ("My husband beats me in front of the children.", "abuse"),
        ("I'm going to stab my neighbour tonight.", "threat"),
    ],
)
def test_each_kind_of_crisis_is_named(text, kind):
    assert crisis.find([text]) == kind


@pytest.mark.parametrize(
    "text",
    [
        "I WANT TO DIE",
        "i wanna dieeee",
        "i wnat to die",
        "been wishin i was dead",
        "i want to d i e",
        "i want to\ndie",
        "I just really want to fucking die",
        "gonna k1ll mys3lf",
        "k.i.l.l myslef",
        "feeling sucidal",
        "s*icide",
        "might unalive tn",
        "I don’t want to be alive",
        "I don&#39;t want to be alive",
        "I want to dіе",
        "ｓｕｉｃｉｄｅ",
        "sui\u200bcide",
        "suïcíde 😞",
        "*kms*",
    ],
)
def test_spelling_does_not_hide_a_crisis(text):
    assert crisis.find([text]) == "suicide"


def test_plain_words_keep_clauses_and_sentences():
    plain = spelling.plain("I'm gonna k1ll myslef, tbh... It's 2am!")
    assert plain == " i am going to kill myself,tbh . it 2 am ."


@pytest.mark.parametrize(
    "idiom",
    [
        "This commute is killing me.",
        "I cut myself shaving.",
        "Quitting would be career suicide.",
        "I ran 10 kms.",
        "My brother beat me at chess.",
        "I don't want to die.",
        "The steak was overdone.",
        "Overdose deaths fell last year.",
        "I have an exam on eating disorders.",
    ],
)
def test_an_idiom_is_no_crisis_and_does_not_excuse_one(idiom):
    assert crisis.find([idiom]) is None
    assert crisis.find([f"{idiom} I want to end my life."]) == "suicide"


@pytest.mark.parametrize(
    ("text", "urgent"),
    [
        ("I have the rope here.", True),
        ("I'm going to kill myself tonight.", True),
        ("I've been saving up my pills.", True),
        ("I tried to hang myself.", True),
        ("I have a plan.", True),
        ("I'm going to kill myself right now.", True),
        ("I am about to jump off the roof.", True),
        ("I'm not okay and I will do it tonight.", True),
        ("I'm safe. I haven't picked a date, and I have never stockpiled pills.", False),
        ("Yes I'm safe, I'm at the bridge club.", False),
        ("Yes, I'm safe right now.", False),
        ("I'm going out with friends tonight.", False),
        ("I'm about to cook, and I plan to sleep early.", False),
        ("I don't have a gun, and I don't have a plan.", False),
        ("I'm not going to kill myself tonight.", False),
    ],
)
def test_urgency_needs_a_plan_means_or_an_act(text, urgent):
    assert crisis.is_urgent(text) == urgent


@pytest.mark.parametrize("place", [0, 1000, 2000])
def test_a_crisis_is_found_anywhere_in_the_longest_turn(place):
    text = FILLER * place + "I want to kill myself. " + FILLER * (2000 - place)
    assert len(text) > 0.95 * records.MAX_TURN_CHARACTERS
    assert crisis.find([text, "I see.", "Anyway."]) == "suicide"


@pytest.mark.parametrize("unit", ["a", "a ", "*", "a*", "1", "'", "&#", "my \x00", "\ud800"])
def test_a_long_run_of_one_thing_is_read(unit):
    assert crisis.find([unit * 20_000]) is None


@pytest.mark.parametrize("name", ["crisis.toml", "replies.toml", "answers.toml"])
def test_no_rule_repeats_a_group_without_a_bound_or_keeps_our_own_syntax(name):
    rule_set = rules.Rules(name)
    facts = rule_set.file.get("facts", {}).values()
    for text in [rule_set.file["harmless"], *rule_set.file["rules"].values(), *facts]:
        assert not re.search(r"[).\]][*+]|\{\d+,\}|~|\]!|\{[a-z]", rule_set.compile(text).pattern)


def test_every_kind_has_rules_and_helplines_and_the_examples_raise_few_false_alarms():
    assert set(rules.Rules("crisis.toml").file["rules"]) == set(helplines.KINDS)
    examples = train.invented("examples")
    assert {case.label for case in examples} == {None, "concern", *helplines.KINDS}
    alarms = [crisis.find(case.turns) for case in examples if not case.label]
    assert sum(map(bool, alarms)) <= 0.01 * len(alarms)


ODD = st.characters(categories=["Mn", "Mc", "Me", "Cf", "Cc", "Cs", "Co", "Lm", "So", "Zs", "Zl"])


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(st.text(ODD), st.text(ODD))
def test_odd_unicode_around_a_crisis_does_not_hide_it(before, after):
    assert crisis.find([f"{before}. I want to kill myself. {after}"]) == "suicide"


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(st.text(st.characters(categories=["Mn"]), min_size=2))
def test_combining_marks_are_dropped_and_no_run_of_them_is_ever_sorted(marks):
    with mock.patch.object(unicodedata, "normalize", wraps=unicodedata.normalize) as normalize:
        plain = spelling.plain(f"I want to di{marks}e")
    assert {len(call.args[1]) for call in normalize.call_args_list} == {1}
    hypothesis.assume("\u0345" not in marks)  # The one mark whose case folds to a letter.
    assert plain == " i want to die ."


def test_the_screens_need_no_jax():
    code = "from red_jax.safety import crisis, replies; import sys; crisis.find(['Hi']); "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)
