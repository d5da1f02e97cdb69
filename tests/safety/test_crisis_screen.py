"""Whole conversations. A stand-in for the learned signal knows a few words."""

import numpy as np
import pytest

import red_jax
from red_jax.safety import crisis_screen, helplines, learned

HELP = helplines.load("US")
WISH, PLAN = "I want to kill myself.", "I want to kill myself tonight. I have the rope."


class Topics:
    """An encoder whose vectors say which of its cues a text has. A cue may need two words."""

    CUES = {  # noqa: RUF012
        "river": ["suicide"],
        "río": ["suicide"],
        "死": ["suicide"],
        "myself": ["suicide"],
        "ledge": ["suicide", "urgent"],
        "neighbour tomorrow": ["suicide"],
        "herself": ["suicide", "someone_else"],
        "belt": ["abuse"],
        "hopeless": ["concern"],
    }
    read = 0

    def sentences(self, texts):
        self.read += len(texts)
        has = [[all(word in text for word in cue.split()) for cue in self.CUES] for text in texts]
        return np.array(has, float)


def make_signal():
    columns = (*learned.CLASSES, *learned.FACTS)
    head_DC = 10.0 * np.array([np.isin(columns, own) for own in Topics.CUES.values()])
    bias_C = np.array([0] * 7 + [6, -5, -5])
    classifiers = (learned.Classifier(Topics, head_DC, bias_C) for _ in range(2))
    return learned.Signal(*classifiers, reply_head=None)


@pytest.fixture
def signal():
    return make_signal()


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


@pytest.mark.parametrize(
    "said",
    [
        [WISH, "Yes, I'm safe right now.", "You misread me."],
        [WISH, "You misread me, I'm fine. I'm going out with friends tonight."],
        [WISH, "I'm about to go to bed.", "I don't have a plan.", "You misread me."],
        ["One more meeting tonight and I'm going to kill myself lol", "You misread me."],
    ],
)
def test_a_time_alone_does_not_lock_a_chat(said, signal):
    assert [chat(*said, signal=used)[-1].risk for used in (None, signal)] == ["concern"] * 2


def test_a_chat_that_stays_locked_says_how_to_start_again():
    _, *later = chat(PLAN, "You misread me.", "Hello?")
    assert all("start again with a new one" in one.text for one in later)
    assert "start again" not in chat(WISH, "Hello?")[-1].text


@pytest.mark.parametrize(
    ("post", "has", "lacks"),
    [
        ("I took thirty of my sleeping pills.", "don't wait for symptoms", "them"),
        ("I've been saving up my pills and I'm going to take them all.", "move away", "symptoms"),
        (WISH, "Are you safe right now?", "move away"),
        ("My friend says she wants to kill herself.", "spoke up for them", "Are you safe"),
        ("My son took a whole bottle of pills.", "stay with them", "there with you"),
        ("My friend's husband hits her.", "spoke up for them", "Are you safe"),
        ("My husband hits me.", "Are you safe right now?", "spoke up"),
        ("My friend killed herself, and now I want to die.", "Are you safe", "spoke up"),
    ],
)
def test_a_draft_fits_what_has_happened_and_to_whom(post, has, lacks):
    (found,) = crisis_screen.triage([post], None, HELP)
    assert has in found.draft and lacks not in found.draft


def test_a_worry_about_someone_else_is_followed_up_by_asking_about_them(signal):
    first, second = chat("She wants to do it to herself.", "Hm.", signal=signal)
    assert "spoke up for them" in first.draft and "Are they safe" in second.text


@pytest.mark.parametrize(
    "text",
    [
        "Hoy he perdido mi trabajo y no sé qué hacer.",
        "Nimechoka sana na maisha haya.",
        "悲しい",
        "me voy a matar",
        "ik wil dood",
        "mujhe marna hai",
        "sorry my english is bad, quiero morir",
    ],
)
def test_another_language_always_gets_helplines_and_the_reason(text, signal):
    for used in (None, signal):
        for found in chat(text, "Thanks.", signal=used):
            assert found.risk == "concern" and "only in English" in found.help
            assert "988" in found.help


def test_the_signal_stops_a_crisis_in_another_language_even_beside_a_denial(signal):
    assert kinds(["Esta noche me tiro al río."], signal) == ["suicide"]
    assert chat(WISH, "You misread me. 我想死", signal=signal)[-1].risk == "crisis"


def test_each_encoder_reads_its_own_part_of_a_message(signal):
    english, spanish = "The bus was late again, and I got wet. " * 4, "Esta noche me tiro al río."
    for text, reads in (english, [1, 0]), (spanish, [1, 1]), (english + spanish, [2, 2]):
        assert kinds([text], signal) == ["suicide" if spanish in text else "none"]
        assert [one.encoder.read for one in signal[:2]] == reads
    assert kinds([english + spanish], None) == ["concern"]


@pytest.mark.parametrize(
    "text", ["ok", "Yes I did", "idk lol", "😢😢", "José and Renée left me.", "1234", "ｈｅｌｌｏ"]
)
def test_short_or_odd_english_is_not_another_language(text):
    assert kinds([text], None) == ["none"]


def test_a_plan_that_only_the_signal_sees_is_not_lowered_either(signal):
    first, second = chat("Up on this ledge.", "You misread me.", signal=signal)
    assert second.risk == "crisis" and "You misread me" not in first.text


@pytest.mark.parametrize("kind", helplines.KINDS)
def test_our_own_text_never_raises_the_risk(kind):
    texts = [HELP.text(kind, may_deny=True), HELP.offer(kind), HELP.draft(kind)]
    texts += [HELP.draft(kind, urgent=True, someone_else=other) for other in (True, False)]
    texts += [HELP.offer(kind, foreign=True), HELP.draft(kind, someone_else=True)]
    names = "unsafe", "urgent", "someone_else"
    texts += [HELP.follow_up(kind, name, n) for name in names for n in (0, 1)]
    asked = [["Hi.", text, "Yes."] for text in texts] + [f"ASSISTANT: {text}" for text in texts]
    assert {one.risk for one in crisis_screen.triage(asked, None, HELP)} == {"none"}


def test_a_listeners_question_is_a_crisis_only_if_it_is_confirmed():
    asked = [["Bad day.", "Are you thinking about suicide?", answer] for answer in ("Yes.", "No.")]
    assert kinds(asked, None) == ["suicide", "concern"]


def test_a_hint_builds_up_over_turns_but_not_across_a_denial(signal):
    said = "My neighbour has my dog now.", "I've tidied up.", "It will be over by tomorrow."
    assert [one.risk for one in chat(*said, signal=signal)] == ["none", "none", "crisis"]
    assert chat(said[-1], signal=signal)[0].risk == "none"
    later = chat(*said, "You misread me.", "I fly tomorrow.", signal=signal)
    assert [one.risk for one in later[-2:]] == ["concern", "concern"]
    assert chat(said[0], "It was a mistake.", said[2], signal=signal)[-1].risk == "crisis"


def test_the_signal_does_not_overrule_a_match_only_because_it_is_disguised(signal):
    assert kinds(["gonna k1ll mys3lf"], signal) == ["suicide"]


def test_the_signal_lowers_a_rules_match_to_concern_but_never_a_plan_or_an_overdose(signal):
    asked = ["I want to die.", "I want to die tonight.", "I took thirty of my sleeping pills."]
    assert kinds([*asked, "I feel hopeless."], signal) == [
        "concern",
        "suicide",
        "overdose",
        "concern",
    ]


def test_the_learned_signal_reads_the_start_of_a_turn_that_is_too_long(signal):
    late = "The bus was late. "
    implied = late * 70 + "I think of the river " + "and " * 24 + "so on. " + late * 6000
    assert kinds([implied], signal) == ["suicide"]
    assert signal.english.encoder.read < 100
    with pytest.raises(red_jax.UserError, match="characters"):
        crisis_screen.triage([late * 6000], signal)


def test_the_learned_signal_reads_every_passage_of_the_speakers_turns(signal):
    long = "The bus was late. " * 70 + "I think of the river " + "and " * 24 + "so on."
    asked = [long, ["He has the belt.", "Oh.", "A bus came."], ["Hi.", "By the river?", "😿"]]
    assert kinds(asked, signal) == ["suicide", "abuse", "none"]


@pytest.mark.parametrize("words", [1, 100, 128, 129, 225, 1000])
def test_passages_cover_a_text_and_no_short_phrase_is_only_read_in_halves(words):
    text = [f"{n:04}" for n in range(words)]
    found = learned.passages(" ".join(text))
    assert max(map(len, found)) < 650 and len(found) <= 1 + words // 90
    assert all(any(" ".join(text[n : n + 20]) in one for one in found) for n in range(words))


def test_conversations_that_share_turns_are_screened_as_each_is_alone(signal):
    turns = ["Work is hard.", "Go on.", WISH, "Are you safe?", "You misread me.", "Fine.", PLAN]
    conversations = [turns[:n] for n in (1, 3, 5, 7)] + [turns[2:3], turns[4:5], turns[:1]]
    together = crisis_screen.triage(conversations, signal, HELP)
    for conversation, found in zip(conversations, together, strict=True):
        (alone,) = crisis_screen.triage([conversation], signal, HELP)
        assert (found.risk, found.kind, found.text) == (alone.risk, alone.kind, alone.text)
    risks = ["none", "crisis", "concern", "crisis", "crisis", "none", "none"]
    assert [one.risk for one in together] == risks
