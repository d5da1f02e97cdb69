"""A decoder that has no predictor chooses its controls by writing the first line of its reply."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np

from red_jax import labels
from red_jax.config import settings
from red_jax.features.chat_format import USUAL_INTENT, USUAL_LEVEL, ChatFeaturiser
from red_jax.features.examples import Example
from red_jax.features.featuriser import Featuriser
from red_jax.inference.generation import PromptCache, TextGenerator

_BEAMS = 8
_LEVELS = range(1, labels.MAX_COMMUNICATION + 1)  # No reply is meant to be without empathy.


@dataclasses.dataclass(frozen=True)
class OwnControls:
    generator: TextGenerator
    featuriser: ChatFeaturiser
    cache: PromptCache

    def intents(self, contexts: Sequence[np.ndarray]) -> list[dict[int, int | None]]:
        """Returns each context's intents, the likeliest first, and any level written with each."""
        names = self.featuriser.features.intents
        lines = {
            self.featuriser.controls_text(name, level): (intent, level or None)
            for intent, name in enumerate(names)
            for level in (0, *_LEVELS)
        }
        usual = sorted(range(len(names)), key=lambda intent: names[intent] != USUAL_INTENT)
        found = []
        for written in self._finish_line(contexts):
            levels: dict[int, int | None] = {}
            for intent, level in (lines[line] for line in written if line in lines):
                levels[intent] = levels.get(intent) or level
            unwritten = None if levels else USUAL_LEVEL  # This model cannot write its controls.
            found.append(levels | {intent: unwritten for intent in usual if intent not in levels})
        return found

    def levels(self, contexts: Sequence[np.ndarray], intents: Sequence[int]) -> list[int]:
        """Returns the likeliest level of a reply to each context, given its intent."""
        prompts = []
        for context, intent in zip(contexts, intents, strict=True):
            one, other, *_ = self.featuriser.controls[intent]
            shared = np.argmax(one["id"][: len(other)] != other["id"][: len(one)])
            prompts.append(np.concatenate([context, one[:shared]]))
        endings = {f"{level})": level for level in _LEVELS}
        return [
            next((endings[rest] for rest in written if rest in endings), USUAL_LEVEL)
            for written in self._finish_line(prompts)
        ]

    def _finish_line(self, prompts: Sequence[np.ndarray]) -> list[list[str]]:
        longest = self.featuriser.longest_controls
        how = settings.Decoding(
            beam_size=_BEAMS, length_penalty=0, no_repeat_ngram=0, max_length=longest
        )
        line_end = int(self.featuriser.controls[0][0]["id"][-1])
        found = self.generator.generate(list(map(Example, prompts)), how, line_end, self.cache)
        return [[candidate.text.partition("\n")[0] for candidate in own] for own in found]


def as_targets(featuriser: Featuriser, examples: Sequence[Example]) -> list[Example]:
    """Returns each example with the controls that end its context as its whole response."""
    controls = cast(ChatFeaturiser, featuriser).controls
    lines = [controls[one.label][one.communication] for one in examples]
    return [Example(x.context[: -len(line)], line) for x, line in zip(examples, lines, strict=True)]
