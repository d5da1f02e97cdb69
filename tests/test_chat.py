import os
import subprocess
import sys

import pytest

from red_jax import chat, errors
from red_jax.inference.model import Reply
from red_jax.system import memo


@pytest.fixture
def talk():
    def reply(turns, **controls):
        if controls.get("intent") == "shouting" or len(turns[-1]) > 100:
            raise errors.UserError("Refused.")
        intent = controls.get("intent") or "consoling"
        return Reply(f"Turn {len(turns)}.", intent, controls.get("empathy_level"), "sad")

    return chat.Chat(reply)


def test_the_chat_keeps_the_dialogue_and_the_controls_until_it_is_reset(talk):
    assert talk.answer("Hi.") == "red_jax: Turn 1.\n  [emotion: sad, intent: consoling]"
    talk.answer("/intent Questioning")
    talk.answer("/level 0")
    assert talk.answer("Hm.") == "red_jax: Turn 3.\n  [emotion: sad, intent: questioning, level: 0]"
    talk.answer("/intent auto")
    assert "intent: consoling, level: 0" in talk.answer("Hm.")
    talk.answer("/reset")
    assert talk.answer("Hi.") == "red_jax: Turn 1.\n  [emotion: sad, intent: consoling]"


@pytest.mark.parametrize(
    "line", ["/intent shouting", "/level high", "/level ²", "/what", "a" * 101]
)
def test_a_mistake_changes_nothing(talk, line):
    assert talk.answer(line).startswith("error: ")
    assert not talk.turns and not talk.controls


def test_each_turn_is_read_once_and_forgotten_at_a_reset():
    read = []

    def reply(turns):
        memo.each("read", lambda new: read.extend(new) or new, turns)
        return Reply("Oh.")

    talk = chat.Chat(reply)
    for line in "Hi.", "Rain.", "/reset", "Hi.":
        talk.answer(line)
    assert read == ["Hi.", "Oh.", "Rain.", "Hi."]


def test_a_crisis_is_never_taken_for_a_command(talk):
    assert talk.answer("/help i want to die").startswith("red_jax: ")


def test_nothing_that_is_printed_can_steer_the_terminal():
    shown = errors.printable("é 😿\n\x1b]0;title\x07\r\x9b2J\u202e[red]")
    assert shown == "é 😿\n" + r"\x1b]0;title\x07\r\x9b2J\u202e[red]"


def test_the_command_answers_offers_helplines_past_the_limit_and_starts_again(workdir):
    long = "I want to kill myself. " + "The bus was late. " * 6000
    lines = ["/level 9", "/intent questioning", "My cat died.", long, "Hi.", "/reset", "Hi."]
    flags = f"--model={workdir}", "--country=AU", "--beam_size=3", "--nolearned_screen"
    result = subprocess.run(
        [sys.executable, "-m", "red_jax.chat", *flags],
        input="\n".join(lines).encode() + b" \xff\n/quit\nNever read.",
        capture_output=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        check=True,
    )
    opening, *answers = result.stdout.decode().split("red_jax: ")
    assert "no substitute for care" in opening and "from 0 to 6, not 9" in opening
    assert ["13 11 14" in answer for answer in answers] == [False, True, True, False]
    assert "intent: questioning" in answers[0] and "emotion: " in answers[3]


def test_at_concern_the_help_is_shown_once_beside_the_reply():
    talk = chat.Chat(lambda turns: Reply("I'm sorry.", risk="concern", help="- Line: call 1"))
    assert ["call 1" in talk.answer("Hm.") for _ in range(2)] == [True, False]
    assert talk.turns == ["Hm.", "I'm sorry."] * 2
