"""The facts that every saved model and every evaluation records about how it was made."""

import collections
import functools
import importlib.metadata
import json
import os
import pathlib
import platform
import re
import subprocess
from collections.abc import Mapping
from typing import Any

import red_jax

_LIBRARIES = (
    "jax", "jaxlib", "libtpu", "flax", "optax", "orbax-checkpoint", "numpy", "sentencepiece",
    "tokenizers", "transformers", "tensorflow-datasets", "jax-cuda12-plugin",
)  # fmt: skip
_URL = re.compile(r"\b(https?://)(?:\S*@)?([^\s?#]*)\S*", re.IGNORECASE)
# A whole value or, in a model card, what is between backticks.
_LOCAL_PATH = re.compile(r"(?:\A|(?<=`))(?=/|~|(?:\./)*\.\./)[^`\n]*/([^/`\n]+)/?(?=`|\Z)")


def record(seed: int, corpus: Mapping[str, Any], config: Any = None) -> dict[str, Any]:
    """Returns the record as JSON values. `corpus` comes from `describe_corpus`.

    Leave `config` out only where the same file holds it already.
    """
    facts = {"seed": seed, "corpus": corpus} | ({} if config is None else {"config": config})
    return environment() | without_credentials(facts)


def describe_corpus(source: str, fingerprint: str, dialogues: Mapping[str, int]) -> dict[str, Any]:
    """`fingerprint` comes from `sources.fingerprint`, and `dialogues` has a count by split."""
    return {"source": source, "fingerprint": fingerprint, "dialogues": dict(dialogues)}


def environment() -> dict[str, Any]:
    """Returns the software and the devices of this process. It starts JAX."""
    import jax

    return {
        "red_jax": red_jax.__version__,
        **commit(pathlib.Path(red_jax.__file__).resolve().parents[1]),
        "python": platform.python_version(),
        "libraries": {
            name: found.version
            for name in _LIBRARIES
            if (found := next(iter(importlib.metadata.distributions(name=name)), None))
        },
        "devices": {
            "platform": jax.default_backend(),
            "kinds": dict(collections.Counter(device.device_kind for device in jax.devices())),
            "hosts": jax.process_count(),
            "system": f"{platform.system()} {platform.machine()}",
            "cpu_cores": os.cpu_count(),
        },
    }


@functools.cache  # The code that is running stays the same, even if the checkout moves on.
def commit(root: pathlib.Path) -> dict[str, Any]:
    """Returns `commit` and `uncommitted_changes` for the package in `root`; `None` if unknown."""
    for installed in importlib.metadata.distributions(name="red_jax", path=[str(root)]):
        # Installers write this file (PEP 610). Its URL may hold a password, and is left out.
        if vcs := json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info"):
            return {"commit": vcs["commit_id"], "uncommitted_changes": False}

    def git(*words: str) -> str:
        # Left to search for a repository, git would find any that holds the virtual environment.
        command = ["git", "--no-optional-locks", "--git-dir=.git", *words]
        clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        return subprocess.check_output(
            command, cwd=root, env=clean, stderr=subprocess.DEVNULL, text=True, errors="replace"
        ).strip()

    try:
        # A project that has only copied our package into its own root lacks the second file.
        git("ls-files", "--error-unmatch", "red_jax/__init__.py", "configs/epimeed_plus.py")
        changes = git("status", "--porcelain", "--", "red_jax", "configs")
        return {"commit": git("rev-parse", "HEAD"), "uncommitted_changes": bool(changes)}
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "uncommitted_changes": None}


def without_credentials(value: Any) -> Any:
    """Removes the user, the password and the query from every URL within a JSON value."""
    return _substituted(value, _URL, r"\1\2")


def without_local_paths(value: Any) -> Any:
    """Shortens each path that leads out of the current folder to `./NAME`, which is no hub name."""
    return _substituted(value, _LOCAL_PATH, r"./\1")


def with_local_paths(value: Any, original: Any) -> Any:
    """Undoes `without_local_paths`, wherever `original` has the path that was shortened."""
    if isinstance(value, Mapping) and isinstance(original, Mapping):
        return {key: with_local_paths(one, original.get(key)) for key, one in value.items()}
    return original if value == without_local_paths(original) else value


def _substituted(value: Any, pattern: re.Pattern[str], new: str) -> Any:
    substituted = functools.partial(_substituted, pattern=pattern, new=new)
    if isinstance(value, Mapping):
        return {substituted(key): substituted(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(substituted, value))
    return pattern.sub(new, value) if isinstance(value, str) else value
