"""The sizes and switches that decide which parameters a model has."""

from typing import Literal, Self

import numpy as np
import pydantic

from red_jax import labels
from red_jax.config import settings


class Sizes(settings.Settings):
    """What every network has."""

    vocabulary: int
    positions: int
    width: int
    heads: int
    hidden: int
    epsilon: float = 1e-5
    dropout: float = 0.0
    tied_output: bool = False
    label_embedding: bool = False
    communication_embedding: bool = False
    communication_in_decoder: bool = True
    # The number of a corpus's own intents, which then take the labels' place as intents.
    own_intents: int = 0
    lora_rank: int = 0
    remat: bool = pydantic.Field(default=False, exclude=True)  # It changes no result.

    @property
    def takes_level(self) -> bool:
        """Whether the decoder is told the response's communication level."""
        return self.communication_embedding and self.communication_in_decoder

    @property
    def intents(self) -> int:
        """The number of classes that a classifier chooses from."""
        return self.own_intents or len(labels.LABELS)


class Architecture(Sizes):
    """An encoder, or the paper's encoder-decoder."""

    layers: int
    decoder_layers: int = 0
    attention_dropout: float = 0.0
    separate_decoder_positions: bool = False  # BART's decoder has its own positions and norm.
    # BART's decoder reads `</s> <s>` before a text. Given `<s>` alone, it takes the first word for
    # `<s>` and ignores it.
    end_before_start: bool = False
    shared_response_encoder: bool = False
    cross_encoder: bool = False

    def without_decoder(self) -> Self:
        return self.replace(
            decoder_layers=0,
            tied_output=False,
            separate_decoder_positions=False,
            end_before_start=False,
        )


class Rope(settings.Settings):
    """Rotary position embedding (Su et al. 2021)."""

    theta: float = 10_000.0
    factor: float = 1.0  # Divides the frequencies.
    band: tuple[float, float] | None = None  # Llama 3's: it divides none above this band.

    def frequencies(self, head_width: int) -> np.ndarray:
        """Returns the angle by which each pair of a head's features turns from token to token."""
        speeds_F = self.theta ** -(np.arange(head_width // 2) * 2 / head_width)
        # Llama 3 slows only the low frequencies, with a linear transition to the high ones.
        unscaled_F = np.interp(speeds_F, self.band, (0, 1)) if self.band else 0
        return speeds_F * (unscaled_F + (1 - unscaled_F) / self.factor)


class LayerKind(settings.Settings):
    rope: Rope | None = Rope()  # `None` for a layer that sees no positions.
    window: int | None = None  # The latest tokens that a token attends to, itself included.


class DecoderConfig(Sizes):
    """A decoder-only model. Its switches are all that its families differ by."""

    layers: tuple[LayerKind, ...]
    kv_heads: int
    head_width: int
    query_scale: float
    activation: Literal["silu", "gelu"] = "silu"
    biased: tuple[str, ...] = ()  # The projections that have a bias.
    head_norms: bool = False  # Whether each head's queries and keys are normalised.
    output_norms: bool = False  # Whether a sublayer's output is normalised, as well as its input.
    norm_offset: float = 0.0  # Is added to each norm's stored scale.
    embedding_scale: float = 1.0
    attention_cap: float | None = None  # Bounds the scores, as `cap * tanh(score / cap)`.
    logit_cap: float | None = None
    weights_dtype: str = "float32"  # The checkpoint's, which frozen weights keep.

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """The input and output width of each of a layer's dense projections."""
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        return {
            "query": (self.width, queries),
            "key": (self.width, keys),
            "value": (self.width, keys),
            "out": (queries, self.width),
            "gate": (self.width, self.hidden),
            "up": (self.width, self.hidden),
            "down": (self.hidden, self.width),
        }

    @property
    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of one layer's weights. A matrix is `[outputs, inputs]`, as in checkpoints."""
        norms = ["attention", "feed_forward"]
        norms += [f"{name}_output" for name in norms] * self.output_norms
        return {
            **{name: shape[::-1] for name, shape in self.projections.items()},
            **{f"{name}_bias": self.projections[name][1:] for name in self.biased},
            **{f"{name}_norm": (self.width,) for name in norms},
            **{f"{name}_norm": (self.head_width,) for name in ("query", "key") * self.head_norms},
        }
