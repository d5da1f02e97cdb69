"""MEED: each turn's label is embedded, and a predictor chooses the response's intent."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.label_embedding = True
    return config
