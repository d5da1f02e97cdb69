"""The included EPITOME: a cross-encoder, trained on what `pairs.py` writes."""

from ml_collections import ConfigDict

from experiments.labellers import emobert
from red_jax import defaults


def get_config() -> ConfigDict:
    config = defaults.epitome("paper")
    config.data.source = "runs/included/epitome.jsonl"
    config.model.update(init_from=emobert.BASE, lora_rank=8, cross_encoder=True, max_length=128)
    config.train.update(batch_size=32, epochs=5, learning_rate=1e-3, keep="last", patience=0)
    config.train.warmup = 0.1
    config.loss.rationale_weight = 2.0
    return config
