"""EPIMEED+ on a pretrained decoder, SmolLM2, with LoRA. It is small, and trains in minutes."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.label_embedding = True  # A decoder reads these two controls as text.
    config.model.communication_embedding = True
    config.loss.token_weights = "rationale"
    config.loss.floor = 1.0
    config.decoding.update(rerank=True, method="sample", candidates=8, temperature=0.6)
    config.decoding.relevance = 2.0
    if config.size != "tiny":  # Which downloads nothing.
        parameters = "360M" if config.size == "paper" else "135M"
        config.model.update(init_from=f"HuggingFaceTB/SmolLM2-{parameters}-Instruct", lora_rank=16)
        config.data.source = "starter_short"
    return config
