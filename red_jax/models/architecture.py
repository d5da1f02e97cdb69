"""The sizes and switches that decide which parameters a model has."""

import operator
from typing import Self

import pydantic

from red_jax import labels
from red_jax.config import settings


class Llama(settings.Settings):
    """What only a Llama-family decoder has. RoPE is rotary position embedding."""

    kv_heads: int
    head_width: int
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_theta: float = 10_000.0
    rope_factor: float = 1.0  # Divides the frequencies.
    rope_band: tuple[float, float] | None = None  # Llama 3's: it divides none above this band.


class Architecture(settings.Settings):
    vocabulary: int
    positions: int
    width: int
    heads: int
    hidden: int
    layers: int
    decoder_layers: int = 0
    epsilon: float = 1e-5
    dropout: float = 0.0
    attention_dropout: float = 0.0
    label_embedding: bool = False
    communication_embedding: bool = False
    communication_in_decoder: bool = True
    tied_output: bool = False
    separate_decoder_positions: bool = False  # BART's decoder has its own positions and norm.
    # BART's decoder reads `</s> <s>` before a text. Given `<s>` alone, it takes the first word for
    # `<s>` and ignores it. Stored only when true, so that other networks keep their cache keys.
    end_before_start: bool = pydantic.Field(default=False, exclude_if=operator.not_)
    shared_response_encoder: bool = False
    llama: Llama | None = pydantic.Field(default=None, exclude_if=operator.not_)
    lora_rank: int = pydantic.Field(default=0, exclude_if=operator.not_)
    # The number of a corpus's own intents, which then take the labels' place as intents.
    own_intents: int = pydantic.Field(default=0, exclude_if=operator.not_)
    # These four change how a training step is compiled and no result, so they are never stored.
    remat: bool = pydantic.Field(default=False, exclude=True)
    scan_layers: bool = pydantic.Field(default=True, exclude=True)
    gaps: bool = pydantic.Field(default=False, exclude=True)  # As in `packing.Layout`.
    merged_adapters: bool = pydantic.Field(default=False, exclude=True)  # As in `lora.apply`.

    @property
    def takes_level(self) -> bool:
        """Whether the decoder is told the response's communication level."""
        return self.communication_embedding and self.communication_in_decoder

    @property
    def intents(self) -> int:
        """The number of classes that a classifier chooses from."""
        return self.own_intents or len(labels.LABELS)

    def without_decoder(self) -> Self:
        return self.replace(
            decoder_layers=0,
            tied_output=False,
            separate_decoder_positions=False,
            end_before_start=False,
        )
