"""Finds the records in JSON: whole dialogues, or the rows of a table."""

import contextlib
import itertools
import re
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from red_jax import records
from red_jax.corpora import headings, json_stream, jsonl, splits
from red_jax.corpora.origins import Record
from red_jax.corpora.readers import mapping, message_lists, messages, rows, source_file, tables
from red_jax.system import text_files

FENCE = re.compile(r"[ \t]*```\w*[ \t]*$", re.MULTILINE)  # Around JSON copied from a chat.
_WRAPPERS = ("data", "rows", "records", "items", "examples", "samples", "results", "pairs")
_MAX_EMPTY = 100_000  # A small compressed file can hold hundreds of millions.
_OWN_FIELDS = ("red_jax_format", "subreddit")


def read(file: source_file.SourceFile) -> Iterator[records.Dialogue]:
    """Yields the dialogues of JSON lines, which are streamed, or of one JSON document."""
    with contextlib.closing(_records(file)) as found:
        are_rows = any(not _list_field(file, first) for first in itertools.islice(found, 1))
    if are_rows:
        yield from rows.read(file, _as_table(file))
        return
    known: dict[object, mapping.Fields] = {}
    for record in _records(file):
        if not (name := _list_field(file, record)):
            raise file.error(record.place, message_lists.NO_DIALOGUE)
        flat = mapping.flat(record.values)
        given = [key for key in flat if key in record.values or key.endswith(".split")]
        # A field that is null in one record may hold the split or the reply in the next.
        layout = name, *((key, type(flat[key]), not flat[key]) for key in given)
        if not (fields := known.get(layout)):
            with file.at(record.place):
                sample = mapping.sample_of(given, [flat])
                fields = known[layout] = mapping.of_dialogues(sample, file.columns, name)
            read = (*_OWN_FIELDS, "situation") if name == "turns" else _OWN_FIELDS
            names = (name for name in record.values if name not in read)
            file.summary.use(fields, mapping.unused(names, fields))
        yield from messages.dialogues(file, record, fields)


def _records(file: source_file.SourceFile) -> Generator[Record, None, None]:
    """Yields each record, also from within a wrapper such as `{"train": [...], "test": [...]}`."""
    found = values(file)
    first = list(itertools.islice(found, 2))
    empty = 0
    for place, value in itertools.chain(first, found):
        if (empty := empty + (not value)) > _MAX_EMPTY:
            raise file.error(place, f"Over {_MAX_EMPTY:,} records are empty, which is the limit.")
        is_document = len(first) == 1 and isinstance(value, dict)
        if not (wrapped := _wrapped(value) if is_document else {}):
            keyed = _keyed(value, file.columns) if is_document else []
            for number, item in enumerate(keyed, start=1):
                yield Record(f"{place}, item {number}", item)
            if not keyed:
                yield _record(file, place, value)
            continue
        file.summary.use({}, (name for name in value if name not in wrapped))
        for name, split in zip(wrapped, splits.of_parts([[name] for name in wrapped]), strict=True):
            for number, item in enumerate(wrapped[name], start=1):
                record = _record(file, f"{place}, item {number} of {name[:40]!r}", item)
                if split:
                    record.values = {**record.values, "split": record.values.get("split") or split}
                yield record


def _record(file: source_file.SourceFile, place: str, value: Any) -> Record:
    if isinstance(value, list):
        return Record(place, {"messages": value})
    if not isinstance(value, dict):
        raise file.error(place, message_lists.NO_DIALOGUE)
    return Record(place, value)


def _wrapped(obj: dict[str, Any]) -> dict[str, list[Any]]:
    """Returns the object's lists of records, as opposed to a dialogue's list of messages."""

    def holds_records(name: str, first: Any) -> bool:
        if splits.within(name):
            return isinstance(first, dict | list)
        if not isinstance(first, dict):
            return False
        lists = (first[key] for key in headings.matches((*first,), headings.MESSAGE_LISTS))
        return (name in _WRAPPERS and "id" not in obj) or any(isinstance(v, list) for v in lists)

    lists = {name: value for name, value in obj.items() if isinstance(value, list) and value}
    wrapped = {name: items for name, items in lists.items() if holds_records(name, items[0])}
    rest = [name for name in obj if name not in wrapped]
    is_record = headings.score(rest, {}) or headings.matches((*rest,), headings.MESSAGE_LISTS)
    return {} if is_record else wrapped


def _keyed(obj: dict[str, Any], columns: Mapping[str, str]) -> list[dict[str, Any]]:
    """Returns the records of an object whose keys are a data frame's columns, or are ids."""
    items = list(obj.values())
    are_objects = all(isinstance(item, dict) for item in items)
    if are_objects and all(key.isdecimal() for item in items for key in item):
        index = dict.fromkeys(key for item in items for key in item)
        return [{name: column.get(key) for name, column in obj.items()} for key in index]
    names = (*mapping.flat(obj, depth=1),) if columns else (*obj,)
    if len(obj) < 2 or columns.get("dialogue") in names or headings.score(names, columns):
        return []
    if headings.matches(names, headings.MESSAGE_LISTS) or all(map(splits.within, obj)):
        return []
    if all(map(mapping.is_message_list, items)):
        return [{"id": id, "messages": item} for id, item in obj.items()]
    return [{"id": id, **item} for id, item in obj.items()] if are_objects else []


def _list_field(file: source_file.SourceFile, record: Record) -> str | None:
    """Returns the field with the record's dialogue. One that is a text is left to `rows`."""
    if isinstance(record.values.get("turns"), list) and "dialogue" not in file.columns:
        return "turns"
    name = mapping.list_field(mapping.sample_of(record.values, [record.values]), file.columns)
    return name if name and not isinstance(record.values[name], str) else None


def _as_table(file: source_file.SourceFile) -> tables.Table:
    """Views flat objects as rows, under every field that any of them has."""
    names: dict[str, str] = {}
    for record in _records(file):
        if not names.keys() >= (flat := mapping.flat(record.values)).keys():
            if names and _list_field(file, record):
                message = "This record has another layout than the first. Use only one."
                raise file.error(record.place, message)
            names |= {name: record.place for name in flat if name not in names}
    body = (
        tables.Row(record.place, [*map(mapping.flat(record.values).get, names)])
        for record in _records(file)
    )
    return tables.Table(tables.Row(next(iter(names.values()), "line 1"), list(names)), body)


def values(file: source_file.SourceFile) -> Generator[tuple[str, Any], None, None]:
    """Yields the line on which each record starts, and the record."""
    if not _is_one_per_line(file):
        yield from json_stream.values(file.path)
        return
    for number, line in text_files.lines(file.path):
        if not FENCE.match(line):
            with file.at(f"line {number}"):
                value = jsonl.loads(line)
            yield f"line {number}", value


def head(file: source_file.SourceFile, count: int) -> list[str]:
    """Returns the first lines that are neither blank nor a Markdown fence."""
    found = text_files.head(file.path, count + 1)
    return [line.rstrip() for _, line in found if not FENCE.match(line)][:count]


def _is_one_per_line(file: source_file.SourceFile) -> bool:
    if len(lines := head(file, 2)) < 2:
        return False
    # The second line is checked too, so that a broken first line is reported as the first.
    first, second = lines[0].lstrip(), lines[1]
    return first[0] + first[-1] in ("{}", "[]") or first[0] + second[0] + second[-1] == "{{}"
