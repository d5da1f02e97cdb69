"""Decoders with and without LoRA, and sharded checkpoints. Every later release must pass this."""

import dataclasses
import json
import pathlib

import pytest

import red_jax
from tests.formats import resuming
from tests.formats.test_format_1 import DIALOGUES

STORED = pathlib.Path(__file__).with_name("2")
ALL_WEIGHTS = STORED.with_name("2-all-weights")
FORMAT_3 = STORED.with_name("3-decoder")


def expected_of(stored):
    return json.loads((stored / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize(
    ("stored", "how", "recorded"),
    [
        (STORED, {"beam_size": 4}, expected_of(STORED)["replies"]),
        (STORED, {}, expected_of(ALL_WEIGHTS)["sampled"]["2/run/best"]),
        (ALL_WEIGHTS, {"beam_size": 4}, expected_of(ALL_WEIGHTS)["replies"]),
        (FORMAT_3, {"beam_size": 4, "max_length": 6}, expected_of(FORMAT_3)["replies"]),
    ],
)
def test_the_saved_decoder_gives_the_same_replies(stored, how, recorded):
    replies = red_jax.load(stored / "run" / "best").replies(
        DIALOGUES, raw=True, rerank=False, **how
    )
    for reply, expected in zip(replies, recorded, strict=True):
        found = dataclasses.asdict(reply)
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("stored", [STORED, ALL_WEIGHTS, FORMAT_3], ids=lambda path: path.name)
def test_the_sharded_checkpoint_resumes_on_one_device_to_the_same_loss(command, stored, tmp_path):
    loss = resuming.loss_at_step_110(command, stored, tmp_path)
    assert loss == pytest.approx(expected_of(stored)["loss at step 110"], rel=1e-3)
