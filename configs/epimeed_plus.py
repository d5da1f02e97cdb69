"""EPIMEED+: EPIMEED, trained to favour the tokens that EPITOME marks as empathetic."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.label_embedding = True
    config.model.communication_embedding = True
    config.loss.token_weights = "rationale"
    config.loss.floor = 0.0  # The paper's formula: a token outside every rationale teaches nothing.
    return config
