"""`red-data build`: runs the RED builder, and moves the result into place once it is complete."""

import contextlib
import importlib.util
import logging
import pathlib
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import filelock

from red_jax import cli, errors
from red_jax.corpora import dataset, jsonl
from red_jax.system import extras, overwrites, storage, streams

from .rules import SUBREDDITS, Rules

_LOG = logging.getLogger("red_jax.data_pipeline")
_SCRATCH = ".building"
_LIBRARIES = ("duckdb", "joblib", "msgspec", "zstandard", "profanity_check")


def build(
    source: str,
    output: pathlib.Path,
    rules: Rules,
    *,
    runner: str | None = None,
    beam_options: Sequence[str] = (),
    list_profanity: pathlib.Path | None = None,
) -> dict[str, Any]:
    """Writes the dataset and its report to `output`, and returns the report."""
    for library in _LIBRARIES:
        if not importlib.util.find_spec(library):  # Importing would load models that workers use.
            extras.require(library, "reddit")
    _check(source, output, runner, list_profanity)
    from . import red

    engine = None
    if runner:
        extras.require("apache_beam", "beam")
        from . import cluster

        engine = cluster.Cluster(runner, beam_options)
    _LOG.info("Building %s from %s%s", rules.config, source, f", on {runner}" if runner else "")
    with _scratch(output) as scratch, contextlib.ExitStack() as stack:
        listing = stack.enter_context(cli.output(str(list_profanity))) if list_profanity else None
        builder = red.Red(source=source, rules=rules, engine=engine, data_dir=scratch)
        builder.download_and_prepare()
        for score, text in builder.profane if listing else ():
            print(jsonl.one_line({"profanity": round(score, 4), "text": text}), file=listing)
        dataset.move(pathlib.Path(builder.data_dir), output)
    report = storage.read_json(output / red.REPORT)
    _summarise(report, rules, output)
    return report


def _check(
    source: str, output: pathlib.Path, runner: str | None, list_profanity: pathlib.Path | None
) -> None:
    from . import inputs

    if "://" in source and not runner:
        raise errors.UserError(
            f"Only Beam reads {source} where it is. Copy it here, or add --runner=FnApiRunner."
        )
    dataset.refuse_existing(output)
    if output.exists() and (
        not output.is_dir() or any(not path.name.startswith(".") for path in output.iterdir())
    ):
        raise errors.UserError(f"{output} is not an empty folder. Choose a new or an empty one.")
    if (scratch := output.resolve() / _SCRATCH).exists() and "://" not in source:
        overwrites.refuse([scratch], inputs.list_local(source))
    if list_profanity and list_profanity.is_file():
        raise errors.UserError(f"{list_profanity} exists. Name a new file in --list_profanity.")
    if list_profanity and list_profanity.resolve().is_relative_to(output.resolve()):
        raise errors.UserError("Name a file outside the dataset's folder in --list_profanity.")


@contextlib.contextmanager
def _scratch(output: pathlib.Path) -> Iterator[pathlib.Path]:
    """Yields a scratch folder beside the output, and always deletes it: it holds raw records."""
    is_new = not output.exists()
    scratch = output.resolve() / _SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(scratch / "lock", timeout=0).acquire()
    except filelock.Timeout:
        raise errors.UserError(f"Another build is writing to {output}.") from None
    try:
        shutil.rmtree(scratch / "work", ignore_errors=True)  # Left by a build that was killed.
        yield scratch / "work"
    finally:
        with lock:
            shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(output.iterdir()):
            output.rmdir()


def _summarise(report: dict[str, Any], rules: Rules, output: pathlib.Path) -> None:
    records = report["records"]
    _LOG.info("Records read: %s; kept: %s", f"{records['read']:,}", f"{records['kept']:,}")
    for reason, count in records["dropped"].items():
        _LOG.info("  dropped, %s: %s", reason, f"{count:,}")
    _LOG.info("Dialogues in %s: %s", output, streams.describe(report["dialogues"]))
    if empty := [split for split, count in report["dialogues"].items() if not count]:
        _LOG.warning("There are too few different posts to fill: %s.", ", ".join(empty))
    known = {name.lower() for name in (*SUBREDDITS, *report["subreddits"])}
    if missing := sorted((rules.subreddits or set()) - known):
        _LOG.warning("No dialogue is from %s. Check the spelling.", ", ".join(missing))
