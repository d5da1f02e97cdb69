"""EPIMEED+ on SmolLM2, on the published split of EmpatheticDialogues."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.update(label_embedding=True, communication_embedding=True, dialogue_state=True)
    config.loss.update(token_weights="rationale", floor=1.0)
    config.decoding.update(rerank=True, method="sample", candidates=8, temperature=0.6)
    config.decoding.update(relevance=2.0, max_length=32)
    if config.size != "tiny":  # Which downloads nothing.
        config.data.update(
            source="empathetic_dialogues_official", context_length=256, pass_length=384
        )
        config.data.response_length = 100
        config.model.update(init_from="HuggingFaceTB/SmolLM2-135M-Instruct", lora_rank=16)
        # A third of an epoch, which two CPU cores can afford.
        config.train.update(batch_size=16, learning_rate=1e-3, max_steps=400, schedule_steps=400)
        config.train.update(validate_every=100, validation_examples=200, checkpoint_every=20)
        config.predictor.update(
            init_from="sentence-transformers/all-MiniLM-L6-v2", context_length=96
        )
        config.predictor.train.update(learning_rate=1e-4)
    return config
