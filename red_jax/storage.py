"""Small helpers for files that must never be seen half written."""

import hashlib
import json
import os
import pathlib
from typing import Any

from red_jax import errors


def write_text(path: pathlib.Path, text: str) -> None:
    """Replaces the file in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: pathlib.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: pathlib.Path, newest_format: int | None = None) -> dict[str, Any]:
    """Reads a JSON object. If it is one of our formats, checks that we can read its version."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise errors.UserError(f"{path} is missing. Copy the whole folder again.") from None
    except ValueError as error:
        raise errors.UserError(f"{path} is damaged: {error}.") from None
    if not isinstance(value, dict):
        raise errors.UserError(f"{path} is damaged: it is not a JSON object.")
    if newest_format is not None:
        version = value.get("format")
        if not isinstance(version, int):
            raise errors.UserError(f"{path} has no format version, so red_jax did not write it.")
        if version > newest_format:
            raise errors.UserError(
                f"{path} has format {version}, and this red_jax reads up to {newest_format}. "
                "Upgrade red_jax."
            )
    return value


def fingerprint(value: Any) -> str:
    """Returns a digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def fingerprint_files(*paths: pathlib.Path) -> str:
    """Returns a digest of the files' contents."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return fingerprint(digests)
