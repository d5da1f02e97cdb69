"""Pools the models that differ only in their seed, as a mean and a standard deviation."""

import collections
import json
import re
import statistics
from collections.abc import Mapping, Sequence

from red_jax.checkpoints import saved_model
from red_jax.evaluation.reports import tables

_SEED = re.compile(r",train\.seed=\d+|^train\.seed=\d+,")  # In the name of a sweep's trial.


def groups(models: Mapping[str, saved_model.SavedModel]) -> dict[str, list[str]]:
    """Returns the names of each config's models, if it has several seeds."""
    alike: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for name, model in models.items():
        train = dict(model.config["train"])
        seed = train.pop("seed")
        alike[json.dumps(model.config | {"train": train}, sort_keys=True)].setdefault(seed, name)
    several = [[*names.values()] for names in alike.values() if len(names) > 1]
    return {_name(names): names for names in several}


def pool(values: Sequence[float | None]) -> dict[str, float] | None:
    """Returns `mean` and the sample's `deviation`, unless a seed lacks the figure."""
    if len(known := [value for value in values if value is not None]) < len(values):
        return None
    return {"mean": statistics.mean(known), "deviation": statistics.stdev(known)}


def cell(values: Sequence[float | None]) -> tables.Cell:
    if len(values) == 1:
        return values[0]
    found = pool(values)
    return " ± ".join(tables.show(float(x)) for x in found.values()) if found else None


def _name(names: Sequence[str]) -> str:
    shared = {_SEED.sub("", name) for name in names}
    return shared.pop() if len(shared) == 1 else " + ".join(names)
