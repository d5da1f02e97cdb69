"""EPIMEED: MEED, with each turn's EPITOME communication level embedded too."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.label_embedding = True
    config.model.communication_embedding = True
    return config
