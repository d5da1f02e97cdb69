import shutil

import numpy as np

from red_jax.checkpoints import parts
from red_jax.corpora import sources
from red_jax.features.featuriser import Window
from red_jax.inference import rationales
from red_jax.pipeline import calibration, labelling
from red_jax.records import Mechanism
from tests import toys

TEXT = "So sorry. Nice day."
OFFSETS_N2 = np.array([(0, 2), (3, 8), (8, 9), (10, 14), (15, 18), (18, 19)])


def evidence(above_0, marked_N=(0.9, 0.4, 0.4, 0.1, 0.6, 0.1)):
    responses = rationales.Responses([TEXT], [Window(0, None, OFFSETS_N2)])
    return rationales.Evidence(responses, np.array([[1 - above_0, above_0, 0]]), np.array(marked_N))


def test_a_decision_sets_when_there_is_a_level_and_whether_whole_sentences_are_marked():
    plain, eager = parts.Decision(), parts.Decision(level_threshold=0.3, whole_sentences=True)
    assert evidence(0.4).decide(plain) == [Mechanism()]
    assert evidence(0.6).decide(plain) == [Mechanism(1, ((0, 2), (15, 18)))]
    assert evidence(0.4).decide(eager) == [Mechanism(1, ((0, 9),))]
    assert evidence(0.4, [0.1] * 3 + [0.2] * 3).decide(eager) == [Mechanism(1, ((10, 19),))]


def test_a_response_has_its_windows_highest_level_and_the_rationales_of_those_above_0():
    pieces = [(0, OFFSETS_N2[:3]), (0, OFFSETS_N2[3:]), (1, OFFSETS_N2[:0]), (2, OFFSETS_N2[:3])]
    windows = [Window(owner, None, own) for owner, own in [*pieces, (2, OFFSETS_N2[3:])]]
    level_WC = np.array([[6, 3, 1], [1, 2, 7], [2, 8, 0], [9, 1, 0], [5, 4, 1]]) / 10
    found = rationales.Evidence(
        rationales.Responses([TEXT, "", TEXT], windows), level_WC, np.ones(12)
    )
    for how in parts.Decision(), parts.Decision(whole_sentences=True):
        assert found.decide(how) == [Mechanism(2, ((10, 19),)), Mechanism(1), Mechanism()]
        assert found.decide(how, least_level=1)[2] == Mechanism(1, ((0, 19),))
        assert found.probabilities(how).tolist() == [0.7, 0.8, 0.5]


def test_rationales_are_never_bought_with_worse_levels():
    true = [Mechanism(1, ((0, 9),))] * 3 + [Mechanism()] * 3
    own = [evidence(p) for p in (0.9, 0.35, 0.15, 0.16, 0.17, 0.18)], true
    greedy = parts.Decision(level_threshold=0.1, whole_sentences=True)
    assert calibration.measure(greedy, *own)[0] == 1
    chosen = calibration.choose(calibration.candidates(np.arange(3)), *own)
    assert chosen.level_threshold == 0.3 and calibration.measure(chosen, *own)[0] == 2 / 3


def test_a_rare_level_that_is_never_the_likeliest_is_found_by_weighting_it():
    levels_NC = np.array([[0.9, 0.01, 0.09], [0.1, 0.3, 0.6], [0.1, 0.02, 0.88]])
    found = [evidence(0)._replace(level_WC=level_C[None]) for level_C in levels_NC]
    own = found, [Mechanism(level) for level in range(3)]
    chosen = calibration.choose(calibration.candidates(np.repeat([0, 1, 2], [79, 4, 79])), *own)
    assert chosen == parts.Decision(level_weights=(1, 4, 1))
    assert [one.decide(chosen)[0].level for one in found] == [0, 1, 2]


def test_calibration_stores_a_decision_for_each_mechanism(workdir, tmp_path):
    folder = shutil.copytree(workdir / "model" / "epitome", tmp_path / "epitome")
    assert not parts.read(folder).spec.decisions
    dialogues = labelling.Dialogues("", lambda: sources.read("starter_v1"))
    calibration.calibrate(folder, dialogues, toys.devices())
    assert len(parts.read(folder).spec.decisions) == 3
