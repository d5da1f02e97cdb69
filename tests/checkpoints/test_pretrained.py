"""Starting weights. That they compute what Transformers does is shown in parity/."""

import json

import numpy as np
import pytest

from red_jax import errors
from red_jax.checkpoints import encoder_weights, pretrained
from tests import llama_files, toys


def test_an_encoder_starts_every_encoder_and_leaves_new_embeddings_silent():
    start = toys.params(toys.task("emobert"))
    fresh = toys.task("generator").module.initial_params(0)
    generator = encoder_weights.overlay(fresh, start, "start")
    embeddings = generator["encoder"]["embeddings"]
    assert embeddings["token"]["embedding"] is start["encoder"]["embeddings"]["token"]["embedding"]
    assert not embeddings["label"]["embedding"].any()
    assert generator["output_table"] is fresh["output_table"]

    epitome = encoder_weights.overlay(toys.params(toys.task("epitome"), spread=1.0), start, "start")
    for name in ("speaker_encoder", "reactions_encoder", "explorations_encoder"):
        np.testing.assert_equal(epitome[name], start["encoder"])


@pytest.mark.parametrize("change", [{"layers": 2}, {"hidden": 8}])
def test_weights_that_do_not_cover_the_encoder_are_refused(change):
    with pytest.raises(errors.UserError, match="start has no encoder/layer_"):
        encoder_weights.overlay(
            toys.params(toys.task("emobert", **change)), toys.params(toys.task("emobert")), "start"
        )


@pytest.mark.parametrize(
    ("config", "weights", "message"),
    [
        ({"model_type": "gpt2"}, "model.safetensors", "Only these load: bert, roberta, bart"),
        ({"model_type": "bert", "hidden_act": "relu"}, "model.safetensors", "hidden_act='relu'"),
        ({"model_type": "roberta"}, "model.safetensors", "has no 'max_position_embeddings'"),
    ],
)
def test_a_checkpoint_that_our_layers_cannot_compute_is_refused(tmp_path, config, weights, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / weights).touch()
    with pytest.raises(errors.UserError, match=message):
        pretrained.find(str(tmp_path), "emobert")


def test_pickled_weights_are_never_read(tmp_path):
    (llama_files.write(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(errors.UserError, match=r"no model\.safetensors"):
        pretrained.find(str(tmp_path), "generator").read_params()
