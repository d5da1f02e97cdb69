"""Writes a fine-tuned decoder for Transformers, PEFT or llama.cpp, without the screens.

python -m red_jax.export --model=runs/epimeed_plus_smollm/model --output=exported --format=gguf
"""

import logging
from collections.abc import Sequence

from absl import flags

from red_jax import cli, errors

_MODEL = flags.DEFINE_string("model", None, "A saved model, or a work folder.")
_OUTPUT = flags.DEFINE_string("output", None, "A new or empty folder.")
_FORMAT = flags.DEFINE_enum(
    "format",
    "transformers",
    ["transformers", "peft", "gguf"],
    "Merged weights for Transformers, the LoRA adapters alone, or a file for llama.cpp and Ollama.",
)


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if not (_MODEL.value and _OUTPUT.value):
        raise errors.UserError("Give --model and --output.")

    # JAX takes seconds to import, so the flags are checked first.
    from red_jax.exporting import folder

    print(folder.write(_MODEL.value, _OUTPUT.value, _FORMAT.value))
    logging.getLogger("red_jax").warning(
        "The crisis screen and the reply screen are not included. Read README.md in the folder."
    )


if __name__ == "__main__":
    cli.run(main)
