"""The sizes and switches that decide which parameters a model has."""

from red_jax import settings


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
    shared_response_encoder: bool = False

    @property
    def takes_level(self) -> bool:
        """Whether the decoder is told the response's communication level."""
        return self.communication_embedding and self.communication_in_decoder
