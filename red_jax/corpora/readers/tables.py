"""Finds the header and the rows of a delimited text file or an Excel workbook."""

import contextlib
import csv
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from red_jax import errors
from red_jax.corpora import headings
from red_jax.corpora.readers import header_row, source_file
from red_jax.system import table_limits, text_files

_NO_DELIMITER = "\x1f"  # For a single column, in which a comma is only a comma.
_HEADER_SEARCH_ROWS = 50
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum):?(\t[-\d.,:% ]+)+", re.IGNORECASE)


class Row(NamedTuple):
    """A row's cells, and its place in the file, such as `line 7`."""

    place: str
    cells: Sequence[Any]  # Text, except from JSON or Arrow.


class TypedCell(str):
    """The text of a workbook's number, date or flag, which is written back as that."""

    value: object


class Table(NamedTuple):
    """A header, and the rows below it: none blank, and none shorter than the header."""

    header: Row
    rows: Iterator[Row]
    is_unquoted: bool = False  # A text file whose header has no quotation marks.
    sheet: str = ""

    def has(self, *names: str) -> bool:
        """Tells whether the table has all of these headings."""
        return set(map(headings.plain, names)) <= set(map(headings.plain, self.header.cells))

    def select(self, *names: str) -> Iterator[Row]:
        """Yields the rows with only the cells under these headings, in this order."""
        present = [headings.plain(cell) for cell in self.header.cells]
        positions = [present.index(headings.plain(name)) for name in names]
        for place, cells in self.rows:
            yield Row(place, ["" if cells[n] is None else str(cells[n]) for n in positions])


def from_text(file: source_file.SourceFile, *, quoted: bool = True) -> Table | None:
    """Returns the table in a text file, if it has a header. Nothing is counted until it is read."""
    head = text_files.head(file.path, _HEADER_SEARCH_ROWS)
    may_be_prose = text_files.suffix(file.path) not in (".csv", ".tsv")
    if not (found := header_row.in_text(head, file.columns, may_be_prose)):
        return None
    number, delimiter, cells = found
    header = Row(f"line {number}", cells)
    titles = sum(other < number for other, _ in head)
    rows = _text_rows(file, number, delimiter if len(cells) > 1 else _NO_DELIMITER, quoted)
    is_unquoted = '"' not in dict(head)[number]
    return Table(header, _data_rows(file, header, rows, titles, check_width=quoted), is_unquoted)


def from_workbook(file: source_file.SourceFile) -> Iterator[Table]:
    """Yields a table for each sheet that has a header."""
    import openpyxl

    # Given a path, openpyxl would judge the file by its suffix.
    with file.path.open("rb") as stream:
        with _reading_workbook(file):
            table_limits.check_workbook(file.path)
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            rows = _sheet_rows(file, sheet)
            head = list(itertools.islice(rows, _HEADER_SEARCH_ROWS))
            at = header_row.among([row.cells for row in head], file.columns)
            if at is None:
                file.count("sheets with no known heading skipped")
                continue
            titles = sum(any(row.cells) for row in head[:at])
            below = itertools.chain(head[at + 1 :], rows)
            body = _data_rows(file, head[at], below, titles, check_width=False)
            yield Table(head[at], body, sheet=sheet.title)


def _sheet_rows(file: source_file.SourceFile, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record them wrongly.
    rows = sheet.iter_rows(values_only=True)
    for number in itertools.count(1):
        with _reading_workbook(file):
            if (values := next(rows, None)) is None:
                return
        yield Row(f"sheet {sheet.title!r}, row {number}", [_cell(value) for value in values])


@contextlib.contextmanager
def _reading_workbook(file: source_file.SourceFile) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            yield
    except (errors.UserError, MemoryError):
        raise
    except Exception:  # openpyxl raises many kinds, by which part of the archive is damaged.
        raise errors.UserError(
            f"{file.path} is damaged, or is not an Excel workbook. Unpack it if it is an "
            "archive, or save it again as .xlsx or CSV."
        ) from None


def _cell(value: object) -> str:
    if isinstance(value, str | None):
        # Excel stores a control character, such as a carriage return, as `_x000D_`.
        text = re.sub(r"_x(00[01][\dA-F]|005F)_", lambda code: chr(int(code[1], 16)), value or "")
        return re.sub(r"\r\n?", "\n", text).strip()
    cell = TypedCell(int(value) if isinstance(value, float) and value.is_integer() else value)
    cell.value = value
    return cell


def _text_rows(
    file: source_file.SourceFile, header_line: int, delimiter: str, quoted: bool
) -> Iterator[Row]:
    csv.field_size_limit(table_limits.MAX_ROW_MIB << 20)
    quoted = quoted and not (delimiter == "\t" and _is_unquoted_tsv(file, header_line))
    number, size = header_line + 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        for line in itertools.islice(text_files.all_lines(file.path), header_line, None):
            table_limits.check_row_size(f"{file.path}, line {number}", size := size + len(line))
            yield line

    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines(), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            yield Row(f"line {number}", [cell.strip() for cell in cells])
            number, size = header_line + reader.line_num + 1, 0
    except csv.Error:
        raise file.error(
            f"line {number}",
            "A cell opens with a quotation mark and does not end with one. Put the whole cell "
            'in quotation marks, and double those inside it ("").',
        ) from None


def _is_unquoted_tsv(file: source_file.SourceFile, header_line: int) -> bool:
    """Tells whether a TSV file was written without quoting, as scripts and databases write it."""
    widths, stray = set(), False
    for number, line in text_files.lines(file.path):
        if number >= header_line:
            cells = line.split("\t")
            widths.add(len(cells))
            stray |= any(c.startswith('"') and not re.fullmatch(r'"([^"]|"")*+"', c) for c in cells)
    return stray and len(widths) == 1


def _data_rows(
    file: source_file.SourceFile, header: Row, rows: Iterable[Row], titles: int, check_width: bool
) -> Iterator[Row]:
    file.count("lines above the header skipped", titles)
    width = len(header.cells)
    for place, cells in rows:
        if not any(cells):
            file.count("blank rows skipped")
        elif "".join(cells) == "```":  # The end of a table copied from a chat or a README.
            file.count("Markdown fences skipped")
        elif _TOTALS.fullmatch("\t".join(filter(None, cells))):
            file.count("rows of totals skipped")
        elif [cell.lstrip("\ufeff") for cell in cells] == header.cells:
            file.count("repeated headers skipped")
        elif check_width and any(cells[width:]):
            raise file.error(
                place,
                f"The row has {len(cells)} cells, and the header has {width}. Put text that "
                "holds the separator in quotation marks.",
            )
        else:
            file.count("cells beyond the last heading skipped", sum(map(bool, cells[width:])))
            yield Row(place, [*cells, *[""] * (width - len(cells))])
