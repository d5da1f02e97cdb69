"""Renders a report as one HTML file, which needs no network and escapes all text."""

import base64
import hashlib
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

import red_jax
from red_jax.evaluation.reports import charts, tables
from red_jax.system import extras

_ASSETS = pathlib.Path(__file__).with_name("assets")


class Folded(NamedTuple):
    """Blocks that are collapsed until the reader expands them."""

    summary: str
    blocks: Sequence["Block"]


class Pairs(NamedTuple):
    """Two menus of names, and the table of the pair that the reader chooses. The first is shown."""

    labels: tuple[str, str]
    names: Sequence[str]
    tables: Mapping[tuple[str, str], tables.Table]
    otherwise: str  # Shown for a pair that has no table.


Block = str | tables.Table | charts.Chart | Folded | Pairs  # A string is a paragraph.


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def plotly() -> Any:
    """A command calls this first, to fail early if Plotly is missing."""
    return extras.require("plotly.offline", "report")


def render(title: str, lead: str, sections: Sequence[Section]) -> str:
    """Returns the page. Every string in it is escaped, and sections with no blocks are left out."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["show"] = tables.show
    environment.filters["kind"] = lambda block: type(block).__name__
    # A browser hashes a script after turning its line ends into LF.
    scripts = [plotly().get_plotlyjs().replace("\r\n", "\n"), _asset("page.js")]
    return environment.get_template("page.html").render(
        title=title,
        lead=lead,
        sections=[section for section in sections if section.blocks],
        style=_asset("page.css"),
        scripts=scripts,
        script_hashes=" ".join(map(_hash_source, scripts)),
        version=red_jax.__version__,
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _hash_source(script: str) -> str:
    """Returns a script's hash for the Content Security Policy, which blocks all other scripts."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
