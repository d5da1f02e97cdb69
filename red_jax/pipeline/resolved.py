"""The values that a run chose where its config left them open, such as a recipe's learning rate.

They are stored with the run, so that a later change of the defaults does not change it.
"""

from typing import Any

from flax import traverse_util

from red_jax.config import recipes, settings

_OPEN = (None, "auto")
# These follow the devices of each start.
_HARDWARE_KEYS = ("mesh.data", "mesh.fsdp", "microbatch_rows", "remat", "scan_layers")


def flat(config: settings.AnyRun) -> dict[str, Any]:
    return traverse_util.flatten_dict(config.model_dump(), sep=".")


def update(config: settings.AnyRun, values: dict[str, Any]) -> settings.AnyRun:
    """Returns the config with new values for some dotted keys."""
    return settings.from_config(traverse_util.unflatten_dict(flat(config) | values, sep="."))


def of_stage(
    config: settings.AnyRun, kind: str, schedule: recipes.Schedule, dropout: float
) -> dict[str, Any]:
    """Returns the keys and values with which one network was trained."""
    prefix = "" if kind == config.task else f"{kind}."
    chosen = schedule.model_dump(exclude={"seed"})  # The predictor's is a sum of two keys.
    values = {f"{prefix}train.{key}": value for key, value in chosen.items()}
    values["predictor.dropout" if prefix == "predictor." else f"{prefix}model.dropout"] = dropout
    if prefix and kind in settings.PUBLIC_SETS:
        values[f"{prefix}data.source"] = settings.source_of(config, kind).source
    return values


def resume(
    given: settings.AnyRun, given_before: settings.AnyRun, stored: settings.AnyRun
) -> settings.AnyRun:
    """Fills what is open in `given`, and was open before, with what the run chose then."""
    now, before, chosen = flat(given), flat(given_before), flat(stored)
    if before["train.max_steps"] and not before["train.schedule_steps"]:  # The stop is lifted.
        before["train.max_steps"], chosen["train.max_steps"] = None, chosen["train.schedule_steps"]
    if now["train.epochs"] not in (before["train.epochs"], chosen["train.epochs"]):
        del now["train.max_steps"], now["train.schedule_steps"]  # They follow from it.
    kept = (key for key in now if now[key] in _OPEN and before[key] in _OPEN)
    return update(given, {key: chosen[key] for key in kept if not key.endswith(_HARDWARE_KEYS)})
