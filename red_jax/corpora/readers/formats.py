"""Recognises each file's format from its content, and hands it to the right reader."""

import re
from collections.abc import Iterator, Sequence

from red_jax import errors, records
from red_jax.corpora import headings, splits
from red_jax.corpora.readers import (
    arrow_files,
    empathetic,
    epitome,
    header_row,
    json_files,
    rows,
    source_file,
    tables,
)
from red_jax.system import table_files, text_files

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".arrow")
JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(["{\[\]]|$))')


def read(files: Sequence[source_file.SourceFile]) -> Iterator[records.Dialogue]:
    """Yields the dialogues of each file in turn. EPITOME's are joined across files, and go last."""
    mechanisms = []
    only_text = all(text_files.suffix(file.path) in (".txt", "") for file in files)
    for file in files:
        if is_zip(file):
            yield from _read_workbook(file)
            continue
        if arrow_files.is_arrow(file):
            yield from _read_table(file, arrow_files.table(file))
            continue
        file.summary.encodings[text_files.encoding(file.path)] = None
        head = json_files.head(file, 5)
        if not head:
            file.count("empty files skipped")
        elif head[0].startswith("version https://git-lfs."):
            raise errors.UserError(f"{file.path} is a Git LFS pointer. Run `git lfs pull` there.")
        elif JSON_START.match(head[0]):
            yield from json_files.read(file)
        elif empathetic.INTENT_LINE.match(head[0]):
            yield from empathetic.read_intents(file)
        elif table := tables.from_text(file):
            if table.has(*epitome.HEADINGS):
                mechanisms.append((file, table))
            else:
                yield from _read_table(file, _unprotected(table))
        elif text_files.suffix(file.path) in JSON_SUFFIXES:
            yield from json_files.read(file)  # For its error, which names the line.
        elif text_files.suffix(file.path) not in (".txt", "") or all("\t" in line for line in head):
            cells = header_row.first(head[0])
            raise errors.UserError(f"{file.path}: {headings.no_text(cells, file.columns)}")
        elif only_text:
            for number, line in text_files.lines(file.path):  # Each line is a prompt.
                message = source_file.Message(f"line {number}", {"text": line.strip()})
                yield from file.assemble(message.place, [message])
        else:
            file.count("plain text files beside other data skipped")
    yield from epitome.read(mechanisms)


def is_zip(file: source_file.SourceFile) -> bool:
    return file.starts_with(b"PK\x03\x04")


def _unprotected(table: tables.Table) -> tables.Table:
    found = (tables.Row(place, [*map(table_files.unprotect, cells)]) for place, cells in table.rows)
    return table._replace(rows=found)


def _read_workbook(file: source_file.SourceFile) -> Iterator[records.Dialogue]:
    names = [[table.sheet] for table in tables.from_workbook(file.uncounted())]
    if not names:
        raise errors.UserError(f"{file.path}: {headings.no_text([], file.columns)}")
    of_file = file.split
    for table, split in zip(tables.from_workbook(file), splits.of_parts(names), strict=True):
        file.split = split or of_file
        yield from _read_table(file, _unprotected(table))


def _read_table(file: source_file.SourceFile, table: tables.Table) -> Iterator[records.Dialogue]:
    if table.has(*empathetic.ANNOTATED_HEADINGS):
        return empathetic.read_annotated(file, table)
    if table.has(*empathetic.OFFICIAL_HEADINGS):
        return empathetic.read_official(file, table)
    if table.has(*epitome.HEADINGS):
        return epitome.read([(file, table)])
    return rows.read(file, table)
