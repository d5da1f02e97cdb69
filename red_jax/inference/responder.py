"""From dialogues to responses: chooses the controls, and decodes or scores under them."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from red_jax import errors, labels, records
from red_jax.config import settings
from red_jax.features.examples import Example
from red_jax.inference import embedding, own_controls, reranking, scoring
from red_jax.inference.contexts import ContextReader
from red_jax.inference.generation import Candidate, TextGenerator
from red_jax.inference.network import Network
from red_jax.records import Dialogue, Turn

_JUDGED = 5  # Of the best candidates, to match a level. Those after them are often garbled.


@dataclasses.dataclass(frozen=True)
class Generated:
    """The generator's output for one dialogue and one intent. Nothing here is screened."""

    candidates: list[Candidate]  # The best first.
    intent: str | None
    empathy_level: int | None
    emotion: str | None
    truncated: bool


class Written(NamedTuple):
    """A response to be scored. The predictor chooses a control that is `None`."""

    text: str
    intent: str | None = None
    empathy_level: int | None = None
    cut_off: bool = False  # If so, it has no end token.


@dataclasses.dataclass(frozen=True)
class Score:
    """How likely the generator finds a reply, in natural logarithms."""

    log_probability: float
    score: float  # As `Reply.score`: divided by the number of tokens, to the `length_penalty`.
    tokens: tuple[str, ...]  # As the vocabulary spells them. The end token is the last.
    token_log_probabilities: tuple[float, ...]
    intent: str | None
    empathy_level: int | None
    truncated: bool  # Whether the context was cut to fit.
    cut_off: bool  # Whether the tokens stop before the end token, as at the length limit.


class Responder:
    def __init__(self, networks: Mapping[str, Network]) -> None:
        """`networks` has a saved model's parts by their kind, the generator among them."""
        self._networks, self._generator = networks, networks["generator"]
        self._switches = self._generator.part.spec.architecture
        self._features = self._generator.part.spec.features
        self._decoder = TextGenerator(self._generator)
        self._encoders: dict[str, embedding.SentenceEncoder] = {}
        self._scorer = scoring.Scorer(self._generator)
        self._reader = ContextReader(networks)
        self._emobert, self._epitome = self._reader.emobert, self._reader.epitome

    def respond(
        self,
        dialogues: Sequence[Dialogue],
        decoding: settings.Decoding,
        intent: str | None = None,
        level: int | None = None,
        intents_each: int = 1,
    ) -> list[Generated]:
        """Answers each dialogue with `intent`, or else with each of its likeliest intents."""
        self._check_controls(intent, level)
        if not dialogues:
            return []
        given, dialogues = dialogues, self._reader.labelled(dialogues)
        intents_NI, levels_N = self._predicted_controls(dialogues, decoding)
        if intent is not None:
            intents_NI = np.full((len(dialogues), 1), self._intent_index(intent))
        if level is not None:
            levels_N = np.full(len(dialogues), level)
        featuriser = self._generator.part.featuriser(self._reader.rank)
        contexts = featuriser.contexts(dialogues)
        owners, prompts = [], []
        for n, context in enumerate(contexts):
            for label in intents_NI[n, :intents_each].tolist():
                owners.append(n)
                prompts.append(featuriser.prompt(context.tokens, label, int(levels_N[n])))
        found = self._decoder.generate(prompts, decoding)
        if decoding.rerank:
            if not self._emobert:
                raise errors.UserError("rerank needs the labellers of a trained model.")
            tools = self.encoder(decoding).sentences, self._emobert.probabilities
            found = reranking.Reranker(*tools, decoding.relevance)(
                [dialogues[n] for n in owners], found
            )
            if level is not None:
                found = [
                    self._by_level(dialogues[n], own, level)
                    for n, own in zip(owners, found, strict=True)
                ]
        generated = [
            Generated(
                candidates,
                *self._controls_of(prompt),
                dialogues[n].turns[-1].label,
                contexts[n].truncated,
            )
            for n, prompt, candidates in zip(owners, prompts, found, strict=True)
        ]
        # If reranking left nothing, the predicted intent misread the feeling. A question suits any.
        empty = [n for n, one in enumerate(generated) if not one.candidates]
        asking = next(
            (name for name in self._features.intents if name.startswith("question")), None
        )
        if empty and asking and not intent and intents_each == 1 and self._switches.label_embedding:
            again = self.respond([given[n] for n in empty], decoding, asking, level)
            for n, one in zip(empty, again, strict=True):
                generated[n] = one
        return generated

    def score(
        self, dialogues: Sequence[Dialogue], written: Sequence[Written], decoding: settings.Decoding
    ) -> list[Score]:
        """Scores each response as the answer to its dialogue."""
        if not dialogues:
            return []
        examples, truncated = self.examples(dialogues, written, decoding)
        scores = []
        for example, cut, nll_T in zip(
            examples, truncated, self._scorer.token_nll(examples), strict=True
        ):
            ids, total = example.response["id"].tolist(), -float(nll_T.sum(dtype=np.float64))
            scores.append(
                Score(
                    total,
                    total / len(ids) ** decoding.length_penalty,
                    tuple(self._pieces[token] for token in ids),
                    tuple((-nll_T).tolist()),
                    *self._controls_of(example),
                    truncated=cut,
                    cut_off=ids[-1] != self._generator.part.tokenizer.end,
                )
            )
        return scores

    def examples(
        self, dialogues: Sequence[Dialogue], written: Sequence[Written], decoding: settings.Decoding
    ) -> tuple[list[Example], list[bool]]:
        """Returns each response as training would see it, and whether its context was cut."""
        for one in written:
            self._check_controls(one.intent, one.empathy_level)
        distinct = list(dict.fromkeys(dialogues))  # Many responses may share a context.
        labelled = self._reader.labelled(distinct)
        intents_NI, levels_N = self._predicted_controls(labelled, decoding)
        number = {dialogue: n for n, dialogue in enumerate(distinct)}
        owners, answered = [number[dialogue] for dialogue in dialogues], []
        for n, (text, intent, level, _) in zip(owners, written, strict=True):
            level = int(levels_N[n] if level is None else level)
            name = intent or self._features.intents[intents_NI[n, 0]]
            turn = Turn("listener", text, name, None, level)
            if self._features.own_intents:
                turn = dataclasses.replace(turn, label=None, intent=name)
            answered.append(dataclasses.replace(labelled[n], turns=(*labelled[n].turns, turn)))

        featuriser = self._generator.part.featuriser(self._reader.rank)
        examples = featuriser.last_responses(answered)
        for n, (one, example) in enumerate(zip(written, examples, strict=True)):
            if one.cut_off and featuriser.tokenizer.end in example.response["id"][1:]:
                examples[n] = example._replace(response=example.response[:-1])
        contexts = featuriser.contexts(labelled)
        return examples, [contexts[n].truncated for n in owners]

    @functools.cached_property
    def _pieces(self) -> dict[int, str]:
        return {token: piece for piece, token in self._generator.part.tokenizer.pieces().items()}

    def encoder(self, decoding: settings.Decoding) -> embedding.SentenceEncoder:
        """Returns what reranking measures relevance with."""
        name, judge = decoding.encoder, self._networks["epitome"]
        if name not in self._encoders:
            own = embedding.load(judge.hardware, name) if name else embedding.of_epitome(judge)
            self._encoders[name] = own
        return self._encoders[name]

    def _by_level(self, dialogue: Dialogue, found: list[Candidate], level: int) -> list[Candidate]:
        assert self._epitome
        best = [one for one in found[:_JUDGED] if not reranking.is_malformed(one.text)]
        rest = [one for one in found if one not in best]
        *_, post = records.posts(dialogue.turns)
        judged = self._epitome([post] * len(best), [one.text for one in best])
        totals = [sum(mechanism.level for mechanism in empathy) for empathy in judged]
        return reranking.nearest_level_first(best, totals, level) + rest

    def _intent_index(self, intent: str) -> int:
        return labels.intent_index(intent, self._features.own_intents)

    def _check_controls(self, intent: str | None, level: int | None) -> None:
        if intent is not None:
            self._intent_index(intent)
            if not self._switches.label_embedding:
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
            if not self._switches.takes_level:
                raise errors.UserError(
                    "This model takes no empathy_level: its decoder has no communication embedding."
                )

    def _controls_of(self, prompt: Example) -> tuple[str | None, int | None]:
        return (
            self._features.intents[prompt.label] if self._switches.label_embedding else None,
            prompt.communication if self._switches.takes_level else None,
        )

    def _predicted_controls(
        self, dialogues: Sequence[Dialogue], decoding: settings.Decoding
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns intents, the likeliest first, and a level. One that is not taken is 0."""
        intents_NI, levels_N = np.zeros((len(dialogues), 1), int), np.zeros(len(dialogues), int)
        heads = self._reader.predict(dialogues)
        if heads and self._switches.label_embedding:
            intents_NI = np.argsort(-heads[0], axis=1, kind="stable")
        if len(heads) > 1:
            levels_N = heads[1][:, 1:].argmax(axis=1) + 1  # The likeliest level above 0.
        if not heads and (self._switches.label_embedding or self._switches.takes_level):
            intents_NI, levels_N = own_controls.choose(self._decoder, dialogues, self._reader.rank)
        if decoding.rerank and not self._features.own_intents:
            intents_NI = np.array(list(map(reranking.advice_last, dialogues, intents_NI)))
        return intents_NI, levels_N
