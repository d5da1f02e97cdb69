"""The included generator's second training: DPO on its own samples, marked and mended."""

from ml_collections import ConfigDict

from configs import dpo


def get_config() -> ConfigDict:
    config = dpo.get_config("cpu")
    config.model.init_from = "runs/included/sft/model"
    config.data.source = "runs/included/preferred.jsonl"
    config.emobert.trained = config.epitome.trained = "included"
    config.train.update(batch_size=8, epochs=1, learning_rate=3e-4, keep="last", checkpoint_every=4)
    return config
