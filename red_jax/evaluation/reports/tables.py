"""Writes a table of results as Markdown, LaTeX or CSV, with the text in its cells escaped."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import tabulate

from red_jax.system import table_files

Cell = str | int | float | None

MISSING = "n/a"
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the `\\` that ends a row, these two would be read as its options.
        "[": "{[}",
        "*": "{*}",
    }
)


class Table(NamedTuple):
    """Rows under a header. The first column names each row."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    prose: bool = False  # The cells hold sentences, which wrap, rather than figures.


def show(cell: Cell) -> str:
    """Returns a cell as a reader sees it. `None` is a missing value, which is never shown as 0."""
    if cell is None:
        return MISSING
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int):
        return f"{cell:,}"
    return f"{cell:z,.{1 if abs(cell) >= 100 else 2 if abs(cell) >= 10 else 3}f}"


def to_markdown(table: Table) -> str:
    """Returns the caption, and then the table in GitHub Flavored Markdown."""
    header, *rows = ([*map(escape_markdown, row)] for row in (table.header, *table.rows))
    align = {"colglobalalign": "left" if table.prose else "right", "colalign": ["left"]}
    body = tabulate.tabulate(rows, header, "pipe", disable_numparse=True, **align)
    return f"{escape_markdown(table.caption)}\n\n{body}\n"


def to_text(table: Table) -> str:
    """Returns the caption, and then columns that line up in a terminal."""
    rows = [map(_one_line, row) for row in (table.header, *table.rows)]
    return f"{table.caption}\n\n{tabulate.tabulate(rows, (), 'plain', disable_numparse=True)}\n"


def to_latex(table: Table) -> str:
    """Returns a `table` environment, which needs the booktabs package."""

    def line(row: Sequence[Cell]) -> str:
        return " & ".join(_one_line(cell).translate(_LATEX) for cell in row) + r" \\"

    count = len(table.header)
    wrapping = rf"p{{{0.85 / count:.2f}\linewidth}}"
    columns = wrapping * count if table.prose else "l" + "r" * (count - 1)
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_one_line(table.caption).translate(_LATEX)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_csv(table: Table) -> str:
    return table_files.to_csv(table.header, table.rows)


def escape_markdown(cell: Cell) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(cell))


def _one_line(cell: Cell) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", show(cell)).split())
