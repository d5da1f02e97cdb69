"""The invented, model-written and model-labelled corpora that come with the package."""

import pathlib
from collections.abc import Iterator

from red_jax import records
from red_jax.corpora import jsonl

# The first starter corpus never changes: `tiny` size trains on it, and work folders that began on
# it resume on it.
V1 = "starter_v1"
V1_FOLDER = pathlib.Path(__file__).with_name("v1")
# The files of each source that experiments/starter/compose.py writes.
FILES = {
    "starter": ("written", "composed"),
    "starter_short": ("short",),
    "starter_emobert": ("emobert",),
    "starter_epitome": ("epitome",),
}
NAMES = (*FILES, V1)


def path(file: str) -> pathlib.Path:
    return pathlib.Path(__file__).with_name(f"{file}.jsonl.gz")


def read(source: str) -> Iterator[records.Dialogue]:
    """Yields the dialogues of one of `FILES`."""
    for file in FILES[source]:
        yield from jsonl.read(path(file))
