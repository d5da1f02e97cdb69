"""Asynchronous Orbax checkpoints: a folder for each step, with `arrays` and JSON `facts`."""

import logging
import pathlib
import shutil
from typing import Any

import orbax.checkpoint as ocp

from red_jax import errors

_LOG = logging.getLogger(__name__)


class Shelf:
    """Keeps the two newest steps. A step's folder gets its name only once it is whole."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder.resolve()
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, step: int, arrays: Any, facts: dict[str, Any]) -> None:
        """Returns as soon as the arrays have been copied, and writes them in the background."""
        items = {"arrays": ocp.args.StandardSave(arrays), "facts": ocp.args.JsonSave(facts)}
        self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def newest_facts(self) -> dict[str, Any] | None:
        step = self._manager.latest_step()
        return None if step is None else self._restore(step, facts=ocp.args.JsonRestore())["facts"]

    def newest_arrays(self, target: Any) -> Any | None:
        """Restores the newest step that can be read, laid out on devices as `target` says."""
        damaged: dict[int, str] = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                arrays = self._restore(step, arrays=ocp.args.StandardRestore(target))["arrays"]
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                damaged[step] = errors.first_line(error)
                continue
            for newer, cause in damaged.items():
                _LOG.warning("Checkpoint %d is damaged (%s). Using %d.", newer, cause, step)
                shutil.rmtree(self._folder / str(newer))
                self._manager.reload()
            return arrays
        if damaged:
            raise errors.UserError(
                f"No checkpoint in {self._folder} can be read ({damaged[max(damaged)]}). "
                "Restore the folder from a copy, or choose another --workdir."
            )
        return None

    def wait(self) -> None:
        self._manager.wait_until_finished()

    def close(self) -> None:
        self._manager.close()

    def _restore(self, step: int, **items: Any) -> Any:
        return self._manager.restore(step, args=ocp.args.Composite(**items))
