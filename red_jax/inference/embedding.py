"""Sentence and word vectors from a pretrained encoder, computed by our own Transformer."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from red_jax import errors
from red_jax.checkpoints import parts, pretrained
from red_jax.features.featuriser import Features
from red_jax.inference.network import Network
from red_jax.models import classifiers, epitome, lora, transformer
from red_jax.models.architecture import DecoderConfig
from red_jax.models.base import Model
from red_jax.models.inputs import Params, Tokens
from red_jax.runtime.hardware import Hardware
from red_jax.system import progress

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"

_WINDOW = 256  # Tokens, as sentence-transformers reads all-MiniLM-L6-v2.
_QUICK = 2048  # So many texts need no progress bar.


class MeanPool(classifiers.Classifier):
    """Sentence-BERT's pooling (Reimers and Gurevych 2019), in place of a head."""

    @nn.compact
    def __call__(self, tokens: Tokens, slots: int, *, train: bool) -> jax.Array:  # type: ignore[override]
        encoder = transformer.Encoder(self.architecture, self.dtype, name="encoder")
        x_BSD = encoder(tokens, train=train).astype(jnp.float32)
        # A sum will do for the mean, since only its direction is used.
        return tokens.members(slots).astype(jnp.float32) @ x_BSD


class _PoolingNetwork(Network):
    @functools.cached_property
    def module(self) -> Model:
        return MeanPool(self.part.sizes, self.hardware.dtype)


class SentenceEncoder:
    def __init__(
        self, checkpoint: pretrained.Checkpoint, hardware: Hardware, window: int = _WINDOW
    ) -> None:
        self.name, self.fingerprint = checkpoint.name, checkpoint.fingerprint
        length = min(window, checkpoint.architecture.positions)
        limits = Features(context_length=length, response_length=length)
        spec = parts.Spec(kind="emobert", architecture=checkpoint.architecture, features=limits)
        encoder = checkpoint.read_params()["encoder"]
        weights = hardware.replicate({"encoder": encoder})
        self._network = _PoolingNetwork(parts.Part(spec, checkpoint.tokenizer), weights, hardware)

    def sentences(self, texts: Sequence[str]) -> np.ndarray:
        """Returns a vector of unit length for each text. A long one is read in windows."""
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        x_ND = np.zeros((len(numbers), self._network.part.spec.architecture.width), np.float32)
        is_quick = len(numbers) <= _QUICK
        with progress.meter("embedding", len(numbers), "texts", disable=is_quick) as shown:
            for owner_W, (x_WD,) in self._network.read_whole(list(numbers)):
                np.add.at(x_ND, owner_W, x_WD)
                shown.update(owner_W[-1] + 1 - owner_W[0])
        x_ND /= np.linalg.norm(x_ND, axis=1, keepdims=True)
        return x_ND[[numbers[text] for text in texts]]

    def warm_up(self) -> None:
        self._network.warm_up()

    def words(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the mean of each word's pieces in the encoder's input table."""
        encodings = self._network.part.tokenizer.encode(words)
        table_VD = np.asarray(self._network.params["encoder"]["embeddings"]["token"]["embedding"])
        return {
            word: table_VD[ids].mean(axis=0)
            for word, (ids, _) in zip(words, encodings, strict=True)
            if len(ids)
        }


def adapted(params: Params, adapters: Mapping[str, Any]) -> Params:
    """Adds `PATH/down @ PATH/up` to the kernel at each path that has low-rank adapters."""
    own = {path.replace("/kernel/", f"/{lora.NAME}/"): x for path, x in adapters.items()}
    return lora.folded(params | {lora.NAME: traverse_util.unflatten_dict(own, sep="/")})


def load(
    hardware: Hardware, name: str, window: int = _WINDOW, adapters: Mapping[str, Any] | None = None
) -> SentenceEncoder:
    """Opens a hub name, a folder or a saved model's EmoBERT, to read `window` tokens at a time."""
    checkpoint = pretrained.find(name, "emobert")
    if isinstance(checkpoint.architecture, DecoderConfig):
        raise errors.UserError(f"{name} is a decoder-only model. Name a sentence encoder.")
    if adapters:
        params = adapted(checkpoint.read_params(), adapters)
        checkpoint = dataclasses.replace(checkpoint, read_params=lambda: params)
    # The crisis screen's thresholds, and the metrics' figures, hold in float32.
    return SentenceEncoder(checkpoint, dataclasses.replace(hardware, dtype=jnp.float32), window)


def of_epitome(network: Network) -> SentenceEncoder:
    """Returns EPITOME's frozen speaker encoder, which still has its pretrained weights."""
    part, params = network.part, {"encoder": network.params[epitome.SPEAKER_ENCODER]}
    checkpoint = pretrained.Checkpoint("", part.spec.architecture, part.tokenizer, lambda: params)
    return SentenceEncoder(checkpoint, network.hardware, part.spec.features.context_length)


def find(
    name: str | None, hardware: Hardware, default: str = DEFAULT
) -> SentenceEncoder | errors.Missing:
    """Opens the encoder of an --encoder flag. Only the default may turn out to be missing."""
    if name == "":
        return errors.Missing("--encoder is empty.")
    try:
        return load(hardware, name or default)
    except errors.UserError as error:
        if name:
            raise
        cause = errors.first_line(error.__cause__ or error).partition(". ")[0]
        return errors.Missing(
            f"The encoder {default} could not be fetched ({cause}). "
            "Check the network, or name a folder with --encoder."
        )
