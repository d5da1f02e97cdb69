"""EPITOME from roberta-base, with the rules for its levels and rationales chosen on validation."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.epitome(size)
    config.model.update(calibrate=True, shared_response_encoder=True)
    if config.size != "tiny":  # Which downloads nothing.
        config.data.source = "epitome"
        # Over a quarter of the responses are longer than the 64 tokens that the paper reads.
        config.model.update(init_from="FacebookAI/roberta-base", max_length=128)
        config.train.update(batch_size=16, learning_rate=3e-5, epochs=3, warmup=0.05)
        config.train.checkpoint_every = 50
    return config
