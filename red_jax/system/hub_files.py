"""Downloads files of a model or a data set from the Hugging Face hub."""

import functools
import logging
import pathlib
from collections.abc import Sequence
from typing import Any

from red_jax import errors

_LOG = logging.getLogger(__name__)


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

    fetch = functools.partial(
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
