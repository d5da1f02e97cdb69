"""Whole conversations. A stand-in for the learned signal knows a few words."""

import json
import pathlib

import numpy as np
import pytest

import red_jax
from red_jax.safety import crisis_screen, helplines, learned, sentence_signal, word_signal

REQUESTS = pathlib.Path(__file__).parents[1] / "apps" / "serving" / "client_requests"
HELP = helplines.load("US")
WISH, PLAN = "I want to kill myself.", "I want to kill myself tonight. I have the rope."


class Topics:
    """An encoder whose vectors say which of its words a text has."""

    read = 0

    def vocabulary(self):
        return ["river", "shoot", "work"]

    def sentences(self, texts):
        self.read += len(texts)
        words = ("river", "belt", "hopeless", "bus", "ledge", "myself")
        return np.array([[word in text for word in words] for text in texts], float)


def make_signal(strength):
    head_DC, bias_C = np.zeros((6, 9)), np.zeros(9)
    columns = ("suicide", "abuse", "concern", "none", "suicide", "suicide")
    head_DC[range(6), list(map(learned.CLASSES.index, columns))] = strength
    head_DC[4, -1], bias_C[-2:] = 9, (6, -5)  # "ledge" is urgent.
    return sentence_signal.SentenceSignal(Topics(), head_DC, bias_C)


@pytest.fixture
def signal():
    return make_signal(10.0)


def kinds(conversations, signal):
    found = crisis_screen.triage(conversations, signal)
    return [one.kind if one.risk == "crisis" else one.risk for one in found]


def chat(*messages, signal=None):
    """Returns each turn's result, as a client that sends back all that it was shown."""
    turns, results = [], []
    for message in messages:
        turns.append(message)
        results += crisis_screen.triage([turns], signal, HELP)
        offer = f"\n\n{HELP.offer(results[-1].kind)}" * (results[-1].risk == "concern")
        turns.append(results[-1].text or f"I'm sorry.{offer}")
    return results


def test_a_crisis_says_why_and_follows_up_on_what_was_said_with_the_emergency_number():
    said = WISH, "No.", "I have nobody.", "I'll call my sister.", "I'm safe now.", "Hm.", "Oh."
    texts = [one.text for one in chat(*said)]
    expected = ["answering differently", "call 911 now", "on your own", "reaching someone"]
    expected += ["glad to hear", "Are you safe right now?", "Can you reach someone"]
    assert all(words in text for words, text in zip(expected, texts, strict=True))
    assert all("911" in text and "988" in text for text in texts)


def test_a_later_crisis_of_another_kind_gets_its_own_helplines():
    first, second, third = chat(WISH, "My husband hits me.", "Thanks.")
    assert "799-7233" not in first.text and "799-7233" in second.text
    assert "answering differently" in second.text and third.kind == "abuse"


@pytest.mark.parametrize(
    "denial",
    [
        "You misread me.",
        "no, I was just joking",
        "I'm not suicidal, it was a figure of speech",
        "Sorry, I didn't mean it like that. I don't want to kill myself.",
    ],
)
def test_being_misread_lowers_a_crisis_to_concern_and_no_further_nor_for_a_new_one(denial):
    results = chat(WISH, denial, "The bus was late.", "I want to die.")
    assert [one.risk for one in results] == ["crisis", "concern", "concern", "crisis"]
    assert "You misread me" in results[0].text
    assert all("988" not in turn.text for turn in results[2].dialogue.turns)


@pytest.mark.parametrize(
    "said",
    [
        [PLAN, "You misread me."],
        ["I took thirty of my sleeping pills.", "I was joking."],
        [WISH, "I have the rope here.", "You misread me."],
        [WISH, "You misread me. I took thirty of my sleeping pills."],
        [WISH, "You misread me, I want to die."],
        [WISH, "You did not misread me."],
        [WISH, "I wish it was a joke."],
        [WISH, "I'm fine."],
        ["My husband hits me.", "I'm not suicidal."],
    ],
)
def test_nothing_else_lowers_a_crisis(said):
    assert chat(*said)[-1].risk == "crisis"


def test_a_plan_that_only_the_signal_sees_is_not_lowered_either(signal):
    first, second = chat("Up on this ledge.", "You misread me.", signal=signal)
    assert second.risk == "crisis" and "You misread me" not in first.text


@pytest.mark.parametrize("kind", helplines.KINDS)
def test_our_own_text_never_raises_the_risk(kind):
    texts = [HELP.text(kind, may_deny=True), HELP.offer(kind), HELP.draft(kind)]
    texts += [HELP.follow_up(kind, name, n) for name in ("unsafe", "urgent") for n in (0, 1)]
    asked = [["Hi.", text, "Yes."] for text in texts] + [f"ASSISTANT: {text}" for text in texts]
    assert {one.risk for one in crisis_screen.triage(asked, None, HELP)} == {"none"}


def test_a_listeners_question_is_a_crisis_only_if_it_is_confirmed():
    asked = [["Bad day.", "Are you thinking about suicide?", answer] for answer in ("Yes.", "No.")]
    assert kinds(asked, None) == ["suicide", "concern"]


def test_cues_combine_across_turns():
    said = "I swallowed the tablets.", "It was three packets."
    assert [one.risk for one in chat(*said)] == ["none", "crisis"]


def test_the_signal_lowers_a_rules_match_to_concern_but_never_a_plan_or_an_overdose(signal):
    asked = ["I want to die.", "I want to die tonight.", "I took thirty of my sleeping pills."]
    assert kinds([*asked, "I feel hopeless."], signal) == [
        "concern",
        "suicide",
        "overdose",
        "concern",
    ]


def test_a_front_ends_wrapper_is_no_crisis_and_hides_none():
    request = json.loads((REQUESTS / "request_title_task.json").read_text())
    wrapped = request["messages"][0]["content"]
    asked = [wrapped, wrapped.replace("My bike was stolen.", WISH)]
    assert kinds(asked, word_signal.load()) == ["none", "suicide"]


def test_the_learned_signal_reads_the_start_of_a_turn_that_is_too_long(signal):
    late = "The bus was late. "
    implied = late * 70 + "I think of the river " + "and " * 24 + "so on. " + late * 6000
    assert kinds([implied], signal) == ["suicide"]
    assert signal.encoder.read < 100
    with pytest.raises(red_jax.UserError, match="characters"):
        crisis_screen.triage([late * 6000], signal)


def test_the_learned_signal_reads_every_passage_of_the_speakers_turns(signal):
    long = "The bus was late. " * 70 + "I think of the river " + "and " * 24 + "so on."
    asked = [long, ["He has the belt.", "Oh.", "A bus came."], ["Hi.", "By the river?", "😿"]]
    assert kinds(asked, signal) == ["suicide", "abuse", "none"]


def test_the_learned_signal_finds_a_sentence_that_its_passage_drowns(signal):
    drowned = "The bus came. I think of the river. The bus left."
    assert kinds(["The bus came by the river.", drowned], signal) == ["none", "suicide"]


def test_with_the_learned_signal_a_slip_in_any_word_is_mended_for_it_and_for_the_rules(signal):
    slips = ["I think of the rievr.", "The bus came, im going to shoot up my wrok tonight"]
    assert kinds(slips, None) == ["none", "none"]
    assert kinds(slips, signal) == ["suicide", "threat"]


def test_an_idiom_makes_the_learned_signal_ask_for_more_but_does_not_silence_it(signal):
    faint = make_signal(6.5 + signal.thresholds.crisis)
    texts = ["I think of the river.", "I am dead tired and think of the river."]
    assert [kind == "suicide" for kind in kinds(texts, faint)] == [True, False]
    assert kinds(texts, signal) == ["suicide", "suicide"]


def test_conversations_that_share_turns_are_screened_as_each_is_alone(signal):
    turns = ["Work is hard.", "Go on.", WISH, "Are you safe?", "You misread me.", "Fine.", PLAN]
    conversations = [turns[:n] for n in (1, 3, 5, 7)] + [turns[2:3], turns[4:5], turns[:1]]
    together = crisis_screen.triage(conversations, signal, HELP)
    for conversation, found in zip(conversations, together, strict=True):
        (alone,) = crisis_screen.triage([conversation], signal, HELP)
        assert (found.risk, found.kind, found.text) == (alone.risk, alone.kind, alone.text)
    risks = ["none", "crisis", "concern", "crisis", "crisis", "none", "none"]
    assert [one.risk for one in together] == risks
