"""Imports a function that a config names, as `FILE.py:NAME` or `MODULE:NAME`.

Only training calls this. To everything that loads a model, such a name is just text.
"""

import ast
import importlib
import pathlib
import runpy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from red_jax import errors
from red_jax.config import settings
from red_jax.system import code, storage

KEYS = ("weights_function", "function")  # Of `config.loss`.
_NOT_THE_USERS = [pathlib.Path(ast.__file__).parent, pathlib.Path(__file__).parents[1]]


class UserFunction(NamedTuple):
    call: Callable[..., Any]
    fingerprint: str  # Of its file, and of the user's own modules that the file imports.


def load(loss: settings.ResponseLoss) -> dict[str, UserFunction]:
    """Returns the functions that the config names, by their keys."""
    return {key: _load(key, name) for key in KEYS if (name := getattr(loss, key))}


def fingerprints(functions: dict[str, UserFunction]) -> dict[str, str]:
    return {f"loss.{key} code": one.fingerprint for key, one in functions.items()}


def _load(key: str, name: str) -> UserFunction:
    place, _, attribute = name.rpartition(":")
    try:
        found = _run(place) if place.endswith(".py") else vars(importlib.import_module(place))
    except Exception as error:  # It is the user's own program.
        raise errors.UserError(
            f"config.loss.{key}: {place} could not be imported "
            f"({type(error).__name__}: {errors.first_line(error)})."
        ) from error
    if not callable(found.get(attribute)):
        raise errors.UserError(f"config.loss.{key}: {place} has no function {attribute}.")
    files: dict[pathlib.Path, str] = {}
    _add_sources(found, files)
    return UserFunction(found[attribute], storage.fingerprint(sorted(files.values())))


def _run(file: str) -> dict[str, Any]:
    """Like a script, the file can import the modules beside it."""
    path = pathlib.Path(file).expanduser().resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    return runpy.run_path(str(path))


def _add_sources(module: dict[str, Any], checksums: dict[pathlib.Path, str]) -> None:
    path = pathlib.Path(module["__file__"])
    if path in checksums:
        return
    checksums[path] = storage.checksum(path)
    for name in code.imports(path, module["__package__"]):
        if file := getattr(sys.modules.get(name), "__file__", None):
            installed = {"site-packages", "dist-packages"} & set(pathlib.Path(file).parts)
            if not installed and not any(map(pathlib.Path(file).is_relative_to, _NOT_THE_USERS)):
                _add_sources(vars(sys.modules[name]), checksums)
