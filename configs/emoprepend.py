"""EmoPrepend: a plain encoder-decoder, with the speaker's emotion written before the context."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.label_prefix = 1
    return config
