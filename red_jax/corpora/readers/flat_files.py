"""Reads the records of a flat file: JSON, delimited text, a workbook, Parquet or Arrow."""

import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from red_jax.corpora.readers import arrow_files, formats, json_files, source_file, tables
from red_jax.system import table_files, text_files


class Row(NamedTuple):
    place: str
    header_place: str
    names: Sequence[str]
    cells: Sequence[Any]


def read(file: source_file.SourceFile) -> Iterator[Row]:
    """A table's header is found by the headings that the file gives for its columns of text."""
    if arrow_files.is_arrow(file):
        table = arrow_files.table(file)
        yield from (Row(place, *table.header, cells) for place, cells in table.rows)
    elif (is_workbook := formats.is_zip(file)) or not _is_json(file.path):
        found = tables.from_workbook(file) if is_workbook else [tables.from_text(file)]
        for own in filter(None, found):
            for place, cells in own.rows:
                # A workbook that was saved from our CSV still has the CSV's apostrophes.
                yield Row(place, *own.header, [table_files.unprotect(cell) for cell in cells])
    else:
        for place, value in json_files.values(file):
            if not isinstance(value, dict):
                raise file.error(place, "The record is not a JSON object.")
            yield Row(place, place, list(value), list(value.values()))


def _is_json(path: pathlib.Path) -> bool:
    starts = any(formats.JSON_START.match(line) for _, line in text_files.head(path, 1))
    return starts or path.suffix.lower() in formats.JSON_SUFFIXES
