"""Keeps what JAX traced, so that a command's next run need not trace the models again.

JAX's own cache is keyed by the traced program, so it saves only the compilation. This one is keyed
by our source code, the libraries' versions, JAX's settings and the caller's description of the
function. A program that imports us may replace any of our code, so only the commands enable it.
"""

import contextlib
import functools
import importlib.metadata
import pathlib
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from red_jax.system import storage

T = TypeVar("T")

_folder: pathlib.Path | None = None


def enable(folder: pathlib.Path | None) -> None:
    global _folder
    _folder = folder


def cached(description: object, trace: Callable[[], T]) -> T:
    """Returns `trace()`. The description's `repr` must say all that the result depends on."""
    if _folder is None:
        return trace()
    path = _folder / storage.fingerprint([_code(), repr(jax.config.values), repr(description)])
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads(path.read_bytes())
    result = trace()
    with contextlib.suppress(OSError), storage.atomic_replace(path) as partial:
        partial.write_bytes(pickle.dumps(result))
    return result


def program(description: object, function: Callable[..., T]) -> Callable[..., T]:
    """Returns a jitted function for one CPU device, which is traced once for each input shape."""
    if _folder is None:
        return function

    @functools.cache
    def load(inputs: Any, shapes: tuple[tuple[Any, Any], ...]) -> tuple[Any, Any]:
        def trace() -> tuple[bytearray, Any]:
            outputs = []

            def flat(*arrays: jax.Array) -> list[jax.Array]:
                results, tree = jax.tree.flatten(function(*inputs.unflatten(arrays)))
                outputs.append(tree)
                return results

            abstract = (jax.ShapeDtypeStruct(*one) for one in shapes)
            return jax.export.export(jax.jit(flat))(*abstract).serialize(), outputs[0]

        exported, outputs = cached((description, inputs, shapes), trace)
        return jax.jit(jax.export.deserialize(exported).call), outputs

    def run(*arguments: Any) -> T:
        arrays, inputs = jax.tree.flatten(arguments)
        call, outputs = load(inputs, tuple((x.shape, x.dtype) for x in arrays))
        return outputs.unflatten(call(*arrays))

    return run


@functools.cache
def _code() -> list[str]:
    sources = sorted(pathlib.Path(__file__).parents[1].rglob("*.py"))
    versions = map(importlib.metadata.version, ("jax", "jaxlib", "flax", "optax"))
    return [storage.fingerprint_files(*sources), *versions]
