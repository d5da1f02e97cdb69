"""Turns `--vary=KEY=A,B` flags into trials, each with a checked config and a folder of its own."""

import csv
import dataclasses
import functools
import itertools
import re
import shlex
from collections.abc import Mapping, Sequence

from etils import epath

from red_jax import errors
from red_jax.config import config_flags, settings
from red_jax.system import storage

_MAX_TRIALS = 1000
_MAX_NAME_LENGTH = 160


@dataclasses.dataclass(frozen=True)
class Trial:
    values: Mapping[str, object]  # Of the keys that vary.
    config: settings.AnyRun
    folder: epath.Path
    flags: tuple[str, ...]  # For `red_jax.train`.


def trials(
    configs: Sequence[str], vary: Sequence[str], fixed: Sequence[str], root: epath.Path
) -> list[Trial]:
    """Returns every combination, or raises for the first bad one, before any has been trained."""
    if not vary and len(configs) == 1:
        raise errors.UserError("Name a key to vary, such as --vary=train.learning_rate=1e-4,3e-4.")
    axes = _axes(vary, fixed)
    every = itertools.product(configs, *axes.values())
    if len(combinations := list(itertools.islice(every, _MAX_TRIALS + 1))) > _MAX_TRIALS:
        raise errors.UserError(f"The grid has over {_MAX_TRIALS:,} trials. Give fewer values.")

    found: dict[str, Trial] = {}
    for config, *texts in combinations:
        path, size = config_flags.locate(config)
        if size in (None, "auto"):
            raise errors.UserError(
                "Every trial must have the same size on any machine, so name it: "
                f"--config={shlex.quote(config.removesuffix(':auto'))}:paper, or :cpu or :tiny."
            )
        own = [f"--config.{key}={text}" for key, text in zip(axes, texts, strict=True)]
        try:
            run = config_flags.load(path, size, [*own, *fixed])
        except errors.UserError as error:
            trial = " ".join([config] * (len(configs) > 1) + own)
            raise errors.UserError(f"{error} (In the trial with {trial}.)") from None
        values: dict[str, object] = {"config": path.stem} if len(configs) > 1 else {}
        if len({config_flags.locate(one)[1] for one in configs}) > 1:
            values["size"] = size
        values |= {key: functools.reduce(getattr, key.split("."), run) for key in axes}
        name = _name(values)
        if name in found:
            raise errors.UserError(
                f"The trial {name} is in the grid twice. List each value once, with a point for "
                "decimals."
            )
        flags = f"--config={config}", f"--workdir={root / name}", *own, *fixed
        found[name] = Trial(values, run, root / name, flags)
    if len(tasks := {trial.config.task for trial in found.values()}) > 1:
        raise errors.UserError(f"One table cannot rank {' and '.join(sorted(tasks))}. Sweep each.")
    return list(found.values())


def _axes(vary: Sequence[str], fixed: Sequence[str]) -> dict[str, list[str]]:
    taken = {key for key, _ in config_flags.overrides(fixed)}
    axes = {}
    for flag in vary:
        key, _, listed = flag.partition("=")
        key = key.strip().removeprefix("config.")
        # Quotation marks keep a comma in a value, and write an empty one.
        texts = next(csv.reader([" ".join(listed.splitlines()).strip()], skipinitialspace=True))
        if not texts or listed.rstrip().endswith(","):
            raise errors.UserError(f"--vary={flag} lacks a value. Write --vary=KEY=A,B,C.")
        if key in taken:
            raise errors.UserError(f"config.{key} is given twice. Either vary it or set it, once.")
        taken.add(key)
        axes[key] = [text.strip() for text in texts]
    return axes


def _name(values: Mapping[str, object]) -> str:
    """Names a trial by its values alone, so a changed grid still finds its finished trials."""
    name = ",".join(f"{key}={value}" for key, value in sorted(values.items()))
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]", "_", name)[:_MAX_NAME_LENGTH]
    return name if safe == name else f"{safe}-{storage.fingerprint(name)[:8]}"
