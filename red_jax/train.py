"""Trains a config through every stage that it needs. The same command resumes it.

python -m red_jax.train --config=configs/epimeed_plus.py[:SIZE] [--config.KEY=VALUE ...]
python -m red_jax.train --config=DIR/model.json [--config.KEY=VALUE ...]
"""

import logging
import pathlib
import shlex
from collections.abc import Sequence

from absl import flags

from red_jax import cli, errors
from red_jax.cli import host_flags
from red_jax.config import config_flags
from red_jax.system import folders

_CONFIG = flags.DEFINE_string(
    "config", None, "FILE[:SIZE], at size paper, cpu, small or tiny; or a saved model's model.json."
)
_WORKDIR = flags.DEFINE_string("workdir", None, "A folder or a gs:// path. By default, runs/NAME.")
_PROFILE = flags.DEFINE_bool("profile", False, "Write a profiler trace to WORKDIR/tensorboard.")
_DRY_RUN = flags.DEFINE_bool(
    "dry_run", False, "Print the recipe, the share of text that is cut and the memory, and stop."
)
flags.adopt_module_key_flags(host_flags)


def main(words: Sequence[str]) -> None:
    if not _CONFIG.value:
        raise errors.UserError("Name a config, such as --config=configs/epimeed_plus.py.")
    path, size = config_flags.locate(_CONFIG.value)
    again = config_flags.is_manifest(path)
    if again and size:
        raise errors.UserError(f"A saved model has its own size. Leave out :{size}.")
    name = f"{_run_name(_CONFIG.value)}_again" if again else path.stem
    folder = folders.at(_WORKDIR.value or f"runs/{name}")
    with host_flags.joined():
        # JAX takes seconds to import, so the flags are checked first.
        from red_jax.pipeline import migration, plans, retraining, stages, workdir
        from red_jax.runtime import hardware, hosts

        hardware.prepare_process()
        record, flagged = workdir.read(folder), dict(config_flags.overrides(words))
        if again:
            config = retraining.load(_CONFIG.value, words)
        elif record:
            config = config_flags.load(path, size or record["config"]["size"], words)
        else:
            config = config_flags.load(path, size, words)
            plans.refuse_idle_keys(config, flagged)
        config = migration.with_stored_defaults(record, config, flagged)
        if _DRY_RUN.value:
            print(stages.dry_run(config, folder))
            return
        model = stages.run(config, folder, profile=_PROFILE.value)
    command = (
        "generate --text='I feel alone.'" if config.task == "generator" else "label --input=FILE"
    )
    logging.getLogger("red_jax").info(
        "Saved. Try: python -m red_jax.%s --model=%s", command, shlex.quote(model)
    )
    if hosts.is_leader():
        print(model)


def _run_name(manifest: str) -> str:
    folders_above = pathlib.Path(manifest).absolute().parent.parts
    return next(name for name in reversed(folders_above) if name not in ("model", "best", ".."))


if __name__ == "__main__":
    cli.run(main, takes_other_flags=True)
