"""Where downloads, finished stages and compiled programs are kept."""

import os
import pathlib


def cache() -> pathlib.Path:
    """Returns `RED_JAX_CACHE`, or else `red_jax` in the user's cache folder."""
    if chosen := os.environ.get("RED_JAX_CACHE"):
        return pathlib.Path(chosen).expanduser().resolve()
    return pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "red_jax"
