"""Hashes of the prompts that a model was trained on, so that evaluation can leave them out."""

import hashlib
import pathlib
from collections.abc import Iterable, Iterator

import numpy as np

from red_jax import errors, records
from red_jax.system import storage

FILE = "training_prompts.npy"


def prompts(turns: Iterable[records.Turn]) -> Iterator[int]:
    """Yields a hash of the context of each response. Letter case and spacing do not count."""
    context = hashlib.blake2b(digest_size=8)
    for index, turn in enumerate(turns):
        if index and turn.role == "listener":
            yield int.from_bytes(context.digest())
        # Nor does it count whether one role's consecutive messages are joined.
        context.update(f"{records.plain(turn.text)} ".encode())


def in_training(dialogues: Iterable[records.Dialogue]) -> set[int]:
    return {one for own in dialogues if own.split == "train" for one in prompts(own.turns)}


def write(folder: pathlib.Path, hashes: Iterable[int]) -> None:
    with storage.atomic_replace(folder / FILE) as partial, partial.open("wb") as file:
        np.save(file, np.unique(np.fromiter(hashes, np.uint64)))


def read(folder: pathlib.Path) -> np.ndarray | None:
    """Returns `None` for a corpus or a model that is older than the file."""
    try:
        return np.load(folder / FILE)
    except FileNotFoundError:
        return None
    except (ValueError, EOFError):
        raise errors.UserError(f"{folder / FILE} is damaged. Copy the model again.") from None
