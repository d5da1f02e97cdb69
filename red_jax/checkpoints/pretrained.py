"""Reads encoders, BART and decoders from Transformers, and earlier runs, as starting weights."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable

from red_jax import errors
from red_jax.checkpoints import decoder_weights, encoder_weights, families, hub, parts, saved_model
from red_jax.features import chat_tokenizer, tokenization
from red_jax.models import lora
from red_jax.models.architecture import Architecture, DecoderConfig
from red_jax.models.inputs import Params
from red_jax.system import storage


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Weights to start from. They are downloaded and read only when they are first needed."""

    name: str
    architecture: Architecture | DecoderConfig
    tokenizer: tokenization.Tokenizer
    read_params: Callable[[], Params]
    digest: Callable[[], str] = str
    # Refuses missing, unused or misshapen weights, given the shapes of the model that it starts.
    verify: Callable[[Params], object] = id
    is_saved_model: bool = False

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.digest()


def find(name: str, kind: parts.Kind, lora_rank: int = 0) -> Checkpoint:
    """Opens a hub name, a folder in Transformers' layout, or the `kind` of an earlier run.

    That run's adapters are kept if they have the rank `lora_rank`, and otherwise merged.
    """
    if name == saved_model.INCLUDED:
        return _earlier_run(name, kind, lora_rank)
    folder = hub.fetch(name, weights=False)
    if not (folder / "config.json").exists():
        if (folder / "adapter_config.json").exists():
            raise errors.UserError(
                f"{name} is a PEFT adapter, without the model that it adapts. Merge the two with "
                "PEFT's merge_and_unload(), save the result with its tokenizer, and name that."
            )
        return _earlier_run(name, kind, lora_rank)
    config = families.text_config(storage.read_json(folder / "config.json"))
    sizes, family = encoder_weights.describe(config, name), config["model_type"]

    def files() -> list[pathlib.Path]:
        return hub.weight_files(hub.fetch(name, weights=True))

    def digest() -> str:
        return storage.fingerprint_files(folder / "config.json", *files())

    if isinstance(sizes, DecoderConfig):
        tokenizer = _chat_tokenizer(folder, sizes, name)

        def read() -> Params:
            return {lora.BASE: decoder_weights.read(files(), sizes, name)}

        return Checkpoint(name, sizes, tokenizer, read, digest, lambda _: read())

    def verify(wanted: Params) -> None:
        encoder_weights.verify(
            wanted, encoder_weights.read(files(), family, shapes_only=True), sizes, name
        )

    return Checkpoint(
        name,
        sizes,
        hub.tokenizer(folder),
        lambda: encoder_weights.read(files(), family),
        digest,
        verify,
    )


def _earlier_run(name: str, kind: parts.Kind, lora_rank: int) -> Checkpoint:
    saved = saved_model.find(name)
    # A predictor can start from the encoder of a generator that has none.
    folder = saved.part("generator" if kind == "predictor" and kind not in saved.parts else kind)
    part = parts.read(folder)
    sizes, digest = part.spec.architecture, functools.partial(parts.fingerprint, folder)
    # Format 2 always merged, and a run that it began that way must resume on the same weights.
    goes_on = isinstance(part.tokenizer, chat_tokenizer.ChatTokenizer)
    merges = isinstance(sizes, DecoderConfig) and not (goes_on and sizes.lora_rank == lora_rank)

    def read() -> Params:
        params = parts.read_params(folder, part)
        return {lora.BASE: decoder_weights.merged(params)} if merges else params

    if merges:
        sizes = sizes.replace(lora_rank=0, weights_dtype="float32")
    return Checkpoint(name, sizes, part.tokenizer, read, digest, is_saved_model=True)


def _chat_tokenizer(
    folder: pathlib.Path, sizes: DecoderConfig, name: str
) -> chat_tokenizer.ChatTokenizer:
    try:
        tokenizer = chat_tokenizer.ChatTokenizer(folder)
    except Exception as error:  # The tokenizers library and Jinja raise many kinds.
        raise errors.UserError(
            f"The tokenizer.json or the chat template of {name} is missing or cannot be read "
            f"({errors.first_line(error)}). Save its tokenizer again with Transformers."
        ) from error
    # Gemma 3 has a spare token for images, which no text gives.
    unused = tokenizer.specials - {
        *tokenizer.prompt([{"role": "user", "content": "Hi"}]),
        tokenizer.end,
    }
    beyond = [p for p, n in tokenizer.pieces().items() if n >= sizes.vocabulary and n not in unused]
    if beyond:
        raise errors.UserError(
            f"{name} has tokens, such as {min(beyond)!r}, beyond the {sizes.vocabulary:,} rows of "
            "its embedding table. Call resize_token_embeddings() on it, and save it again."
        )
    return tokenizer
