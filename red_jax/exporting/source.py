"""Opens the decoder of a saved model, with all that the formats have in common."""

import dataclasses
import json
from typing import Any, cast

import jax.numpy as jnp

from red_jax import errors
from red_jax.checkpoints import families, format_2, parts, saved_model
from red_jax.config import settings
from red_jax.features import chat_format, chat_tokenizer
from red_jax.inference import generation
from red_jax.models import lora
from red_jax.models.architecture import DecoderConfig
from red_jax.models.inputs import Params


@dataclasses.dataclass(frozen=True)
class Source:
    saved: saved_model.SavedModel
    part: parts.Part
    sizes: DecoderConfig
    params: Params
    tokenizer: chat_tokenizer.ChatTokenizer  # Format 2 is given one, with a template.

    @property
    def config(self) -> dict[str, Any]:
        """The base's config.json, for the text decoder alone."""
        return families.text_config(json.loads(self.tokenizer.files["config.json"]))

    @property
    def dtype(self) -> Any:
        """The base's type. `weights_dtype` forgets it when a run starts from an earlier run."""
        stated = self.config.get("dtype") or self.config.get("torch_dtype")
        return jnp.dtype(stated or self.params[lora.BASE]["token"].dtype)

    @property
    def is_format_2(self) -> bool:
        return isinstance(self.part.tokenizer, format_2.Tokenizer)

    def featuriser(self, **changes: Any) -> chat_format.ChatFeaturiser:
        """Returns the featuriser for the exported tokenizer, with any changes to its features."""
        unused = {"system_prompt": ""} if self.is_format_2 else {}
        features = self.part.spec.features.replace(**unused | changes)
        controls = self.sizes.label_embedding, self.sizes.takes_level
        return chat_format.ChatFeaturiser(self.tokenizer, features, None, *controls)

    def generation(self) -> dict[str, Any]:
        """Returns the saved way of decoding, as far as it suits one reply with no reranking.

        `no_repeat_ngram` does not: Transformers counts the prompt too, so that after one "I'm so
        sorry" it would force another word to follow "I'm so".
        """
        decoding = settings.parse(settings.Decoding, self.saved.config["decoding"])
        controls = 0 if self.is_format_2 else self.featuriser().longest_controls
        how: dict[str, Any] = {
            "eos_token_id": self.tokenizer.end,
            "pad_token_id": self.tokenizer.end,
            # A shorter `decoding.max_length` counts on reranking to pass over the replies it cuts.
            "max_new_tokens": self.part.spec.features.response_length + controls,
            "min_new_tokens": decoding.min_length,
            "suppress_tokens": generation.suppressed_tokens(self.part),
            "do_sample": False,
        }
        if decoding.method == "sample" and decoding.candidates == 1:
            sampling = decoding.model_dump(include={"temperature", "top_p"})
            return how | sampling | {"do_sample": True, "top_k": 0}  # Its default keeps the top 50.
        if decoding.method == "beam" and decoding.beam_size > 1:
            return how | {
                "num_beams": decoding.beam_size,
                "length_penalty": decoding.length_penalty,
                "early_stopping": "never" if decoding.stop == "certain" else False,
            }
        return how  # Greedy decoding stands in for the best of several samples.


def read(saved: saved_model.SavedModel) -> Source:
    """Returns the generator, or says why other tools could not compute what it does."""
    if "generator" not in saved.parts:
        reason = (
            f"it has no generator, only {', '.join(saved.parts)}. Labellers and predictors have "
            "pooling and output layers that no Transformers class has"
        )
    elif not isinstance(
        sizes := (part := parts.read(saved.part("generator"))).spec.architecture, DecoderConfig
    ):
        reason = (
            "its generator is an encoder-decoder that adds embeddings, such as each turn's role, "
            "to its tokens, and no Transformers class takes those"
        )
    else:
        tokenizer = part.tokenizer
        if not isinstance(tokenizer, chat_tokenizer.ChatTokenizer):
            tokenizer = format_2.exported_tokenizer(
                cast(format_2.Featuriser, part.featuriser()), sizes
            )
        params = parts.read_params(saved.part("generator"), part)
        return Source(saved, part, sizes, params, tokenizer)
    raise errors.UserError(
        f"It cannot be exported exactly: {reason}. Use it through red_jax.load or red_jax.serve, "
        "or export a model from configs/epimeed_plus_smollm.py."
    )
