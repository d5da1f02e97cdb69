"""A saved model, ready to answer and to label raw text."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from red_jax import errors, hardware, labels, records, saved_model, settings
from red_jax.corpora import jsonl
from red_jax.examples import Example
from red_jax.inference import labellers
from red_jax.inference.network import Network
from red_jax.inference.writer import Writer
from red_jax.records import Dialogue

# One message, a list of turns (each a text, or a turn as in a dialogue file), or a whole dialogue.
Conversation = str | Sequence[str | Mapping[str, Any]] | Mapping[str, Any] | Dialogue


@dataclasses.dataclass(frozen=True)
class Reply:
    text: str
    intent: str | None  # `None` if the model takes no intent.
    empathy_level: int | None  # `None` if it takes no level.
    emotion: str | None  # The label of the turn that it answers.
    score: float  # The mean log-probability of its tokens, at the default length penalty.
    truncated: bool  # Whether the context was cut to fit.


class Model:
    """Get one from `red_jax.load`."""

    def __init__(
        self, path: str | os.PathLike[str], precision: settings.Precision = "auto"
    ) -> None:
        self._saved = saved_model.find(path)
        machine = hardware.detect(precision)
        self._networks = {
            kind: Network.load(self._saved.part(kind), machine) for kind in self._saved.parts
        }

    def reply(
        self,
        conversation: Conversation,
        *,
        intent: str | None = None,
        empathy_level: int | None = None,
        **decoding: Any,
    ) -> Reply:
        """Answers the speaker's last turn. Other keywords override keys of `config.decoding`."""
        return self.replies([conversation], intent=intent, empathy_level=empathy_level, **decoding)[
            0
        ]

    def replies(
        self,
        conversations: Sequence[Conversation],
        *,
        intent: str | None = None,
        empathy_level: int | None = None,
        **decoding: Any,
    ) -> list[Reply]:
        """Does what `reply` does for many conversations, in batches."""
        generator = self._network("generator")
        switches = generator.part.spec.architecture
        if decoding.keys() & {"top_p", "temperature"}:
            decoding.setdefault("method", "sample")
        how = settings.parse(settings.Decoding, self._saved.config["decoding"] | decoding)
        self._check_controls(intent, empathy_level)
        dialogues = self._labelled_contexts(_dialogues(conversations))
        if not dialogues:
            return []

        intents, levels = self._choose_controls(dialogues, intent, empathy_level)
        contexts = generator.part.featuriser(self._emobert.rank).contexts(dialogues)
        prompts = [
            Example(context.tokens, label=label, communication=level)
            for context, label, level in zip(contexts, intents, levels, strict=True)
        ]
        written = self._writer.write(prompts, how)
        return [
            Reply(
                best.text,
                labels.LABELS[prompt.label] if switches.label_embedding else None,
                prompt.communication if switches.takes_level else None,
                dialogue.turns[-1].label,
                best.score,
                context.truncated,
            )
            for dialogue, context, prompt, (best, *_) in zip(
                dialogues, contexts, prompts, written, strict=True
            )
        ]

    def label(
        self, conversations: Sequence[Conversation], *, relabel: bool = False
    ) -> list[dict[str, Any]]:
        """Returns the dialogues as in a dialogue file, filled in by the labellers that it has."""
        classify = self._emobert if "emobert" in self._networks else None
        judge = self._epitome if "epitome" in self._networks else None
        labelled = labellers.label(_dialogues(conversations), classify, judge, again=relabel)
        return [jsonl.to_json(dialogue) for dialogue in labelled]

    def _network(self, kind: str) -> Network:
        self._saved.part(kind)  # Explains its absence.
        return self._networks[kind]

    @property
    def _emobert(self) -> labellers.EmoBert:
        return labellers.EmoBert(self._network("emobert"))

    @property
    def _epitome(self) -> labellers.Epitome:
        return labellers.Epitome(self._network("epitome"))

    @functools.cached_property
    def _writer(self) -> Writer:
        return Writer(self._network("generator"))

    def _check_controls(self, intent: str | None, level: int | None) -> None:
        switches = self._network("generator").part.spec.architecture
        if intent is not None:
            labels.index(intent)
            if not switches.label_embedding:
                raise errors.UserError("This model takes no intent: it has no label embedding.")
        if level is not None:
            if (
                not isinstance(level, numbers.Integral)
                or not 0 <= level <= labels.MAX_COMMUNICATION
            ):
                raise errors.UserError(
                    f"empathy_level is a whole number from 0 to {labels.MAX_COMMUNICATION}, "
                    f"not {level!r}."
                )
            if not switches.takes_level:
                raise errors.UserError(
                    "This model takes no empathy_level: its decoder has no communication embedding."
                )

    def _labelled_contexts(self, dialogues: list[Dialogue]) -> list[Dialogue]:
        """Drops any reference response and the turns that are out of reach, and labels the rest."""
        readers = [self._networks[k] for k in ("generator", "predictor") if k in self._networks]
        contexts = []
        for dialogue in dialogues:
            turns = records.up_to_speaker(dialogue).turns
            reach = max(reader.part.featuriser().reach(turns) for reader in readers)
            # One more, since EPITOME judges a response by the turn before it.
            contexts.append(dataclasses.replace(dialogue, turns=turns[-reach - 1 :]))
        judges = readers[0].part.spec.architecture.communication_embedding
        return labellers.label(contexts, self._emobert, self._epitome if judges else None)

    def _choose_controls(
        self, dialogues: list[Dialogue], intent: str | None, level: int | None
    ) -> tuple[list[int], list[int]]:
        """Returns each response's intent and level: the caller's, or else the predictor's."""
        intents = levels = np.zeros(len(dialogues), int)
        if predictor := self._networks.get("predictor"):
            contexts = predictor.part.featuriser(self._emobert.rank).contexts(dialogues)
            heads = predictor.log_probabilities([Example(context.tokens) for context in contexts])
            intents = heads[0].argmax(axis=1)
            if len(heads) > 1:
                levels = heads[1][:, 1:].argmax(axis=1) + 1  # The likeliest level above 0.
        if intent is not None:
            intents = np.full(len(dialogues), labels.index(intent))
        if level is not None:
            levels = np.full(len(dialogues), level)
        return intents.tolist(), levels.tolist()


def _dialogues(conversations: Sequence[Conversation]) -> list[Dialogue]:
    if isinstance(conversations, str | Mapping | Dialogue):
        raise errors.UserError("Pass a list of conversations, even if there is only one.")
    return [_dialogue(one, str(number)) for number, one in enumerate(conversations, start=1)]


def _dialogue(conversation: Conversation, default_id: str) -> Dialogue:
    if isinstance(conversation, Dialogue):
        return conversation
    if isinstance(conversation, Mapping):
        return jsonl.from_json(conversation, default_id)
    turns = list(conversation) if isinstance(conversation, list | tuple) else [conversation]
    return jsonl.from_json({"turns": turns}, default_id)
