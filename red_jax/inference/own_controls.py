"""A decoder that has no predictor chooses its controls by writing the first line of its reply."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from red_jax import features, labels
from red_jax.config import settings
from red_jax.features.chat_format import USUAL_INTENT, USUAL_LEVEL, ChatFeaturiser
from red_jax.features.examples import Example
from red_jax.inference.generation import TextGenerator
from red_jax.records import Dialogue

_BEAMS = 8


def choose(
    generator: TextGenerator, dialogues: Sequence[Dialogue], rank: features.Ranker | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each dialogue's intents, the likeliest first, and its likeliest level above 0."""
    featuriser = cast(ChatFeaturiser, generator.network.part.featuriser(rank))
    names = featuriser.features.intents
    lines = {
        featuriser.controls_text(name, level): (intent, level)
        for intent, name in enumerate(names)
        for level in range(labels.MAX_COMMUNICATION + 1)
    }
    usual = sorted(range(len(names)), key=lambda intent: names[intent] != USUAL_INTENT)
    how = settings.Decoding(
        beam_size=_BEAMS,
        length_penalty=0,
        no_repeat_ngram=0,
        max_length=featuriser.longest_controls,
    )
    prompts = [Example(context.tokens) for context in featuriser.contexts(dialogues)]
    line_end = int(featuriser.controls[0][0]["id"][-1])
    intents_NI, levels_N = [], []
    for candidates in generator.generate(prompts, how, line_end):
        first_lines = (candidate.text.partition("\n")[0] for candidate in candidates)
        written = [lines[line] for line in first_lines if line in lines]
        intents_NI.append(list(dict.fromkeys([*(intent for intent, _ in written), *usual])))
        levels_N.append(next((level for _, level in written if level), USUAL_LEVEL))
    if not featuriser.takes_intent:
        return np.zeros((len(prompts), 1), int), np.array(levels_N)
    return np.array(intents_NI), np.array(levels_N) * featuriser.takes_level


def as_targets(featuriser: features.Featuriser, examples: Sequence[Example]) -> list[Example]:
    """Returns each example with the controls that end its context as its whole response."""
    controls = cast(ChatFeaturiser, featuriser).controls
    lines = [controls[one.label][one.communication] for one in examples]
    return [Example(x.context[: -len(line)], line) for x, line in zip(examples, lines, strict=True)]
