"""The input and the output of `label`, which keeps the user's own fields beside ours."""

import collections
import dataclasses
import logging
import pathlib
from collections.abc import Iterable, Iterator, Sequence

from red_jax.cli import input_source
from red_jax.corpora import jsonl, outputs, sources
from red_jax.corpora.origins import Origin, Origins, Record
from red_jax.corpora.summary import Summary
from red_jax.system import overwrites, table_files, text_files

_LOG = logging.getLogger(__name__)
_LONE_REPLIES = (
    "Replies without a post: {:,}. Interpretations, which show an understanding of the post, "
    "cannot be scored without it, so they and the summed level are left empty. Reactions and "
    "explorations are judged from the reply alone, though the classifier was trained with posts. "
    "Add a `prompt` column to score everything."
)


@dataclasses.dataclass(frozen=True)
class Labelling:
    source: input_source.ValidatedSource
    origins: Origins  # Fills as `source` is read.
    keeps_all: bool  # Whether the output is a file that holds everything that the input holds.
    table: outputs.OwnRows | None  # If the output is a table.

    def records(self, labelled: Iterable[outputs.Json]) -> Iterable[outputs.Json]:
        """Returns what to write for the labelled dialogues of `source`."""
        pairs = self._with_origins(labelled)
        if not self.table:
            return (outputs.with_own_fields(*pair) for pair in pairs)
        if self.origins.rows is None:
            return outputs.turn_rows(pairs)
        return self.table.write(pairs, self.origins.rows)

    def _with_origins(
        self, labelled: Iterable[outputs.Json]
    ) -> Iterator[tuple[outputs.Json, Origin | None]]:
        for dialogue in labelled:
            origin = self.origins.take()
            if outputs.is_lone_reply(dialogue, origin) and "empathy" in dialogue["turns"][0]:
                dialogue["turns"][0]["empathy"]["interpretations"] = None
                dialogue["turns"][0].pop("interpretations_probability", None)
            yield dialogue, origin


def validate(source: str, columns: Sequence[str], output: str | None) -> Labelling:
    """Reads the whole source first, so that a bad line fails before any work or output."""
    named = input_source.parse_columns(columns)
    rows = collections.deque[Record]()
    table = outputs.OwnRows() if table_files.is_table(output) else None
    summary, origins = Summary(for_training=False), Origins(rows=rows if table else None)
    lone_replies, is_ours = 0, True
    for dialogue in sources.read(source, named, summary=summary, origins=origins):
        origin = origins.take()
        if table:
            table.survey(origin, rows)
        is_ours &= origin is not None and origin.fields.get("messages") == "turns"
        if len(dialogue.turns) == 1:
            lone_replies += outputs.is_lone_reply(jsonl.to_json(dialogue), origin)
    if table:
        table.survey(None, rows)
    summary.log()
    if lone_replies:
        _LOG.warning(_LONE_REPLIES.format(lone_replies))
    is_unchanged = is_ours and not (table or named or summary.counts)
    origins = Origins(rows=rows if table and table.fit else None)
    checked = input_source.ValidatedSource(
        summary.sizes.total(), lambda: sources.read(source, named, origins=origins)
    )
    return Labelling(checked, origins, is_unchanged and _are_plain_files(source, output), table)


def _are_plain_files(source: str, output: str | None) -> bool:
    """Whether the source is uncompressed JSON lines, and the output is a file."""
    path = pathlib.Path(source).expanduser()
    if not output or overwrites.descriptor(pathlib.Path(output)) is not None:
        return False
    is_lines = path.suffix.lower() in (".jsonl", ".ndjson") and path.is_file()
    return is_lines and not text_files.is_compressed(path)
