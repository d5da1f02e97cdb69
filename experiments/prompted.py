"""A baseline: a chat model's replies with a system prompt and no training, for `evaluate`.

python -m experiments.prompted --source=esconv --output=prompted.jsonl

The same command resumes it.
"""

import pathlib
from collections.abc import Sequence

from absl import flags

from red_jax import cli, defaults, records
from red_jax.checkpoints import parts, pretrained
from red_jax.config import settings
from red_jax.evaluation.metrics import resuming, sample
from red_jax.evaluation.reports import replies
from red_jax.features import examples
from red_jax.features.featuriser import Features
from red_jax.inference.generation import TextGenerator
from red_jax.inference.network import Network
from red_jax.runtime import hardware

SYSTEM = "SmolLM2 with a prompt"
_LIMITS = Features(
    context_length=416,
    response_length=48,
    keep_both_ends=True,
    situation=True,
    system_prompt="You are a caring listener who supports a person in distress. Answer their last "
    "message with empathy, in one or two sentences.",
)
_DECODING = settings.Decoding(method="sample", temperature=0.6)
_CHUNK = 64  # A whole batch on an accelerator.


def answer(checkpoint: pretrained.Checkpoint, items: Sequence[records.Dialogue]) -> list[str]:
    """Answers each item without its last turn, which is the reference."""
    spec = parts.Spec(kind="generator", architecture=checkpoint.architecture, features=_LIMITS)
    part = parts.Part(spec, checkpoint.tokenizer)
    contexts = part.featuriser().contexts([records.up_to_speaker(item) for item in items])
    prompts = [examples.Example(context.tokens) for context in contexts]
    generator = TextGenerator(Network.place(part, checkpoint.read_params(), hardware.detect()))

    def write(chunk: list[examples.Example]) -> list[str]:
        return [own[0].text if own else "" for own in generator.generate(chunk, _DECODING)]

    how = checkpoint.fingerprint, _DECODING.model_dump(), _LIMITS.model_dump()
    return resuming.each("prompted replies", how, prompts, write, _CHUNK)


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    given = flags.FLAGS
    hardware.prepare_process()
    items = sample.Sampler(given.split, given.size).draw(defaults.source(given.source))
    written = answer(pretrained.find(given.checkpoint, "generator"), items)
    replies.write(pathlib.Path(given.output), replies.Replies(items, {SYSTEM: written}))


if __name__ == "__main__":
    flags.DEFINE_string("source", None, "The source of the prompts.", required=True)
    flags.DEFINE_string("output", None, "The file of replies.", required=True)
    flags.DEFINE_enum("split", "test", records.SPLITS, "The split to answer.")
    flags.DEFINE_integer("size", 500, "The size of the frozen sample, or 0 for all.", 0)
    flags.DEFINE_string("checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct", "The chat model.")
    cli.run(main)
