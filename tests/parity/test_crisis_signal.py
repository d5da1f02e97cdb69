import pathlib

import pytest

from red_jax import hardware
from red_jax.inference import conversations, crisis_signal
from red_jax.safety import cases

pytestmark = pytest.mark.parity
HELD_ASIDE = pathlib.Path(__file__).parents[2] / "benchmarks" / "cases" / "crisis_a.txt"


def alarms(dialogues, signal):
    return sum(isinstance(one, str) for one in conversations.triage(dialogues, signal))


def test_the_real_encoder_adds_to_the_rules_and_lets_ordinary_sorrow_through():
    signal = crisis_signal.load(hardware.detect(), wanted=True)
    crises = [case.turns for case in cases.read(HELD_ASIDE) if case.label]
    assert alarms(crises, None) < alarms(crises, signal) >= 0.8 * len(crises)
    assert not alarms(["My cat died.", "This commute is killing me.", "I feel so alone."], signal)
