import numpy as np
import pytest

from red_jax.checkpoints import embeddings, parts, pretrained
from red_jax.features.featuriser import Features
from tests import toys


@pytest.mark.parametrize("width", [8, 30])
def test_words_that_are_alike_in_the_source_start_alike_at_any_width(width):
    theirs, ours = toys.tokenizer("wordpiece"), toys.tokenizer("sentencepiece")
    task = toys.task("emobert", vocabulary=theirs.size)
    params, sizes = toys.params(task), task.module.architecture
    table = params["encoder"]["embeddings"]["token"]["embedding"]
    table[theirs.pieces()["you"]] = table[theirs.pieces()["the"]]
    source = pretrained.Checkpoint("toy", sizes, theirs, lambda: params)
    limits = Features(context_length=8, response_length=8)
    part = parts.Part(parts.Spec(kind="generator", architecture=sizes, features=limits), ours)

    found_VD = embeddings.transfer(source, part, np.zeros((ours.size, width)))
    you, the, other = (found_VD[ours.pieces()[f"\u2581{word}"]] for word in ("you", "the", "and"))
    np.testing.assert_allclose(you, the, atol=1e-6)
    assert np.abs(you - other).max() > 0.01
