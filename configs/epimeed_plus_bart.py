"""EPIMEED+ started from BART, with every token counting. It has 140M parameters."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.label_embedding = True
    config.model.communication_embedding = True
    config.loss.token_weights = "rationale"
    config.loss.floor = 1.0
    if config.size != "tiny":  # Which downloads nothing.
        config.model.init_from = "facebook/bart-base"
        config.train.update(learning_rate=5e-5, warmup=0.05, final_rate=0.1)
    if config.size == "paper":
        config.train.update(batch_size=128, epochs=3)
    elif config.size == "small":
        config.train.update(batch_size=32, epochs=1, validation_examples=500)
    return config
