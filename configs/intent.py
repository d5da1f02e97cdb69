"""The intent predictor of EPIMEED, on its own. Without the communication embedding it is MEED's."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.predictor(size)
    config.model.label_embedding = True
    config.model.communication_embedding = True
    return config
