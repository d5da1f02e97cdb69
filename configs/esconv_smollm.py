"""EPIMEED+ on SmolLM2, with ESConv's strategies. ESConv is for academic research only."""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.model.update(label_embedding=True, communication_embedding=True, dialogue_state=True)
    config.loss.update(token_weights="rationale", floor=1.0)
    config.decoding.update(
        rerank=False, beam_size=4, no_repeat_ngram=3, min_length=14, max_length=48
    )
    if config.size != "tiny":  # Which downloads nothing.
        config.data.update(source="esconv", situation=True, context_length=384, pass_length=512)
        config.data.response_length = 100
        config.model.update(init_from="HuggingFaceTB/SmolLM2-135M-Instruct", lora_rank=16)
        config.train.update(batch_size=8, learning_rate=1e-3, epochs=1)
        config.train.update(validate_every=100, validation_examples=96, checkpoint_every=20)
        # The predictor of esconv_strategy.py.
        config.predictor.update(
            init_from="sentence-transformers/all-MiniLM-L6-v2", context_length=96
        )
        config.predictor.train.update(batch_size=32, learning_rate=1e-4, epochs=2)
        config.predictor.train.update(validate_every=192, validation_examples=0)
    return config
