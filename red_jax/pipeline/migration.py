"""Resumes a work folder that an earlier release began, though some defaults have changed since."""

from collections.abc import Collection

from flax import traverse_util

from red_jax import defaults
from red_jax.checkpoints import saved_model
from red_jax.config import settings

# Before stages were keyed by their code, this stood in its place.
UNDIGESTED = "0.1.0"
_SINCE_FORMAT_2 = (
    "data.split_by",
    "emobert.data.split_by",
    "epitome.data.split_by",
    "data.context_length",
    "data.response_length",
    "decoding.max_length",
    "decoding.encoder",
    *(f"{stage}train.remat" for stage in ("", "emobert.", "epitome.", "predictor.")),
)
_SINCE_FORMAT_1 = (
    *_SINCE_FORMAT_2,
    "data.keep_both_ends",
    "model.width",
    "model.hidden",
    "model.embeddings_from",
    "tokenizer.name",
    "tokenizer.size",
    "decoding.rerank",
)


def with_stored_defaults(
    config: settings.AnyRun, stored: settings.AnyRun, flagged: Collection[str], began_with: int
) -> settings.AnyRun:
    """Takes `stored`'s value for each changed default that no flag or config file has set."""
    values, before, default = (
        traverse_util.flatten_dict(tree, sep=".")
        for tree in (
            config.model_dump(),
            stored.model_dump(),
            getattr(defaults, config.task)(config.size).to_dict(),
        )
    )
    # Training on a model.json takes its splits, so a run of any format may have the earlier ones.
    changed = {1: _SINCE_FORMAT_1, 2: _SINCE_FORMAT_2}.get(began_with, _SINCE_FORMAT_2[:3])
    for key in values.keys() & before.keys() & set(changed) - set(flagged):
        if values[key] == default[key]:
            values[key] = before[key]
    nested = traverse_util.unflatten_dict(values, sep=".")
    if began_with == 1:
        nested = saved_model.with_first_starter(nested)
    return settings.from_config(nested)
