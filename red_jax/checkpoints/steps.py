"""Reads the weights of one step of a run. It changes nothing, so the run may still be going."""

import functools
import os
import re
from collections.abc import Callable

from red_jax import errors
from red_jax.checkpoints import parts, saved_model
from red_jax.models.inputs import Params
from red_jax.system import folders

_CHECKPOINTS = "checkpoints"


def split(path: str | os.PathLike[str], step: int | None) -> tuple[str, int | None]:
    """Reads `WORKDIR/checkpoints/STEP` as a work folder and a step."""
    named = re.fullmatch(rf"(.*/)?{_CHECKPOINTS}/([0-9]+)/?", os.fspath(path))
    if named and step is None and not folders.at(path).has(saved_model.MANIFEST):
        return named[1] or ".", int(named[2])
    return os.fspath(path), step


def reader(path: str, saved: saved_model.SavedModel, step: int) -> Callable[[Params], Params]:
    """Returns a function from shapes to the weights that the config's own task had at a step."""
    kept = saved.part(saved.config["task"]) / parts.WEIGHTS
    work, name = folders.at(path), f"{_CHECKPOINTS}/{step}"
    if str(step).isdigit() and (kept / str(step)).is_dir():
        return functools.partial(_read, str(kept / str(step)))
    if work.has(f"{name}/{folders.STEP_MARKER}"):
        return lambda shapes: _read(str(work.place / name), {"params": shapes})["params"]
    newest = (work.place / _CHECKPOINTS).iterdir() if work.has(_CHECKPOINTS) else []
    steps = sorted({int(one.name) for one in (*kept.glob("*"), *newest) if one.name.isdigit()})
    raise errors.UserError(
        f"{path} has no checkpoint of step {step!r}. It has: {', '.join(map(str, steps))}. "
        "A work folder keeps only its newest checkpoints and its best weights."
    )


def _read(address: str, shapes: Params) -> Params:
    folder = folders.local(address).resolve()
    try:
        return parts.read_arrays(folder, shapes, partial=True)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise errors.UserError(
            f"The checkpoint {address} is damaged, or its run has just deleted it "
            f"({errors.first_line(error)}). Choose another step."
        ) from error
