"""Where downloads, finished stages and compiled programs are kept."""

import contextlib
import os
import pathlib

import platformdirs

from red_jax.system import permissions

_PRIVATE = ("stages", "evaluations", "endpoints")  # These hold people's words.


def in_bucket(address: str | os.PathLike[str]) -> bool:
    return os.fspath(address).startswith("gs://")


def cache() -> pathlib.Path:
    """Returns `RED_JAX_CACHE`, or else `red_jax` in the user's cache folder. It is always local.

    A new one is private. One that exists may have other uses, so only our parts of it are closed.
    """
    home = platformdirs.user_cache_path("red_jax")
    if (chosen := os.environ.get("RED_JAX_CACHE")) and not in_bucket(chosen):
        home = pathlib.Path(chosen).expanduser().resolve()
    with contextlib.suppress(OSError):  # Inference works without a cache that it can write to.
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _PRIVATE:
            permissions.private_folder(home / name)
    return home


def stages() -> str:
    """Returns the folder of finished stages: the part of the cache that may be in a bucket."""
    chosen = os.environ.get("RED_JAX_CACHE", "")
    return f"{chosen.rstrip('/') if in_bucket(chosen) else cache()}/stages"
