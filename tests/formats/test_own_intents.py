"""A model with own intents, a situation, passes and calibration. Every release must pass this."""

import collections
import json
import pathlib
import zlib

import numpy as np
import pytest

import red_jax
from red_jax.checkpoints import parts
from red_jax.corpora import jsonl
from tests import toys

STORED = pathlib.Path(__file__).with_name("2-own-intents")
ASKED = [
    one | {"turns": one["turns"][:3]}
    for one in toys.json_lines((STORED / "dialogues.jsonl").read_text("utf-8"))
]


def test_the_saved_model_gives_the_same_intents_scores_and_labels():
    expected = json.loads((STORED / "expected.json").read_text("utf-8"))
    model = red_jax.load(STORED / "model")
    for asked, intents, score in zip(ASKED, expected["intents"], expected["scores"], strict=True):
        assert model.probabilities(asked)["intent"] == pytest.approx(intents, abs=1e-4)
        assert model.score(asked, "Try a rest.").log_probability == pytest.approx(score, abs=1e-3)
    assert model.label(ASKED, relabel=True) == expected["labelled"]


def test_a_resumed_run_gets_the_passes_that_format_2_made():
    """The checksum is of the rows that its release gave, each with its start token."""
    featuriser = parts.read(STORED / "model" / "generator").featuriser()
    dialogues = list(jsonl.read(STORED / "dialogues.jsonl"))
    rows = [
        np.concatenate([one.context["id"], one.response["id"], one.response["segment"]]).tolist()
        for one in featuriser.responses(dialogues, collections.Counter())
    ]
    assert zlib.crc32(str(rows).encode()) == 3180939944
