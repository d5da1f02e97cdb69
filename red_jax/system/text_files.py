"""Turns a file's bytes into lines of text, however it was saved or compressed."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import pathlib
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TextIO

from red_jax import errors

COMPRESSED = (".gz", ".zst", ".zstd")
MAX_LINE_MIB, MAX_ARRAY_LINE_MIB = 64, 512  # The second is for a whole JSON array on one line.

_BLOCK_BYTES, _ENDS = 1 << 20, 1 << 16
_GZIP, _ZSTANDARD = b"\x1f\x8b", b"(\xb5/\xfd"
_UTF_8 = "UTF-8-SIG"  # With or without a byte-order mark.
_BOMS = {  # UTF-32 comes first, since its byte-order mark (BOM) begins with UTF-16's.
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
# Those two, xz, bzip2, zip, old Excel, Parquet and PDF.
_BINARY = (_GZIP, _ZSTANDARD, b"\xfd7zXZ", b"BZh9", b"PK\x03", b"\xd0\xcf\x11", b"PAR1", b"%PDF")
_NOT_WINDOWS_1252 = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]"  # It leaves these undefined.
    rb"|(\xc3|\xe2\x80|\xef\xbb|\xf0\x9f)[\x80-\xbf]"  # UTF-8.
    rb"|[\xb0-\xff]{5}|(\x82[\x9f-\xf1]){2}"  # A non-Latin code page, or Shift-JIS.
)


def open_text(path: pathlib.Path) -> TextIO:
    """Opens a text file. Only CR, LF and CRLF end a line, and each is read as LF."""
    return io.TextIOWrapper(_open(path), encoding(path))


def encoding(path: pathlib.Path) -> str:
    """Returns the codec that reads all of the file, or refuses a file that is not such text."""
    status = path.stat()
    return _encoding(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def suffix(path: pathlib.Path) -> str:
    """Returns the suffix in lower case, without that of a compression: `.csv` for `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def is_compressed(path: pathlib.Path) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith((_GZIP, _ZSTANDARD))


def all_lines(path: pathlib.Path) -> Generator[str, None, None]:
    """Yields each line with its line end, and refuses one that is past the limit."""
    limit = MAX_LINE_MIB << 20
    with open_text(path) as file:
        while line := file.readline(limit + 1):
            if len(line) > limit:
                raise _too_long(path, MAX_LINE_MIB)
            yield line


def lines(path: pathlib.Path) -> Iterator[tuple[int, str]]:
    """Yields the number and the text of each line that is not blank, without its line end."""
    return _filled(all_lines(path))


def head(path: pathlib.Path, count: int) -> list[tuple[int, str]]:
    """Returns the first few of `lines`, but of a very long one only the start and the end."""

    def shortened(file: TextIO) -> Iterator[str]:
        while line := file.readline(_ENDS):
            end, part = "", line
            while not part.endswith("\n") and (part := file.readline(_ENDS)):
                end = end[-_ENDS:] + part
            yield line + end

    with open_text(path) as file:
        return list(itertools.islice(_filled(shortened(file)), count))


def _filled(found: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(found, start=1):
        # Files joined with `cat` keep a byte-order mark at the start of each part.
        if (text := line.rstrip("\n").lstrip("\ufeff")).strip():
            yield number, text


def _open(path: pathlib.Path) -> Any:
    with path.open("rb") as file:
        start = file.read(4)
    if start == _ZSTANDARD:
        import pyarrow  # Unlike `zstandard`, it reports a file that is cut short.

        return pyarrow.input_stream(path, compression="zstd")
    return gzip.open(path) if start.startswith(_GZIP) else path.open("rb")


def _blocks(path: pathlib.Path) -> Generator[bytes, None, None]:
    with _open(path) as file:
        try:
            yield from iter(functools.partial(file.read, _BLOCK_BYTES), b"")
        except (OSError, EOFError, zlib.error) as error:
            if not is_compressed(path):
                raise
            raise errors.UserError(
                f"{path} is not text that can be unpacked ({errors.first_line(error)}). If it is "
                "damaged or cut short, copy it again. Reddit dumps are read by `red-data build`."
            ) from None


@functools.lru_cache(maxsize=16)
def _encoding(path: pathlib.Path, version: object) -> str:
    """Checks the whole file, once for each `version` of it."""
    # charset-normalizer, even limited to these encodings, reads all of a UTF-8 file that has one
    # stray byte as Windows-1252, and UTF-16 without a BOM as UTF-8, with no error.
    with contextlib.closing(_blocks(path)) as blocks:
        head = next(blocks, b"")[:4096]
    if head.startswith(_BINARY):
        raise errors.UserError(
            f"{path} is not text. Unpack it if it is an archive, or save it as CSV, .xlsx or JSON "
            "lines. Reddit dumps are read by `red-data build`."
        )
    codec = next((name for mark, name in _BOMS.items() if head.startswith(mark)), _UTF_8)
    if codec == _UTF_8 and head.count(0) >= max(2, len(head) / 4):
        codec = "UTF-16LE" if head[1::2].count(0) > head[::2].count(0) else "UTF-16BE"
    is_array = head.decode(codec, "ignore").lstrip().startswith("[")
    _check_line_lengths(path, MAX_ARRAY_LINE_MIB if is_array else MAX_LINE_MIB)
    if (line := _first_bad_line(path, codec)) is None:
        return codec
    if codec == _UTF_8 and not any(map(_NOT_WINDOWS_1252.search, _blocks(path))):
        return "Windows-1252"
    raise errors.UserError(
        f"{path}, line {line}: The text is not UTF-8, UTF-16 or Windows-1252, or it mixes them. "
        'Save the file as UTF-8 (in Excel, "CSV UTF-8").'
    )


def _check_line_lengths(path: pathlib.Path, limit_mib: int) -> None:
    """Counts whole blocks without a line end, so that a huge line is never held in memory."""
    run = 0
    for block in _blocks(path):
        run = 0 if b"\n" in block or b"\r" in block else run + len(block)
        if run > limit_mib << 20:
            raise _too_long(path, limit_mib)


def _too_long(path: pathlib.Path, limit_mib: int) -> errors.UserError:
    return errors.UserError(
        f"{path} has a line of more than {limit_mib} MiB, which is the limit. Write one dialogue "
        "or row on each line."
    )


def _first_bad_line(path: pathlib.Path, codec: str) -> int | None:
    decoder = codecs.getincrementaldecoder(codec)()
    line = 1
    try:
        for block in _blocks(path):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object.count(b"\n", 0, error.start)
    return None
