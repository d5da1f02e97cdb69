"""Shared by the CTranslate2 baselines: converting a model, and loading it in two precisions."""

import functools
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar

from benchmarks import pytorch

T = TypeVar("T")
Load = Callable[[str], Any]  # Opens the converted model as the CTranslate2 class of that name.


def baselines(checkpoint: str, build: Callable[[Load], T]) -> dict[str, T]:
    """Returns a baseline in our precision, and one in int8."""
    import ctranslate2  # Only here, since --noctranslate2 runs without it.

    def load(folder: str, precision: str, kind: str) -> Any:
        return getattr(ctranslate2, kind)(
            folder, pytorch.DEVICE, compute_type=precision, intra_threads=pytorch.THREADS
        )

    with tempfile.TemporaryDirectory() as parent:
        folder = str(pathlib.Path(parent, "converted"))
        ctranslate2.converters.TransformersConverter(checkpoint).convert(folder)
        precisions = {"ctranslate2": pytorch.PRECISION, "ctranslate2_int8": "int8"}
        return {name: build(functools.partial(load, folder, p)) for name, p in precisions.items()}
