"""Finds a checkpoint's or a saved model's files, in a folder or on the Hugging Face hub."""

import functools
import logging
import pathlib
from collections.abc import Sequence
from typing import Any

import huggingface_hub
import safetensors

from red_jax import errors
from red_jax.features import chat_tokenizer, tokenization
from red_jax.system import folders, hub_files, storage

_LOG = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
_SMALL_FILES = (*chat_tokenizer.FILES, INDEX, "vocab.*", "merges.txt", "adapter_config.json")
_HINT = (
    "A gated or private model needs HF_TOKEN, from an account that has accepted its terms. The "
    "size `tiny` needs no download."
)
_download_once = functools.cache(hub_files.download)


def fetch(name: str, *, weights: bool) -> pathlib.Path:
    """Returns the folder of a checkpoint, after downloading what is needed and missing.

    One on the hub is `NAME` or `NAME@REVISION`, and its folder is named by its commit.
    """
    if folder := _local(name):
        return folder
    if not (named := hub_files.parse_model(name)):
        raise errors.UserError(f"There is no folder {name}.")
    folder = _download_once(named.name, _SMALL_FILES, _HINT, named.revision)
    files = _shards(folder) or [WEIGHTS]
    if weights and not all((folder / file).exists() for file in files):
        hub_files.download(named.name, (WEIGHTS, *files), _HINT, folder.name, announce=True)
    return folder


def commit(name: str) -> str | None:
    """Returns the commit that a checkpoint on the hub is at, and `None` for a folder."""
    return None if _local(name) else fetch(name, weights=False).name


def _local(name: str) -> pathlib.Path | None:
    return folder if (folder := folders.local(name)).is_dir() else None


def weight_files(folder: pathlib.Path) -> list[pathlib.Path]:
    """Returns the files that Transformers would read. Older shards may lie beside them."""
    names = [WEIGHTS] if (folder / WEIGHTS).exists() else _shards(folder)
    if not names:
        raise errors.UserError(
            f"{folder} has no {WEIGHTS}, nor an index of shards. Pickled weights are never loaded; "
            "save them again with Transformers."
        )
    return [folder / name for name in names]


def open_tensors(file: pathlib.Path) -> Any:
    """Opens a safetensors file, which checks its header and its length."""
    try:
        return safetensors.safe_open(file, "numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise errors.UserError(
            f"{file} is missing or damaged ({errors.first_line(error)}). Download or copy it again."
        ) from error


def _shards(folder: pathlib.Path) -> list[str]:
    if not (folder / INDEX).exists():
        return []
    named = storage.read_json(folder / INDEX).get("weight_map", {}).values()
    return sorted({pathlib.PurePath(file).name for file in named})


def fetch_saved_model(address: str, patterns: Sequence[str]) -> pathlib.Path | None:
    """Downloads `[hf://]OWNER/NAME[@REVISION]`. Returns `None` for what is rather a local path."""
    named, owner = hub_files.parse_model(address), address.partition("/")[0]
    if not named or "/" not in named.name or pathlib.Path(owner).exists():
        return None
    hint = "A gated or private model needs HF_TOKEN."
    folder = hub_files.download(named.name, patterns, hint, named.revision)
    _LOG.info("Using %s from the Hugging Face hub, at %s.", named.name, folder.name[:12])
    return folder


def cached(name: str) -> pathlib.Path | None:
    """Returns the folder of a checkpoint whose weights were downloaded before. Asks no server."""
    found = huggingface_hub.try_to_load_from_cache(name, WEIGHTS)
    return pathlib.Path(found).parent if isinstance(found, str) else None


def tokenizer(folder: pathlib.Path) -> tokenization.Tokenizer:
    """Returns the tokenizer of a checkpoint or of one of our parts."""
    kinds = tokenization.PretrainedTokenizer, tokenization.SentencePiece
    try:
        if any((folder / kind.filename).exists() for kind in kinds):
            return tokenization.load(folder)
        import transformers  # Slow to import, and needed only to convert the older files.

        backend = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False
        ).backend_tokenizer
        converted = tokenization.PretrainedTokenizer(backend.to_str().encode())
        if converted.size <= len(converted.specials):  # Transformers found no vocabulary.
            raise FileNotFoundError("it has neither tokenizer.json nor a vocabulary")
        return converted
    except Exception as error:
        raise errors.UserError(
            f"{folder} has no RoBERTa, BERT or BART tokenizer ({errors.first_line(error)})."
        ) from error
