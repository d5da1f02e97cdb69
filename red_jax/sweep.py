"""Trains configs at every combination of some keys' values, and ranks the trials.

python -m red_jax.sweep --config=FILE:SIZE --vary=KEY=A,B [--vary=...] [--config.KEY=VALUE ...]
python -m red_jax.sweep --flagfile=launch/epitome_grid.flags

The same command resumes it.
"""

import logging
import pathlib
import shlex
from collections.abc import Sequence

from absl import flags

from red_jax import cli, errors
from red_jax.checkpoints import saved_model
from red_jax.cli import host_flags
from red_jax.config import config_flags
from red_jax.evaluation.reports import tables
from red_jax.sweeps import grid, results, runner
from red_jax.system import folders, table_files

_LOG = logging.getLogger("red_jax")
_FORMS = {".csv": tables.to_csv, ".md": tables.to_markdown, ".tex": tables.to_latex}

_CONFIG = flags.DEFINE_multi_string(
    "config", [], "FILE:SIZE, at size paper, cpu, small or tiny. Repeatable."
)
_VARY = flags.DEFINE_multi_string("vary", [], "KEY=A,B,C: a config key, and the values to try.")
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "The parent of the trials' work folders. Default: runs/NAME_sweep."
)
_OUTPUT = flags.DEFINE_string(
    "output", None, "A file for the table: .csv, .xlsx, .parquet, .md, .tex or text."
)
_DRY_RUN = flags.DEFINE_bool(
    "dry_run", False, "Train nothing. Show the commands that are left, and the table so far."
)
flags.adopt_module_key_flags(host_flags)


def main(words: Sequence[str]) -> None:
    if not _CONFIG.value:
        raise errors.UserError("Name a config, such as --config=configs/epitome.py:paper.")
    paths = [config_flags.locate(config)[0] for config in _CONFIG.value]
    root = folders.any_path(_WORKDIR.value or f"runs/{paths[0].stem}_sweep").expanduser()
    if root.is_file():
        raise errors.UserError(f"--workdir={root} is a file. Name a folder.")

    import jax

    # A config file may ask JAX about the machine, and a TPU belongs to the first process to ask.
    jax.config.update("jax_platforms", "cpu")
    trials = grid.trials(_CONFIG.value, _VARY.value, words, root)
    values = [value for word in (*words, *_VARY.value) for value in word.split("=")[-1].split(",")]
    cli.check_output(_OUTPUT.value, [*paths, *values])  # Any value may name a source.
    name = pathlib.Path(_OUTPUT.value or "").expanduser()
    is_binary = name.suffix.lower() in (".xlsx", ".parquet")
    trainer = runner.Trainer(host_flags.forwarded(), host_flags.COORDINATOR.value)

    with cli.output(None if is_binary else _OUTPUT.value) as output:
        if _DRY_RUN.value:
            found = [results.read(trial) for trial in trials]
            for number, result in enumerate(found):
                if not result.finished:
                    _LOG.info(shlex.join(trainer.command(number, result.trial)))
        else:
            found = runner.run(trials, trainer)
        table = results.table(found)
        if is_binary:
            table_files.write(
                name, [dict(zip(table.header, row, strict=True)) for row in table.rows]
            )
        else:
            output.write(_FORMS.get(name.suffix.lower(), tables.to_text)(table))
    if (best := results.rank(found)[0]).finished:
        _LOG.info("The best model is %s", best.trial.folder / saved_model.FINAL)
    if not _DRY_RUN.value and (left := sum(not result.finished for result in found)):
        raise errors.UserError(
            f"{left} of {len(found)} trials did not finish; the causes are above. "
            "The same command tries them again."
        )


if __name__ == "__main__":
    cli.run(main, takes_other_flags=True)
