"""Finds a table's header below any titles, and never takes a row of data for it."""

import csv
import re
from collections.abc import Mapping, Sequence

from red_jax.corpora import headings

_DELIMITERS = ",\t;|"
_DIALOGUE_START = re.compile(r"""[\[{]\s*[\[({'"]|(### ?)?\w+ ?:""")
_SENTENCE = re.compile(r"\w \w+ \w.*[.!]$")


def among(rows: Sequence[Sequence[str]], columns: Mapping[str, str]) -> int | None:
    """Returns the position of the header among a sheet's first rows."""
    scores = [_score(rows, index, columns) for index in range(len(rows))]
    return scores.index(max(scores)) if any(scores) else None


def in_text(
    lines: Sequence[tuple[int, str]], columns: Mapping[str, str], may_be_prose: bool
) -> tuple[int, str, list[str]] | None:
    """Returns the header's line number, the delimiter and the headings."""
    # `csv.Sniffer` fails on a title above the header, on a single column and on short rows.
    best, found = 0.0, None
    widest = [first(line) for _, line in lines]
    split = {mark: [_split(line, mark) for _, line in lines] for mark in _DELIMITERS}
    marks = _DELIMITERS
    for index, (number, _) in enumerate(lines):
        for mark in sorted(marks, key=lambda mark: -len(split[mark][index])):
            rows, cells = split[mark], split[mark][index]
            # A single heading has to be weighed against the lines above with any delimiter.
            above = (widest if len(cells) == 1 else rows)[:index]
            if (score := _score([*above, *rows[index:]], index, columns)) > best:
                best, found = score, (number, mark, cells)
                marks = mark if len(cells) > 1 else marks  # Others below are part of the text.
    # In a list of prompts, a line that happens to be the word "question" is not a header.
    is_prose = may_be_prose and found and (best < 1 or (best == 1 and found[0] != lines[0][0]))
    return None if is_prose else found


def first(line: str) -> list[str]:
    """Returns a line's cells, by the delimiter that gives the most."""
    return max((_split(line, delimiter) for delimiter in _DELIMITERS), key=len)


def _score(rows: Sequence[Sequence[str]], index: int, columns: Mapping[str, str]) -> float:
    """Says how much a row looks like the header, given the rows around it."""
    cells = rows[index]
    filled = [cell for cell in cells if cell]
    score: float = headings.score(cells, columns)
    named = {headings.plain(name) for key, name in columns.items() if key in headings.USUAL}
    plain = {headings.plain(cell) for cell in filled}
    if not score:
        below = rows[index + 1] if index + 1 < len(rows) else []
        is_list = plain & {*headings.MESSAGE_LISTS, *named} and any(
            map(_DIALOGUE_START.match, below)
        )
        score = 0.5 * bool(is_list)
    if not score or plain & named:
        return score
    if score <= 1 and any(map(_SENTENCE.search, filled)):
        return 0
    # Titles are narrower than the table. Below a row that is as wide, this one may be data, in
    # which a cell may well be "content" or "user".
    above = [row for row in rows[:index] if any(row)]
    if max(map(_width, above), default=0) < _width(cells):
        return score
    texts = [n for n, cell in enumerate(cells) if headings.score([cell], columns)]
    if len(filled) == 1:
        return score * (
            len(above) <= 3 and _width(above[0]) <= 1 and not _has_prose(above[1:], texts)
        )
    are_headings = score == len(filled) or score > max(2, len(filled) / 2)
    starts_the_text = _has_prose(rows[index + 1 :], texts) and not _has_prose(above[1:], texts)
    return score * (are_headings or (starts_the_text and not any(map(_SENTENCE.search, filled))))


def _has_prose(rows: Sequence[Sequence[str]], positions: Sequence[int]) -> bool:
    return any(_SENTENCE.search(row[n]) for row in rows for n in positions if n < len(row))


def _width(cells: Sequence[str]) -> int:
    """A lone title may be in any column, and a header may begin with an unnamed index."""
    filled = [position for position, cell in enumerate(cells, start=1) if cell]
    return filled[-1] if len(filled) > 1 else len(filled)


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]
