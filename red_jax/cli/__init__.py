"""Shared by every command: logging to standard error, and one-line messages for user errors."""

import atexit
import contextlib
import gc
import logging
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TextIO

import tqdm
from absl import app, flags

from red_jax import errors
from red_jax.corpora import jsonl
from red_jax.system import overwrites, storage, table_files, text_files

_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED: .*(memory|allocat|hbm)", re.IGNORECASE | re.DOTALL
)


class _StderrHandler(logging.Handler):
    """Prints each line above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.tqdm.write(prefix + errors.printable(record.getMessage()), sys.stderr)


def run(main: Callable[[Sequence[str]], None], *, takes_other_flags: bool = False) -> NoReturn:
    """Parses the flags and calls `main` with the remaining words of the command line."""
    # Importing and tracing make many lasting objects, which Python would examine again and again.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logger = logging.getLogger("red_jax")
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False

    def report_unraisable(problem: Any) -> None:
        # After one Orbax read or write fails and is reported, the pending ones raise this.
        if str(problem.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(problem)

    sys.unraisablehook = report_unraisable
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())

    def parse_flags(argv: list[str]) -> list[str]:
        try:
            return flags.FLAGS(list(_with_flagfiles(argv)), known_only=takes_other_flags)
        except flags.Error as error:
            raise errors.UserError(f"{str(error).strip()} (--help lists the flags)") from None

    def quiet_main(argv: Sequence[str]) -> None:
        logging.getLogger().setLevel(logging.ERROR)  # Orbax and TFDS log every file.
        logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it then raises.
        main(argv[1:])

    try:
        app.run(quiet_main, flags_parser=parse_flags)
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (errors.UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except (RuntimeError, ValueError) as error:  # JAX raises either.
        if not _OUT_OF_MEMORY.match(str(error)):
            raise
        sys.exit(
            f"error: A device ran out of memory ({errors.first_line(error)}). Check that no other "
            "process is using it. In training, lower --config.train.microbatch_rows or set "
            "--config.train.remat; neither changes the results."
        )
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _with_flagfiles(words: Sequence[str]) -> Iterator[str]:
    """Expands each `--flagfile=FILE`, because absl cannot read a byte-order mark or UTF-16."""
    for word in words:
        flag, _, name = word.partition("=")
        if flag == "--flagfile" and (path := pathlib.Path(name).expanduser()).is_file():
            lines = (line.strip() for _, line in text_files.lines(path))
            yield from (line for line in lines if not line.startswith(("#", "//")))
        else:
            yield word


def refuse_words(words: Sequence[str]) -> None:
    """Rejects positional arguments, which usually come from a missing quotation mark."""
    if words:
        raise errors.UserError(
            f"Unexpected argument {words[0]!r}. Write flags as --name=value, and quote any text."
        )


def check_output(path: str | None, inputs: Iterable[overwrites.Path | None]) -> None:
    """Refuses, before any work, an --output or a redirection that would destroy an input."""
    if path and pathlib.Path(path).expanduser().is_dir():
        raise errors.UserError(f"--output={path} is a folder. Name a file.")
    flagfiles = [word.partition("=")[2] for word in sys.argv if word.startswith("--flagfile=")]
    overwrites.refuse([path or overwrites.STANDARD_OUTPUT], [*inputs, *flagfiles])


def write_records(
    records: Iterable[Mapping[str, Any]], path: str | None, check: storage.Check | None = None
) -> None:
    """Writes a table if the name ends in .csv, .xlsx or .parquet, or else streams JSON lines."""
    if path and table_files.is_table(path):
        table_files.write(pathlib.Path(path).expanduser(), records, check)
        return
    with output(path, check) as file:
        for record in records:
            print(jsonl.one_line(record), file=file, flush=True)


@contextlib.contextmanager
def output(path: str | None, check: storage.Check | None = None) -> Iterator[TextIO]:
    """Yields standard output, or a file that replaces `path` only once it is complete."""
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace"}
    if not path:
        sys.stdout.reconfigure(**options)  # type: ignore[union-attr]
        yield sys.stdout
        return
    target = pathlib.Path(path).expanduser()
    with contextlib.ExitStack() as stack:
        # /dev/stdout may lead to a file that the shell is writing to, which must not be replaced.
        if (number := overwrites.descriptor(target)) is not None:
            yield stack.enter_context(open(number, "w", closefd=False, **options))
            return
        if target.is_file() or not target.exists():  # A pipe or a device cannot be replaced.
            target = stack.enter_context(storage.atomic_replace(target.resolve(), check))
        yield stack.enter_context(target.open("w", **options))
