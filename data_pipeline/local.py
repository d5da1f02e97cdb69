"""Runs curation on one machine, in a pool of processes."""

import collections
import gc
import itertools
import pathlib
import signal
import sys
from collections.abc import Generator, Iterator, Sequence

import joblib
import tqdm.utils

from red_jax import errors
from red_jax.system import progress, streams

from . import curation, dumps, grouping, inputs, messages
from .rules import Rules

RECORDS_PER_WORKER = 50_000  # Fewer records would not justify a worker's start-up time.

_MAX_WORKERS = 4  # Each worker loads the models, and more workers would only wait for I/O.


class Local:
    """Streams the files, groups their records on disk, and curates the threads in batches."""

    list_files = staticmethod(inputs.list_local)
    open_file = staticmethod(inputs.open_local)

    def run(
        self, files: Sequence[inputs.File], rules: Rules, scratch: pathlib.Path
    ) -> Generator[curation.Outcome]:
        tally: messages.Tally = collections.Counter()
        groups = grouping.by_key(messages.keyed(_read(files, rules, tally)), scratch)
        batches = streams.chunks(groups, curation.THREADS_PER_BATCH)
        first = next(batches, [])  # This reads every file, and so completes the tally.
        yield curation.Outcome(tally)
        waiting = tally[messages.READ] - tally[dumps.OTHER_SUBREDDIT] - tally[dumps.BROKEN]
        workers = min(joblib.cpu_count(), _MAX_WORKERS, 1 + waiting // RECORDS_PER_WORKER)
        parallel = joblib.Parallel(
            workers, return_as="generator_unordered", batch_size=1, initializer=_start_worker
        )
        curate = joblib.delayed(curation.curate)
        with progress.meter("Curating", waiting, "records") as shown:
            jobs = (curate(batch, rules) for batch in itertools.chain([first], batches))
            for outcome in parallel(jobs):
                yield outcome
                shown.update(outcome.posts + outcome.comments)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the build ends its workers itself.
    gc.set_threshold(100_000)  # Records have no reference cycles, and frequent GC is slow.


def _read(
    files: Sequence[inputs.File], rules: Rules, tally: messages.Tally
) -> Iterator[messages.Message]:
    """Shows progress as bytes are read, since an hour of a dump can pass with no record kept."""
    with progress.meter("Reading", sum(file.size for file in files), "B", unit_scale=True) as shown:
        for file in files:
            shown.set_postfix_str(errors.printable(file.name), refresh=sys.stderr.isatty())
            with inputs.open_local(file.path) as stream:
                reader = tqdm.utils.CallbackIOWrapper(shown.update, stream)
                yield from inputs.read(file, reader, inputs.open_local, rules, tally)
