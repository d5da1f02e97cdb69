"""Digests of our own source, so that a cached result does not outlive the code that made it."""

import ast
import functools
import importlib.util
import pathlib
from collections.abc import Iterator

from red_jax.system import storage

_PACKAGE = pathlib.Path(__file__).parents[1]


@functools.cache  # The code that is running stays the same, even if its files are edited.
def digest(module: str) -> str:
    """Covers a module, all of ours that it imports at any depth, and their TOML files."""
    found, waiting = set(), list(_files(module))
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imported_files(path)
    found |= {data for path in found if (data := path.with_suffix(".toml")).exists()}
    return storage.fingerprint_files(*sorted(found))


def imports(path: pathlib.Path, package: str) -> Iterator[str]:
    """Yields each name that a file imports, and that may be a module."""
    for node in ast.walk(ast.parse(path.read_bytes() if path.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


@functools.cache
def _imported_files(path: pathlib.Path) -> list[pathlib.Path]:
    return [file for name in imports(path, "") for file in _files(name)]


def _files(module: str) -> Iterator[pathlib.Path]:
    """The package's own `__init__` is left out, since its `load` leads to everything."""
    package, *parts = module.split(".")
    if package == _PACKAGE.name and parts:
        stem = _PACKAGE.joinpath(*parts)
        yield from filter(pathlib.Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
