"""What a model makes of a conversation before it answers: labels, and the predictor's controls."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from red_jax import labels, records
from red_jax.features.examples import Example
from red_jax.inference import labellers
from red_jax.inference.network import Network
from red_jax.records import Dialogue

Probabilities = dict[str, dict[Any, float] | None]


class ContextReader:
    def __init__(self, networks: Mapping[str, Network]) -> None:
        """`networks` has a saved model's parts by their kind. An untrained one has no labellers."""
        self._predictor = networks.get("predictor")
        self._parts = [networks[k].part for k in ("generator", "predictor") if k in networks]
        self.own_intents = max((part.spec.features.own_intents for part in self._parts), default=())
        self.emobert = labellers.EmoBert(networks["emobert"]) if "emobert" in networks else None
        self.rank = self.emobert.rank if self.emobert else None
        judges = any(part.reads_levels for part in self._parts)
        self._epitome = labellers.Epitome(networks["epitome"]) if judges else None

    def labelled(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Drops any reference response and the turns too old to fit, and labels the rest."""
        contexts = []
        for dialogue in dialogues:
            turns = records.up_to_speaker(dialogue).turns
            reach = max(part.featuriser().reach(turns) for part in self._parts)
            # One more, since EPITOME judges a response by the turn before it.
            contexts.append(dataclasses.replace(dialogue, turns=turns[-reach - 1 :]))
        return self.with_intents(labellers.label(contexts, self.emobert, self._epitome))

    def with_intents(self, labelled: Sequence[Dialogue]) -> list[Dialogue]:
        """EmoBERT knows no corpus's own intents, so the predictor fills them in, oldest first."""
        if not (self.own_intents and self._predictor):
            return list(labelled)
        filled = list(labelled)
        for index in range(1, max((len(one.turns) for one in filled), default=0)):
            wanted = [
                n
                for n, one in enumerate(filled)
                if any(t.role == "listener" and not t.intent for t in one.turns[index : index + 1])
            ]
            if not wanted:
                continue
            before = [dataclasses.replace(filled[n], turns=filled[n].turns[:index]) for n in wanted]
            for n, best in zip(wanted, self.predict(before)[0].argmax(axis=1), strict=True):
                turns = list(filled[n].turns)
                turns[index] = dataclasses.replace(turns[index], intent=self.own_intents[best])
                filled[n] = dataclasses.replace(filled[n], turns=tuple(turns))
        return filled

    def predictor_examples(self, labelled: Sequence[Dialogue]) -> list[Example]:
        assert self._predictor
        contexts = self._predictor.part.featuriser(self.rank).contexts(labelled)
        return [Example(one.tokens) for one in contexts]

    def predict(self, labelled: Sequence[Dialogue]) -> list[np.ndarray]:
        """Returns log-probabilities `[N, C]` of the intent and then the level, where predicted."""
        if not self._predictor:
            return []
        return self._predictor.log_probabilities(self.predictor_examples(labelled))

    def probabilities(self, dialogues: Sequence[Dialogue]) -> list[Probabilities]:
        """Returns the distributions of each dialogue, the likeliest class first."""
        if not dialogues:
            return []
        said = [records.up_to_speaker(dialogue).turns[-1].text for dialogue in dialogues]
        assert self.emobert
        heads = [self.emobert.probabilities(said)]
        if self._predictor:
            heads += map(np.exp, self.predict(self.labelled(dialogues)))
        levels = range(labels.MAX_COMMUNICATION + 1)
        classes: dict[str, Sequence[Any]]
        intents = self.own_intents or labels.LABELS
        classes = {"emotion": labels.LABELS, "intent": intents, "empathy_level": levels}
        found: list[Probabilities] = [dict.fromkeys(classes) for _ in dialogues]
        for (key, names), p_NC in zip(classes.items(), heads, strict=False):
            for own, p_C in zip(found, p_NC, strict=True):
                own[key] = {names[c]: float(p_C[c]) for c in np.argsort(-p_C, kind="stable")}
        return found
