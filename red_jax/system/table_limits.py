"""Bounds the memory that reading a table takes, however far a small file unpacks."""

import pathlib
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from red_jax import errors

MAX_ROW_MIB = 64
MAX_WORKBOOK_CELL_MIB, MAX_WORKBOOK_TEXT_MIB = 1, 512

_ROWS_PER_READ, _BYTES_PER_READ = 1024, 128 << 20
_SAMPLE_CHARACTERS = 32 << 20
_Item = TypeVar("_Item")


def check_row_size(place: str, size: int) -> None:
    """Refuses a row of too many characters or bytes."""
    if size > MAX_ROW_MIB << 20:
        raise errors.UserError(
            f"{place}: A row has more than {MAX_ROW_MIB} MiB, which is the limit. Shorten its "
            "cells, or in CSV, look for a quotation mark that is not closed."
        )


def check_workbook(path: pathlib.Path) -> None:
    """Refuses, before any is unpacked whole, huge cells or more shared text than memory holds."""
    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            if "sharedstrings" in part.filename.lower():
                if part.file_size > MAX_WORKBOOK_TEXT_MIB << 20:
                    raise errors.UserError(
                        f"{path} has more than {MAX_WORKBOOK_TEXT_MIB} MiB of text, which is the "
                        "limit for a workbook. Save it as CSV."
                    )
            elif "worksheets/" not in part.filename:
                continue
            with archive.open(part) as xml:
                size = MAX_WORKBOOK_CELL_MIB << 20
                while len(block := xml.read(size)) == size:
                    if b"<" not in block:
                        raise errors.UserError(
                            f"{path} has a cell of more than {MAX_WORKBOOK_CELL_MIB} MiB, which is "
                            "the limit for a workbook. Shorten it, or save the table as CSV."
                        )


def arrow_batches(path: pathlib.Path, reader: Any) -> Iterator[Any]:
    """Yields a few rows at a time from Arrow's reader of Parquet, of a file or of a stream."""
    if hasattr(reader, "num_row_groups"):
        reader = _parquet_batches(path, reader)
    elif hasattr(reader, "num_record_batches"):
        reader = map(reader.get_batch, range(reader.num_record_batches))
    for batch in reader:
        check_row_size(str(path), batch.nbytes // max(len(batch), 1))
        for start in range(0, len(batch), _ROWS_PER_READ):
            yield batch.slice(start, _ROWS_PER_READ)


def sample(rows: Iterable[_Item], count: int) -> list[_Item]:
    """Takes the first `count` rows, or fewer if they are huge."""
    taken, size = [], 0
    for row in rows:
        taken.append(row)
        if len(taken) == count or (size := size + len(str(row))) > _SAMPLE_CHARACTERS:
            break
    return taken


def within_memory(source: str, items: Iterable[_Item]) -> Iterator[_Item]:
    """Names a source that exhausts memory though each row is within the limits."""
    try:
        yield from items
    except MemoryError:
        raise errors.UserError(
            f"{source} needs more memory than this process may use. "
            "Shorten its largest cells, or save it as JSON lines with a dialogue on each."
        ) from None


def _parquet_batches(path: pathlib.Path, parquet: Any) -> Iterator[Any]:
    """One stored value may fill a cell of every row, so a large group is read in few rows."""
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        size = sum(group.column(n).total_uncompressed_size for n in range(group.num_columns))
        check_row_size(str(path), size // max(group.num_rows, 1))
        count = min(max(_BYTES_PER_READ // max(size, 1), 1), _ROWS_PER_READ)
        yield from parquet.iter_batches(count, [index], use_threads=False)
