"""Reads a JSON array, or indented objects one after another, holding one value at a time."""

import json
import pathlib
import re
from collections.abc import Iterator
from typing import Any, TextIO

from red_jax import errors
from red_jax.corpora import jsonl
from red_jax.system import text_files

MAX_OBJECT_MIB = 256  # For an object outside an array, which may wrap a whole corpus.

_BLOCK, _LARGEST_READ = 1 << 20, 32 << 20
_OPENING = re.compile(r"\s*(?:```\w*\s*)?(\[)?")  # JSON that is copied from a chat has a fence.
_CLOSING = re.compile(r"[\s`]*")
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_TOKEN = 16  # A block may end within `-Infinity` or an escaped emoji.


class _Window:
    """The part of a stream that is in memory, and the line of a position in it."""

    def __init__(self, path: pathlib.Path, stream: TextIO) -> None:
        self.path, self.stream, self.text = path, stream, stream.read(_BLOCK)
        self.at, self.line, self.column = 0, 1, 0

    def advance(self, to: int) -> None:
        last = self.text.rfind("\n", self.at, to)
        self.line += self.text.count("\n", self.at, to)
        self.column = self.column + to - self.at if last < 0 else to - last - 1
        self.at = to

    def extend(self) -> bool:
        """Drops what is done with, and reads on. Returns false at the stream's end."""
        rest = len(self.text) - self.at
        more = self.stream.read(max(_BLOCK, min(rest, _LARGEST_READ)))
        self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def skip(self, pattern: re.Pattern[str]) -> re.Match[str]:
        while True:
            found = pattern.match(self.text, self.at)
            assert found, "Each pattern also matches nothing."
            self.advance(found.end())
            if self.at < len(self.text) or found.lastindex or not self.extend():
                return found

    def is_finished(self) -> bool:
        self.skip(_CLOSING)
        return self.at == len(self.text)

    def error(self, message: str) -> errors.UserError:
        return errors.UserError(f"{self.path}, line {self.line}: {message}")


def values(path: pathlib.Path) -> Iterator[tuple[str, Any]]:
    """Yields the place at which each value starts, such as `line 7`, and the value."""
    with text_files.open_text(path) as stream:
        window = _Window(path, stream)
        is_array = bool(window.skip(_OPENING)[1])
        while True:
            ending = window.line, window.column
            window.skip(_BETWEEN)
            if is_array and window.text.startswith("]", window.at):
                window.advance(window.at + 1)
                if window.is_finished():
                    return
                raise window.error("Invalid JSON: more follows the array. Make it one array.")
            if not is_array and window.is_finished():
                return
            if window.at == len(window.text):  # An array that is cut short.
                window.line, window.column = ending
            value, end = _decode(window, text_files.MAX_LINE_MIB if is_array else MAX_OBJECT_MIB)
            yield f"line {window.line}", value
            window.advance(end)


def _decode(window: _Window, limit_mib: int) -> tuple[Any, int]:
    while True:
        try:
            return _DECODER.raw_decode(window.text, window.at)
        except json.JSONDecodeError as error:
            offset, is_last = error.pos - window.at, error.pos > len(window.text) - _LONGEST_TOKEN
            is_cut = is_last or error.msg.startswith("Unterminated string")
            if is_cut and len(window.text) - window.at >= limit_mib << 20:
                raise window.error(
                    f"A JSON value has more than {limit_mib} MiB, which is the limit. Write an "
                    "array of dialogues, or one on each line."
                ) from None
            if not (is_cut and window.extend()):
                window.advance(window.at + offset)
                error.colno = window.column + 1
                raise window.error(jsonl.explain(error)) from None
        except (RecursionError, ValueError):
            raise window.error("The JSON is nested too deeply.") from None
