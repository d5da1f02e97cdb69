import shutil

import numpy as np

from red_jax.checkpoints import parts
from red_jax.corpora import sources
from red_jax.inference import rationales
from red_jax.pipeline import calibration, labelling
from red_jax.records import Mechanism
from tests import toys

TEXT = "So sorry. Nice day."
OFFSETS_N2 = np.array([(0, 2), (3, 8), (8, 9), (10, 14), (15, 18), (18, 19)])


def evidence(above_0, marked_N=(0.9, 0.4, 0.4, 0.1, 0.6, 0.1)):
    level_C = np.array([1 - above_0, above_0, 0])
    return [rationales.Evidence(level_C, np.array(marked_N), OFFSETS_N2)]


def test_a_decision_sets_when_there_is_a_level_and_whether_whole_sentences_are_marked():
    plain, eager = parts.Decision(), parts.Decision(level_threshold=0.3, whole_sentences=True)
    assert rationales.decide(TEXT, evidence(0.4), plain) == Mechanism()
    assert rationales.decide(TEXT, evidence(0.6), plain) == Mechanism(1, ((0, 2), (15, 18)))
    assert rationales.decide(TEXT, evidence(0.4), eager) == Mechanism(1, ((0, 9),))
    unsure = evidence(0.4, [0.1] * 3 + [0.2] * 3)
    assert rationales.decide(TEXT, unsure, eager) == Mechanism(1, ((10, 19),))


def test_rationales_are_never_bought_with_worse_levels():
    true = [Mechanism(1, ((0, 9),))] * 3 + [Mechanism()] * 3
    own = [TEXT] * 6, [evidence(p) for p in (0.9, 0.35, 0.15, 0.16, 0.17, 0.18)], true
    greedy = parts.Decision(level_threshold=0.1, whole_sentences=True)
    assert calibration.measure(greedy, *own)[0] == 1
    chosen = calibration.choose(calibration.candidates(np.arange(3)), *own)
    assert chosen.level_threshold == 0.3 and calibration.measure(chosen, *own)[0] == 2 / 3


def test_a_rare_level_that_is_never_the_likeliest_is_found_by_weighting_it():
    levels_NC = np.array([[0.9, 0.01, 0.09], [0.1, 0.3, 0.6], [0.1, 0.02, 0.88]])
    found = [[evidence(0)[0]._replace(level_C=level_C)] for level_C in levels_NC]
    own = [TEXT] * 3, found, [Mechanism(level) for level in range(3)]
    chosen = calibration.choose(calibration.candidates(np.repeat([0, 1, 2], [79, 4, 79])), *own)
    assert chosen == parts.Decision(level_weights=(1, 4, 1))
    assert [rationales.decide(TEXT, one, chosen).level for one in found] == [0, 1, 2]


def test_calibration_stores_a_decision_for_each_mechanism(workdir, tmp_path):
    folder = shutil.copytree(workdir / "model" / "epitome", tmp_path / "epitome")
    assert not parts.read(folder).spec.decisions
    dialogues = labelling.Dialogues("", lambda: sources.read("starter_v1"))
    calibration.calibrate(folder, dialogues, toys.devices())
    assert len(parts.read(folder).spec.decisions) == 3
