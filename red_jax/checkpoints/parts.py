"""One trained network in a folder of its own: `part.json`, a tokenizer, and `weights/STEP`."""

import dataclasses
import functools
import pathlib
import shutil
from collections.abc import Callable
from typing import Any, Literal, cast

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.typing import DTypeLike

from red_jax import errors
from red_jax.checkpoints import decoder_weights, encoder_weights, format_2, hub
from red_jax.config import settings
from red_jax.features import chat_format, chat_tokenizer, tokenization
from red_jax.features.featuriser import Features, Featuriser, Ranker
from red_jax.models import classifiers, decoder, epitome, generator, lora
from red_jax.models.architecture import Architecture, DecoderConfig
from red_jax.models.base import Model
from red_jax.models.inputs import Params
from red_jax.runtime import hosts, sharding
from red_jax.system import folders, storage

Kind = Literal["emobert", "epitome", "predictor", "generator"]

WEIGHTS = "weights"
# Orbax writes its absolute path into this file, and reads only whether it exists. Ours are empty.
COMMIT_MARKER = "commit_success.txt"
_SPEC = "part.json"


class Decision(settings.Settings):
    """How EPITOME's probabilities for one mechanism become a level and a rationale."""

    level_weights: tuple[float, float, float] = (1, 1, 1)  # They first multiply the probabilities.
    level_threshold: float | None = None  # For any level above 0. `None` takes the likeliest.
    token_threshold: float = 0.5
    whole_sentences: bool = False  # Whether each token takes its sentence's mean probability.


class Spec(settings.Settings):
    kind: Kind
    architecture: Architecture | DecoderConfig
    features: Features
    # With LoRA, the checkpoint on the hub that has the frozen weights and the tokenizer, if the
    # part's own folder does not. It is `NAME@COMMIT`.
    base: str = ""
    decisions: tuple[Decision, ...] = ()

    def write(self, folder: pathlib.Path) -> None:
        storage.write_json(folder / _SPEC, self.model_dump())


@dataclasses.dataclass(frozen=True)
class Part:
    """A network without its weights. Parts share nothing, so each may have its own tokenizer."""

    spec: Spec
    tokenizer: tokenization.Tokenizer

    @property
    def is_decoder(self) -> bool:
        return isinstance(self.spec.architecture, DecoderConfig)

    @property
    def reads_levels(self) -> bool:
        """Whether a context shows the empathy levels of the listener's earlier turns."""
        is_text = isinstance(self.tokenizer, chat_tokenizer.ChatTokenizer)
        shown = not is_text or self.spec.features.pass_length > 0
        return shown and self.spec.architecture.communication_embedding

    @property
    def sizes(self) -> Architecture:
        """The architecture of a part that is not a decoder."""
        assert isinstance(self.spec.architecture, Architecture)
        return self.spec.architecture

    def featuriser(self, rank: Ranker | None = None) -> Featuriser:
        sizes, tokenizer = self.spec.architecture, self.tokenizer
        shared = self.spec.features, rank, sizes.label_embedding, sizes.takes_level
        if isinstance(tokenizer, chat_tokenizer.ChatTokenizer):
            return chat_format.ChatFeaturiser(tokenizer, *shared)
        if isinstance(tokenizer, format_2.Tokenizer):
            return format_2.Featuriser(tokenizer, *shared)
        return Featuriser(tokenizer, self.spec.features, rank)

    def module(self, dtype: DTypeLike = np.float32) -> Model:
        """Returns the Linen module, which computes in `dtype`."""
        sizes, start, end = self.spec.architecture, self.tokenizer.start, self.tokenizer.end
        if isinstance(sizes, DecoderConfig):
            return decoder.Decoder(sizes, dtype, end_token=end)
        if self.spec.kind == "generator":
            return generator.Generator(sizes, dtype, end_token=end, start_token=start)
        if self.spec.kind == "epitome":
            return (epitome.CrossEncoder if sizes.cross_encoder else epitome.Epitome)(sizes, dtype)
        return classifiers.Classifier(sizes, dtype)

    def with_architecture(self, **changes: Any) -> "Part":
        spec = self.spec.replace(architecture=self.spec.architecture.replace(**changes))
        return dataclasses.replace(self, spec=spec)

    def save(self, folder: pathlib.Path, starting_params: Callable[[], Params]) -> None:
        """Writes all but the trained weights, which the training loop adds."""
        if not (folder / _SPEC).exists():
            folder.mkdir(parents=True, exist_ok=True)
            if not self.spec.base:
                self.tokenizer.save(folder)
                if self.module().frozen_base:
                    (base := folder / chat_tokenizer.FOLDER).mkdir(exist_ok=True)
                    sizes = cast(DecoderConfig, self.spec.architecture)
                    decoder_weights.write(starting_params()[lora.BASE], sizes, base)
            self.spec.write(folder)


def read(folder: pathlib.Path) -> Part:
    """Returns the part in a folder."""
    stored = format_2.spec(storage.read_json(folder / _SPEC))
    spec = settings.parse(Spec, stored, f"{folder / _SPEC}: ")
    if spec.base:
        base = hub.fetch(spec.base, weights=False)
        is_decoder = isinstance(spec.architecture, DecoderConfig)
        return Part(spec, chat_tokenizer.ChatTokenizer(base) if is_decoder else hub.tokenizer(base))
    try:
        if (folder / format_2.MARKS).exists():
            return Part(spec, format_2.Tokenizer(folder))
        if isinstance(spec.architecture, DecoderConfig):
            return Part(spec, chat_tokenizer.ChatTokenizer(folder / chat_tokenizer.FOLDER))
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
    folder: pathlib.Path, part: Part, read_step: Callable[[Params], Params] | None = None
) -> Params:
    """Returns the part's weights on the host. Those that LoRA froze are read when they are used.

    They are its best, unless `read_step` is given: that returns other weights for their shapes.
    """
    sizes, shapes = part.spec.architecture, part.module().param_shapes()
    restore = read_step or functools.partial(_restore, folder)
    frozen = part.module().frozen if part.spec.base else part.module().frozen_base
    trained = restore({name: tree for name, tree in shapes.items() if name not in frozen})
    if not frozen:
        return trained if part.is_decoder else lora.folded(trained)
    base = (
        hub.fetch(part.spec.base, weights=True)
        if part.spec.base
        else folder / chat_tokenizer.FOLDER
    )
    if not isinstance(sizes, DecoderConfig):
        family = storage.read_json(base / "config.json")["model_type"]
        encoder = encoder_weights.read(hub.weight_files(base), family)["encoder"]
        return lora.folded(trained | dict.fromkeys(frozen, encoder))
    if (old := folder / format_2.BASE).exists():
        return trained | {
            lora.BASE: decoder_weights.read([old], sizes, str(old), format_2.tensor_name)
        }
    return trained | {lora.BASE: decoder_weights.read(hub.weight_files(base), sizes, str(folder))}


def _restore(folder: pathlib.Path, shapes: Params) -> Params:
    step = best_step(folder)
    try:
        arrays = read_arrays(step.resolve(), shapes, padded=False)
        return jax.tree.map(lambda x, shape: x.astype(shape.dtype, copy=False), arrays, shapes)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        if best_step(folder) != step:  # A run in progress replaced them while we read.
            return _restore(folder, shapes)
        raise errors.UserError(
            f"The weights in {step} are missing, damaged or of another shape than {_SPEC} "
            f"describes ({errors.first_line(error)}). Copy the folder again."
        ) from error


def read_arrays(
    step: pathlib.Path, shapes: Any, *, partial: bool = False, padded: bool = True
) -> Any:
    """Returns a step's arrays, whole and in memory. With `partial`, `shapes` may name only some."""
    folder = folders.any_path(str(step / "arrays"))
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=on_this_host())
    if not (folder / "manifest.ocdbt").exists():  # The hosts' files have only met in a bucket.
        handler.finalize(folder)
    is_old = format_2.has_layers_apart(step / "arrays")
    stored = format_2.layers_apart(shapes) if is_old else shapes
    in_memory = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
    wanted = ocp.args.PyTreeRestore(stored, in_memory, partial_restore=partial)
    arrays = handler.restore(folder, args=wanted)
    if not padded and jax.tree.map(np.shape, arrays) != jax.tree.map(np.shape, stored):
        raise ValueError("the shapes differ")
    arrays = jax.tree.map(sharding.unpadded, arrays, stored)
    return format_2.layers_stacked(shapes, arrays) if is_old else arrays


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
    files = [
        *folder.glob("*.*"),
        *folder.glob(f"{chat_tokenizer.FOLDER}/*"),
        *best_step(folder).rglob("*"),
    ]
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
