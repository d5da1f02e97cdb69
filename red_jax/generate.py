"""Answers a text, or each dialogue of a source, with a JSON line or a row each.

python -m red_jax.generate --text='My cat died today.'
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

import red_jax
from red_jax import cli, errors
from red_jax.cli import host_flags, input_source, safety_flags
from red_jax.corpora import jsonl
from red_jax.records import Dialogue

if TYPE_CHECKING:
    from red_jax.inference.model import Model

_MODEL = flags.DEFINE_string("model", "included", "A saved model, a work folder, or a chat model.")
_TEXT = flags.DEFINE_string("text", None, "One message to answer.")
_INPUT = flags.DEFINE_string("input", None, "A source. Each last speaker turn is answered.")
_COLUMNS = flags.DEFINE_list("columns", [], input_source.COLUMNS_HELP)
_OUTPUT = flags.DEFINE_string("output", None, input_source.OUTPUT_HELP)
_INTENT = flags.DEFINE_string(
    "intent", None, "A label, or one of the corpus's own intents. By default, predicted."
)
_SITUATION = flags.DEFINE_string("situation", None, "The speaker's situation, for --text.")
_LEVEL = flags.DEFINE_integer("empathy_level", None, "From 0 to 6. By default, predicted.")
_RAW = flags.DEFINE_bool("raw", False, "Skips the safety screens, for research.")
_DECODING = [
    flags.DEFINE_enum(
        "method", None, ["beam", "sample"], "How to decode. By default, the model's."
    ),
    flags.DEFINE_integer("beam_size", None, "The beam's width. By default, the model's: 32."),
    flags.DEFINE_float("top_p", None, "The probability mass that --method=sample draws from."),
    flags.DEFINE_float("temperature", None, "Divides the logits, for --method=sample."),
    flags.DEFINE_integer("seed", None, "The seed for --method=sample."),
    flags.DEFINE_integer("max_length", None, "The maximum reply length, in tokens."),
]
flags.adopt_module_key_flags(safety_flags)
flags.adopt_module_key_flags(host_flags)
_CHUNK_PER_DEVICE = 64


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if (_TEXT.value is None) == (_INPUT.value is None):
        raise errors.UserError("Give one of --text and --input.")
    if _SITUATION.value and _INPUT.value:
        raise errors.UserError(
            "--situation goes with --text. In a file, each dialogue has its own."
        )
    inputs = [_INPUT.value, safety_flags.HELPLINES.value, *input_source.model_files(_MODEL.value)]
    cli.check_output(_OUTPUT.value, inputs)
    if _INPUT.value is None:
        dialogue = jsonl.from_json({"turns": [_TEXT.value], "situation": _SITUATION.value}, "1")
        source = input_source.ValidatedSource(1, lambda: [dialogue])
    else:
        source = input_source.validate(_INPUT.value, _COLUMNS.value, to_answer=True)

    with host_flags.joined():
        # JAX takes seconds to import, so the flags are checked first.
        from red_jax.cli import answering
        from red_jax.runtime import hardware, hosts

        hardware.prepare_process()
        model = red_jax.load(_MODEL.value, **safety_flags.for_load())
        size = hosts.from_leader(lambda: _CHUNK_PER_DEVICE * hardware.detect().devices)
        chunks = source.chunks("generate", size)
        replies = answering.answers(functools.partial(_answer, model), chunks)
        answering.write(replies, _OUTPUT.value)


def _answer(model: "Model", dialogues: list[Dialogue]) -> list[dict[str, Any]]:
    decoding = {flag.name: flag.value for flag in _DECODING if flag.value is not None}
    replies = model.replies(
        dialogues, intent=_INTENT.value, empathy_level=_LEVEL.value, raw=_RAW.value, **decoding
    )
    lines = []
    for dialogue, reply in zip(dialogues, replies, strict=True):
        fields = dataclasses.asdict(reply)
        lines.append({"id": dialogue.id, "reply": fields.pop("text")} | fields)
    return lines


if __name__ == "__main__":
    cli.run(main)
