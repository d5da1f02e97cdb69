"""EPITOME labelling with roberta-base: ours against three separate PyTorch bi-encoders."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import pytorch, timing
from red_jax import labels
from red_jax.checkpoints import encoder_weights
from red_jax.config import config_flags, settings
from red_jax.features.examples import Example
from red_jax.inference import labellers
from red_jax.inference.network import Network
from red_jax.pipeline import corpus, plans
from red_jax.runtime.hardware import Hardware
from red_jax.system import streams

_PAIRS = 2048 if pytorch.ON_GPU else 32
_BASELINE_BATCH = 128 if pytorch.ON_GPU else 8  # On a CPU, larger batches only add padding.


def benchmark(hardware: Hardware) -> timing.Benchmark:
    config = config_flags.load(*config_flags.locate("configs/epitome.py:paper"), [])
    assert isinstance(config, settings.EpitomeRun)
    prepared = corpus.prepare(settings.Source(source="epitome"))
    plan = plans.labeller(config, "paper", prepared)
    assert plan.start is not None
    pairs = [d.turns for d in itertools.islice(prepared.dialogues(), _PAIRS)]
    posts, responses = ([turns[side].text for turns in pairs] for side in (0, 1))

    fresh = plan.part.module().initial_params(0)
    params = encoder_weights.overlay(fresh, plan.start.read_params(), plan.start.name)
    ours = labellers.Epitome(Network(plan.part, hardware.replicate(params), hardware))

    # The baseline gets the same windows, already tokenised, and builds no spans.
    windows = plan.part.featuriser().windows(responses, posts)
    tokens = sum({window.owner: len(window.example.context) for window in windows}.values())
    tokens += len(labels.MECHANISMS) * sum(len(window.example.response) for window in windows)
    baseline = functools.partial(_baseline, plan.start.name, [one.example for one in windows])
    implementations = {
        timing.OURS: lambda: ours(posts, responses),
        **pytorch.eager_and_compiled("pytorch", baseline),
    }
    flops = tokens * timing.encoder_flops(plan.part.sizes)
    return timing.Benchmark("label", "pairs", len(pairs), flops, implementations)


class BiEncoder(torch.nn.Module):
    """One mechanism's model, as the thesis describes it (3.2.1)."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.speaker, self.listener = copy.deepcopy(encoder), copy.deepcopy(encoder)
        self.level = torch.nn.Linear(encoder.config.hidden_size, labels.MAX_LEVEL + 1)
        self.rationale = torch.nn.Linear(encoder.config.hidden_size, 1)

    def forward(self, post: Any, response: Any) -> tuple[Any, Any]:
        visible = post != pytorch.PAD
        post = self.speaker(post, attention_mask=visible)[0]
        x = self.listener(response, attention_mask=response != pytorch.PAD)[0]
        x = x + torch.nn.functional.scaled_dot_product_attention(x, post, post, visible[:, None])
        return self.level(x[:, 0]).argmax(-1), self.rationale(x) > 0


def _baseline(name: str, windows: Sequence[Example], compiled: bool) -> Callable[[], None]:
    encoder = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    models = [
        pytorch.forward(pytorch.for_inference(BiEncoder(encoder)), compiled)
        for _ in labels.MECHANISMS
    ]
    order = np.argsort([len(window.context) + len(window.response) for window in windows])
    batches = [
        [pytorch.padded([windows[i][side]["id"].tolist() for i in batch]) for side in (0, 1)]
        for batch in streams.chunks(order, _BASELINE_BATCH)
    ]

    def run() -> None:
        with torch.inference_mode():
            for model, batch in itertools.product(models, batches):
                model(*batch)
        pytorch.finish()

    return run
