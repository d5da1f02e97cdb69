"""Parses the address of a model or a data set on the Hugging Face hub, and downloads its files."""

import functools
import logging
import pathlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from red_jax import errors

PREFIX = "hf://"

_LOG = logging.getLogger(__name__)
_ADDRESS = re.compile(
    r"(?:hf://(?:datasets/)?)?(\w[\w.-]*(?:/[\w.-]+)?)(?::([^@/]+))?"
    r"(?:@(refs/(?:convert|pr)/\w+|[^/]+))?(?:/(.*))?"
)


class Address(NamedTuple):
    """`[hf://[datasets/]][OWNER/]NAME[:CONFIG][@REVISION][/PATH]`."""

    name: str
    config: str | None = None
    revision: str | None = None
    path: str | None = None


def parse(address: str) -> Address | None:
    found = _ADDRESS.fullmatch(address)
    return Address(*found.groups()) if found and ".." not in address.split("/") else None


def parse_model(address: str) -> Address | None:
    """A model has no config and no path, so a slash in its revision is part of a branch's name."""
    found = parse(address)
    if not found or found.config or (found.path is not None and not found.revision):
        return None
    # A mistyped `runs/NAME` must not fetch a model from whoever is called "runs" on the hub.
    if address.startswith("runs/"):
        return None
    return Address(found.name, revision=address.partition("@")[2] or None)


def download(
    name: str,
    patterns: Sequence[str],
    hint: str,
    revision: str | None = None,
    kind: str = "model",
    *,
    announce: bool = False,
) -> pathlib.Path:
    """Returns the cached folder with the files that match. An error ends with the hint.

    With `announce`, it first logs their size, and a terminal shows the progress.
    """
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    fetch: Any = functools.partial(
        huggingface_hub.snapshot_download,
        name,
        repo_type=kind,
        revision=revision,
        allow_patterns=list(patterns),
    )
    try:
        if announce:
            size = sum(file.file_size for file in fetch(dry_run=True, tqdm_class=Silent))
            _LOG.warning("Downloading %s (%.1f GB), once.", name, size / 1e9)
        folder = fetch(tqdm_class=None if announce or kind != "model" else Silent)
    except Exception as error:  # The hub's client raises its own kinds and its HTTP library's.
        raise errors.UserError(
            f"{name} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({errors.first_line(error)}). Check the name and the network, or name a folder. "
            f"{hint}"
        ) from error
    return pathlib.Path(folder)
