"""Writes records as CSV, an Excel workbook or Parquet. Text never becomes a formula."""

import csv
import datetime
import io
import itertools
import json
import pathlib
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from red_jax import errors
from red_jax.system import storage, streams

_FORMULA = re.compile(r"['\s]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
# What XML cannot hold is written as `_xHHHH_`, and so is the start of text that looks like that.
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767

Rows = Iterable[Sequence[Any]]


def is_table(path: str | pathlib.Path | None) -> bool:
    """Tells whether the name ends in .csv, .xlsx or .parquet."""
    return pathlib.Path(path or "").suffix.lower() in _WRITERS


def write(
    path: pathlib.Path, records: Iterable[Mapping[str, Any]], check: storage.Check | None = None
) -> None:
    """Writes a row for each record, under every key that any has, in the format of the suffix."""
    header: dict[str, None] = {}
    # The header is known only at the end, so the records wait on disk.
    with (
        storage.atomic_replace(path.resolve(), check) as new,
        tempfile.TemporaryFile(dir=new.parent) as waiting,
    ):
        for record in records:
            header |= dict.fromkeys(record)
            streams.spill(record, waiting)
        waiting.seek(0)
        rows = ([record.get(key) for key in header] for record in streams.unpickled(waiting))
        _WRITERS[path.suffix.lower()](new, list(header), rows)


def protect(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unprotect(text: str) -> str:
    """Removes the apostrophe that `protect` adds."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def to_csv(header: Sequence[str], rows: Rows) -> str:
    """Returns CSV that a spreadsheet opens as UTF-8, and in which it finds no formula."""
    _write_rows(text := io.StringIO(), header, rows)
    return text.getvalue()


def _write_csv(path: pathlib.Path, header: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        _write_rows(file, header, rows)


def _write_rows(file: TextIO, header: Sequence[str], rows: Rows) -> None:
    def cell(value: Any) -> Any:
        return value if isinstance(value, int | float | None) else protect(_text(value))

    file.write("\ufeff")
    # Quoting all text keeps a cell whole in spreadsheets that also split on semicolons.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(cell, row) for row in itertools.chain([map(str.rstrip, header)], rows))


def _write_workbook(path: pathlib.Path, header: Sequence[str], rows: Rows) -> None:
    import openpyxl

    advice = "Name a .csv or a .parquet file instead."
    if len(rows := list(rows)) >= _EXCEL_ROWS:
        raise errors.UserError(f"Excel holds {_EXCEL_ROWS:,} rows at most. {advice}")
    book = openpyxl.Workbook()
    for number, row in enumerate([[name.rstrip() for name in header], *rows], start=1):
        for column, value in enumerate(row, start=1):
            if value is None or value != value:
                continue
            if _excel_holds(value):
                book.active.cell(number, column, value)
                continue
            # Reading removes an apostrophe, since a workbook may have been saved from our CSV.
            text = protect(text) if (text := _text(value)).startswith("'") else text
            text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
            if len(text) > _EXCEL_CHARACTERS:  # openpyxl would cut it without a word.
                raise errors.UserError(
                    f"Row {number} has a cell of more than {_EXCEL_CHARACTERS:,} characters, "
                    f"which is Excel's limit. {advice}"
                )
            book.active.cell(number, column, text).data_type = "s"
    book.save(path)


def _excel_holds(value: Any) -> bool:
    """Excel keeps 15 digits of a number, and no time zone."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return getattr(value, "tzinfo", None) is None
    return isinstance(value, int | float) and abs(value) < 1e15


def _write_parquet(path: pathlib.Path, header: Sequence[str], rows: Rows) -> None:
    import pyarrow
    import pyarrow.parquet

    def column(values: list[Any]) -> Any:
        try:
            if "struct<>" not in str((array := pyarrow.array(values)).type):
                return array
        except (pyarrow.ArrowException, OverflowError, UnicodeError):
            pass  # Values of several types, which a Parquet column cannot mix.
        return pyarrow.array([None if value is None else _text(value) for value in values])

    rows = list(rows)
    columns = {name: column([row[n] for row in rows]) for n, name in enumerate(header)}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="backslashreplace").decode()


_WRITERS = {".csv": _write_csv, ".xlsx": _write_workbook, ".parquet": _write_parquet}
