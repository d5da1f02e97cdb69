import functools

import jax
import numpy as np
import pytest

from red_jax.config import settings
from red_jax.decoding import responses, weights
from red_jax.decoding.rules import Rules
from red_jax.features import packing
from tests import toys


@pytest.mark.parametrize("task", [toys.task("generator"), toys.decoder_task(lora_rank=2)])
def test_the_layout_for_a_cpu_changes_no_response(task):
    contexts = packing.one_to_a_row(toys.random_examples(3), 16)
    request = responses.Request(contexts, *np.zeros((2, 3), int), np.arange(3, dtype=np.uint32))
    rules, how = Rules(toys.START, toys.END, max_length=6), settings.Decoding(beam_size=3)
    write = jax.jit(functools.partial(responses.write, task.module, rules, how))
    params = toys.params(task)
    plain, fast = write(params, request), write(weights.for_cpu(task.module, params), request)
    np.testing.assert_array_equal(fast.tokens_BKT, plain.tokens_BKT)
    np.testing.assert_allclose(fast.scores_BK, plain.scores_BK, rtol=1e-5)
