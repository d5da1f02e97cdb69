"""The included generator's first training: EPIMEED+ on SmolLM2-1.7B, from the written replies."""

from ml_collections import ConfigDict

from red_jax import defaults

_BASE = "HuggingFaceTB/SmolLM2-1.7B-Instruct@31b70e2e869a7173562077fd711b654946d38674"


def get_config() -> ConfigDict:
    config = defaults.generator("cpu")
    config.model.update(init_from=_BASE, lora_rank=4)
    config.model.update(label_embedding=True, communication_embedding=True)
    config.data.update(source="runs/included/written.jsonl", context_length=576, response_length=96)
    config.data.system_prompt = "You are a kind, attentive listener."
    config.emobert.trained = config.epitome.trained = "included"
    config.predictor.enabled = False
    config.loss.update(token_weights="rationale", floor=1.0)
    config.train.update(batch_size=6, epochs=1, learning_rate=2e-3, keep="last", checkpoint_every=4)
    config.decoding.update(rerank=False, beam_size=1)
    return config
