"""Predicts ESConv's next strategy, from MiniLM. ESConv is for academic research only."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.predictor(size)
    config.model.update(label_embedding=True, communication_embedding=True, dialogue_state=True)
    if config.size != "tiny":  # Which downloads nothing.
        config.data.update(source="esconv", context_length=96)
        config.model.init_from = "sentence-transformers/all-MiniLM-L6-v2"
        config.train.update(batch_size=32, learning_rate=1e-4, epochs=2)
        config.train.update(validate_every=192, validation_examples=0)
    return config
