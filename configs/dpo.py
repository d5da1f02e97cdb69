"""Direct preference optimisation of a saved generator, on pairs of replies or on a rating study.

python -m red_jax.train --config=configs/dpo.py \
    --config.model.init_from=runs/chats/model --config.data.source=pairs.jsonl
"""

from ml_collections import ConfigDict

from red_jax import defaults


def get_config(size: str = "auto") -> ConfigDict:
    config = defaults.generator(size)
    config.loss.dpo_beta = 0.1
    # The paper's loss on the chosen reply, without which both replies can become less likely.
    config.loss.update(chosen_weight=0.2, token_weights="rationale", floor=1.0)
    return config
