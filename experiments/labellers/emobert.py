"""The included EmoBERT: adapters on RoBERTa, trained on the public labels."""

from ml_collections import ConfigDict

from red_jax import defaults

BASE = "FacebookAI/roberta-base@e2da8e2f811d1448a5b465c236feacd80ffbac7b"


def get_config() -> ConfigDict:
    config = defaults.emobert("paper")
    config.data.source = "empathetic_intents"
    config.model.update(init_from=BASE, lora_rank=8)
    config.train.update(batch_size=64, epochs=3, learning_rate=1e-3, keep="last", patience=0)
    return config
