"""One trained network in a folder of its own: `part.json`, a tokenizer, and `weights/STEP`."""

import dataclasses
import functools
import operator
import pathlib
import shutil
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pydantic
import safetensors.numpy
from flax import traverse_util
from jax.typing import DTypeLike

from red_jax import errors, features
from red_jax.config import settings
from red_jax.features import chat_format, tokenization
from red_jax.models import classifiers, epitome, generator, llama, lora
from red_jax.models.architecture import Architecture
from red_jax.models.base import Model
from red_jax.models.inputs import Params
from red_jax.runtime import hosts
from red_jax.system import storage

Kind = Literal["emobert", "epitome", "predictor", "generator"]

WEIGHTS = "weights"
# Orbax writes its absolute path into this file, and reads only whether it exists. Ours are empty.
COMMIT_MARKER = "commit_success.txt"
_SPEC = "part.json"
_BASE = "base.safetensors"  # With LoRA, the frozen weights. `weights/` then has only the adapters.


class Decision(settings.Settings):
    """How EPITOME's probabilities for one mechanism become a level and a rationale."""

    level_weights: tuple[float, float, float] = (1, 1, 1)  # They first multiply the probabilities.
    level_threshold: float | None = None  # For any level above 0. `None` takes the likeliest.
    token_threshold: float = 0.5
    whole_sentences: bool = False  # Whether each token takes its sentence's mean probability.


class Spec(settings.Settings):
    kind: Kind
    architecture: Architecture
    features: features.Features
    decisions: tuple[Decision, ...] = pydantic.Field(default=(), exclude_if=operator.not_)

    def write(self, folder: pathlib.Path) -> None:
        storage.write_json(folder / _SPEC, self.model_dump())


@dataclasses.dataclass(frozen=True)
class Part:
    """A network without its weights. Parts share nothing, so each may have its own tokenizer."""

    spec: Spec
    tokenizer: tokenization.Tokenizer

    def featuriser(self, rank: features.Ranker | None = None) -> features.Featuriser:
        sizes, shared = self.spec.architecture, (self.tokenizer, self.spec.features, rank)
        if sizes.llama:
            return chat_format.ChatFeaturiser(*shared, sizes.label_embedding, sizes.takes_level)
        return features.Featuriser(*shared)

    def module(self, dtype: DTypeLike = np.float32) -> Model:
        """Returns the Linen module, which computes in `dtype`."""
        sizes = self.spec.architecture
        if self.spec.kind == "generator":
            kind = llama.Decoder if sizes.llama else generator.Generator
            return kind(sizes, dtype, self.tokenizer.start, self.tokenizer.end)
        if self.spec.kind == "epitome":
            return epitome.Epitome(sizes, dtype)
        return classifiers.Classifier(sizes, dtype)

    def with_architecture(self, **changes: Any) -> "Part":
        spec = self.spec.replace(architecture=self.spec.architecture.replace(**changes))
        return dataclasses.replace(self, spec=spec)

    def save(self, folder: pathlib.Path, starting_params: Callable[[], Params]) -> None:
        """Writes all but the trained weights, which the training loop adds."""
        if not (folder / _SPEC).exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.tokenizer.save(folder)
            if self.spec.architecture.lora_rank:
                _write_base(starting_params()[lora.BASE], folder / _BASE)
            self.spec.write(folder)


def read(folder: pathlib.Path) -> Part:
    """Returns the part in a folder."""
    spec = settings.parse(Spec, storage.read_json(folder / _SPEC), f"{folder / _SPEC}: ")
    try:
        return Part(spec, tokenization.load(folder))
    except Exception as error:  # Both libraries raise plain exceptions.
        raise errors.UserError(
            f"The tokenizer in {folder} is missing or damaged: {error}. Copy the folder again."
        ) from error


def best_step(folder: pathlib.Path) -> pathlib.Path:
    """Returns the folder of the newest weights. Orbax names it by its step once it is complete."""
    steps = [path for path in (folder / WEIGHTS).glob("*") if path.name.isdigit()]
    if not steps:
        raise errors.UserError(
            f"{folder} has no weights. If it is still training, wait for its first checkpoint."
        )
    return max(steps, key=lambda path: int(path.name))


def read_params(
    folder: pathlib.Path,
    part: Part,
    sharding: jax.sharding.Sharding,
    read_step: Callable[[Params], Params] | None = None,
) -> Params:
    """Returns the part's weights, with any LoRA adapters merged into them.

    They are its best, unless `read_step` is given: that returns other weights for their shapes.
    """
    shapes = part.module().param_shapes()
    restore = read_step or functools.partial(_restore, folder, sharding=sharding)
    if not part.spec.architecture.lora_rank:
        return jax.device_put(restore(shapes), sharding)
    adapters = restore({lora.NAME: shapes[lora.NAME]})[lora.NAME]
    base = lora.merge(_read_base(folder / _BASE, shapes[lora.BASE]), jax.device_get(adapters))
    return {lora.BASE: jax.device_put(base, sharding)}


def _restore(folder: pathlib.Path, shapes: Params, sharding: jax.sharding.Sharding) -> Params:
    step = best_step(folder)
    target = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        shapes,
    )
    try:
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=on_this_host())
        with ocp.Checkpointer(handler, multiprocessing_options=on_this_host()) as checkpointer:
            return checkpointer.restore(step.resolve() / "arrays", ocp.args.StandardRestore(target))
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        if best_step(folder) != step:  # A run in progress replaced them while we read.
            return _restore(folder, shapes, sharding)
        raise errors.UserError(
            f"The weights in {step} are missing, damaged or of another shape than {_SPEC} "
            f"describes ({errors.first_line(error)}). Copy the folder again."
        ) from error


def _write_base(base: Params, path: pathlib.Path) -> None:
    """Uses bfloat16 for each array that loses nothing by it, which is most pretrained ones."""

    def narrowed(array: np.ndarray) -> np.ndarray:
        narrow = array.astype(jnp.bfloat16)
        return np.ascontiguousarray(narrow if np.array_equal(narrow, array) else array)

    flat = traverse_util.flatten_dict(base, sep="/")
    write_tensors({name: narrowed(np.asarray(x)) for name, x in flat.items()}, path)


def write_tensors(tensors: dict[str, np.ndarray], path: pathlib.Path, **metadata: str) -> None:
    """Writes a safetensors file with the usual permissions. The library's admit only its owner."""
    path.touch()
    usual = path.stat().st_mode
    try:
        safetensors.numpy.save_file(tensors, path, metadata or None)
    except safetensors.SafetensorError as error:
        raise errors.UserError(
            f"The weights could not be written: {errors.system_cause(error)}."
        ) from error
    path.chmod(usual)


def _read_base(path: pathlib.Path, shapes: Params) -> Params:
    try:
        with safetensors.safe_open(path, "numpy") as tensors:
            flat = {
                name: tensors.get_tensor(name).astype(np.float32).reshape(shape.shape)
                for name, shape in traverse_util.flatten_dict(shapes, sep="/").items()
            }
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise errors.UserError(
            f"{path} is missing or damaged ({errors.first_line(error)}). Copy the folder again."
        ) from error
    return traverse_util.unflatten_dict(flat, sep="/")


def on_this_host() -> ocp.options.MultiprocessingOptions:
    """Tells Orbax not to wait for other hosts."""
    return ocp.options.MultiprocessingOptions(hosts.index(), {hosts.index()})


def is_complete(folder: pathlib.Path) -> bool:
    """Whether `copy` has finished, since part.json is uploaded to a bucket last."""
    return (folder / _SPEC).exists()


def read_report(folder: pathlib.Path) -> dict[str, Any]:
    """Returns the step and the validation figures of the part's weights."""
    return storage.read_json(best_step(folder) / "facts" / "metadata")


def fingerprint(folder: pathlib.Path) -> str:
    """Returns a digest of a trained part."""
    files = [*folder.glob("*.*"), *best_step(folder).rglob("*")]
    return storage.fingerprint_files(*sorted(path for path in files if path.is_file()))


def copy(source: pathlib.Path, target: pathlib.Path) -> None:
    """Copies a part with its best weights alone. `target` appears only when it is complete."""

    def copy_file(old: str, new: str) -> None:
        if new.endswith(COMMIT_MARKER):  # An older release left a path in it.
            pathlib.Path(new).touch()
        else:
            shutil.copy2(old, new)

    with storage.atomic_replace(target) as partial:
        shutil.copytree(source, partial, ignore=shutil.ignore_patterns(WEIGHTS))
        step = best_step(source)
        shutil.copytree(step, partial / WEIGHTS / step.name, copy_function=copy_file)
