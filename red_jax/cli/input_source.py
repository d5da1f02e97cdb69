"""A command's --input: validated in full first, and then processed a chunk at a time."""

import collections
import dataclasses
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from red_jax import errors, records
from red_jax.corpora import headings, sources
from red_jax.corpora.origins import Origins
from red_jax.corpora.summary import Summary
from red_jax.system import progress, streams

COLUMNS_HELP = "A table's column names, such as prompt=Question,response=Answer."
OUTPUT_HELP = "A .csv, .xlsx or .parquet file, or else JSON lines. Default: standard output."

# What a saved model or a work folder holds. Other files beside these are the user's to replace.
_MODEL_FILES = (
    "model.json", "run.json", "README.md", "metrics.jsonl", "model", "best", "checkpoints",
    "emobert", "epitome", "predictor", "generator",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class ValidatedSource:
    size: int
    read: Callable[[], Iterable[records.Dialogue]]

    def chunks(self, name: str, size: int) -> Iterator[list[records.Dialogue]]:
        """Yields the dialogues in order, and shows progress."""
        return streams.chunks(progress.track(name, self.size, "dialogues", self.read()), size)


def validate(source: str, columns: Sequence[str], *, to_answer: bool = False) -> ValidatedSource:
    """Reads the whole source first, so that a bad line fails before any work or output."""
    named = parse_columns(columns)
    summary = Summary(for_training=not to_answer)
    for dialogue in sources.read(source, named, summary=summary):
        if to_answer:
            records.up_to_speaker(dialogue)
    summary.log()
    return ValidatedSource(summary.sizes.total(), lambda: sources.read(source, named))


def grouped(source: str, columns: Sequence[str], heading: str) -> tuple[ValidatedSource, list[str]]:
    """Returns the source as `label` reads it, and each dialogue's first value under a heading."""
    named, origins, names = parse_columns(columns), Origins(), []
    wanted, met = headings.plain(heading), dict[str, object]()
    for dialogue in sources.read(source, named, origins=origins):
        held = [{"subreddit": dialogue.subreddit, "split": dialogue.split}]
        if origin := origins.take():
            rows = origin.record, *(one.within or one for turn in origin.turns for one in turn)
            held = [*(dict(row.values) for row in rows if row), *held]
        cells = [(key, value) for own in held for key, value in own.items()]
        met.update(cells)
        given = (
            str(x).strip() for key, x in cells if x is not None and headings.plain(key) == wanted
        )
        names.append(sys.intern(next(filter(None, given), "(none)")))
    if wanted not in map(headings.plain, met):
        raise errors.UserError(
            f"{source} has no column {heading!r}. {errors.suggest(heading, met)}"
        )
    unkept = Origins(collections.deque(maxlen=0))
    return ValidatedSource(len(names), lambda: sources.read(source, named, origins=unkept)), names


def model_files(model: str) -> list[pathlib.Path]:
    """Returns the parts of a --model that no output may replace."""
    return [pathlib.Path(model, name) for name in _MODEL_FILES]


def parse_columns(pairs: Sequence[str]) -> dict[str, str]:
    """Reads the --columns flag."""
    if not all("=" in pair for pair in pairs):
        raise errors.UserError(
            "Write --columns as KEY=HEADING, as in --columns=text=Body,role=Who."
        )
    return dict(pair.split("=", 1) for pair in pairs)
