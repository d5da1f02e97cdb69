"""Reads GloVe's and word2vec's files, keeping only the words that are needed.

Gensim fails on GloVe's words that have spaces, and accepts a text file that is cut short.
"""

import codecs
import contextlib
import gzip
import io
import itertools
import pathlib
import re
import zlib
from collections.abc import Collection, Iterator
from typing import cast

import numpy as np

from red_jax import errors

# GloVe has "do" and "n't", as the Penn Treebank splits them, but not "don't".
_CLITIC = re.compile(r"(?=n't$)|(?=')(?!(?<=n)'t$)")
_HEADER = re.compile(rb"(\d+) (\d+)\s*")
_NUMBERS = re.compile(rb"[-+.\deE\s]+")

Values = list[bytes] | np.ndarray


def read(path: pathlib.Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """Returns vectors for the lower-case words that have one. The file may be gzipped."""
    pieces = {word: _CLITIC.split(word) for word in words}
    wanted = {piece.encode() for piece in itertools.chain(words, *pieces.values())}
    found: dict[str, np.ndarray] = {}
    with _as_user_error(path):
        for name, values in _entries(path):
            # A file with several cases of one word lists the most frequent first.
            if (key := name.lower()) in wanted:
                wanted.remove(key)
                found[key.decode()] = _vector(values)
    for word, own in pieces.items():
        if word not in found and all(piece in found for piece in own):
            found[word] = np.mean([found[piece] for piece in own], axis=0)
    if not found:
        raise errors.UserError(f"{path} has a vector for none of the words. Is it for English?")
    return found


def check(path: pathlib.Path) -> None:
    """Parses the first vectors, so that a bad file is reported before generation starts."""
    if not path.is_file():
        raise errors.UserError(f"There is no file named {str(path)!r}. Give a word vector file.")
    with _as_user_error(path):
        for _, values in itertools.islice(_entries(path), 100):
            _vector(values)


@contextlib.contextmanager
def _as_user_error(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise errors.UserError(
            f"{path} is not a whole GloVe or word2vec file ({errors.first_line(error)}). "
            "Unpack it if it is a zip archive, or download it again."
        ) from None


def _entries(path: pathlib.Path) -> Iterator[tuple[bytes, Values]]:
    """Yields each word with its values, which are parsed only if the word is wanted."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    with cast(io.BufferedReader, (gzip.open if is_gzip else open)(path, "rb")) as file:
        first = file.readline().removeprefix(codecs.BOM_UTF8)
        if not (header := _HEADER.fullmatch(first)):
            yield from _text_entries(itertools.chain([first], file), len(first.split()) - 1)
            return
        count, width = map(int, header.groups())
        is_text = _NUMBERS.fullmatch(file.peek(1).partition(b" ")[2][: 2 * width - 1])
        entries = _text_entries(file, width) if is_text else _binary_entries(file, width)
        for entry in entries:
            count -= 1
            yield entry
        if count > 0:
            raise EOFError(f"its last {count:,} words are missing")


def _text_entries(lines: Iterator[bytes], width: int) -> Iterator[tuple[bytes, Values]]:
    if width < 1:
        raise ValueError("its first line has no vector")
    for number, line in enumerate(lines, start=1):
        if len(fields := line.split()) == width + 1:
            yield fields[0], fields[1:]
        elif 0 < len(fields) <= width:  # A longer line is a word with spaces, and is skipped.
            raise ValueError(f"vector {number:,} has too few values")


def _binary_entries(file: io.BufferedReader, width: int) -> Iterator[tuple[bytes, Values]]:
    name = b""
    while letter := file.read(1):
        name += letter
        if letter == b" ":
            yield name.strip(), np.frombuffer(file.read(4 * width), "<f4", width)
            name = b""


def _vector(values: Values) -> np.ndarray:
    vector_D = np.array(values, np.float32)
    if not np.isfinite(vector_D).all():
        raise ValueError("a value is not a number")
    return vector_D
