"""From dialogues to responses: chooses the controls, and decodes or scores under them."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from red_jax import errors, labels, records
from red_jax.config import settings
from red_jax.features.chat_format import ChatFeaturiser
from red_jax.features.examples import Example
from red_jax.inference import embedding, labellers, own_controls, reranking, scoring
from red_jax.inference.contexts import ContextReader
from red_jax.inference.generation import Candidate, PromptCache, TextGenerator
from red_jax.inference.network import Network
from red_jax.records import Dialogue, Turn
from red_jax.system import memo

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


class _Asked(NamedTuple):
    """What is known of a reply's controls before they are chosen."""

    dialogue: int
    intent: str | int  # A name, or a place among the dialogue's likeliest.
    level: int | None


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
        self.writer = TextGenerator(self._generator)
        self._encoders: dict[str, embedding.SentenceEncoder] = {}
        self._scorer = scoring.Scorer(self._generator)
        self._reader = ContextReader(networks)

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
        if len(dialogues) > 1 and self.writer.takes_one_at_a_time:  # So that the cache serves.
            options = decoding, intent, level, intents_each
            return [one for dialogue in dialogues for one in self.respond([dialogue], *options)]
        dialogues, cache = self._reader.labelled(dialogues), memo.own(PromptCache, PromptCache)
        featuriser = self._generator.part.featuriser(self._reader.rank)
        contexts = featuriser.contexts(dialogues)
        count = (
            min(intents_each, len(self._features.intents)) if self._switches.label_embedding else 1
        )
        choices = [intent] if intent else range(count)
        asked = [_Asked(n, one, level) for n in range(len(dialogues)) for one in choices]
        owners = [one.dialogue for one in asked]
        prompts = [
            featuriser.prompt(contexts[n].tokens, *controls)
            for n, controls in zip(owners, self._controls(dialogues, asked, cache), strict=True)
        ]
        found = self.writer.generate(prompts, decoding, cache=cache)
        for candidates in found:
            for n, one in enumerate(candidates):
                if (text := featuriser.first_reply(one.text)) != one.text:
                    candidates[n] = one._replace(text=text, cut_off=False)
        if decoding.rerank:
            if "epitome" not in self._networks:
                raise errors.UserError("rerank needs the labellers of a trained model.")
            own, embed = [dialogues[n] for n in owners], self.encoder(decoding).sentences
            found = reranking.rerank(own, found, embed, decoding.relevance)
            if level is not None:
                found = [
                    self._by_level(dialogues[n], own, level)
                    for n, own in zip(owners, found, strict=True)
                ]
        return [
            Generated(
                candidates,
                *self._controls_of(prompt),
                dialogues[n].turns[-1].label,
                contexts[n].truncated,
            )
            for n, prompt, candidates in zip(owners, prompts, found, strict=True)
        ]

    def score(
        self, dialogues: Sequence[Dialogue], written: Sequence[Written], decoding: settings.Decoding
    ) -> list[Score]:
        """Scores each response as the answer to its dialogue."""
        if not dialogues:
            return []
        examples, truncated = self.examples(dialogues, written)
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
        self, dialogues: Sequence[Dialogue], written: Sequence[Written]
    ) -> tuple[list[Example], list[bool]]:
        """Returns each response as training would see it, and whether its context was cut."""
        for one in written:
            self._check_controls(one.intent, one.empathy_level)
        distinct = list(dict.fromkeys(dialogues))  # Many responses may share a context.
        labelled = self._reader.labelled(distinct)
        number = {dialogue: n for n, dialogue in enumerate(distinct)}
        owners, answered = [number[dialogue] for dialogue in dialogues], []
        asked = [
            _Asked(n, one.intent or 0, one.empathy_level)
            for n, one in zip(owners, written, strict=True)
        ]
        controls = self._controls(labelled, asked, PromptCache())
        for n, (text, *_), (intent, level) in zip(owners, written, controls, strict=True):
            name = self._features.intents[intent]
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
        judge = self._networks["epitome"]
        name = decoding.encoder or embedding.DEFAULT * judge.part.sizes.cross_encoder
        if name not in self._encoders:
            own = embedding.load(judge.hardware, name) if name else embedding.of_epitome(judge)
            self._encoders[name] = own
        return self._encoders[name]

    def _by_level(self, dialogue: Dialogue, found: list[Candidate], level: int) -> list[Candidate]:
        epitome = labellers.Epitome(self._networks["epitome"])
        best = [one for one in found[:_JUDGED] if not reranking.is_malformed(one.text)]
        rest = [one for one in found if one not in best]
        *_, post = records.posts(dialogue.turns)
        totals = [*map(sum, epitome.levels([post] * len(best), [one.text for one in best]))]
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

    def _controls(
        self, dialogues: Sequence[Dialogue], asked: Sequence[_Asked], cache: PromptCache
    ) -> list[tuple[int, int]]:
        """Returns an intent and a level for each reply. One that the model does not take is 0."""
        takes_intent, takes_level = self._switches.label_embedding, self._switches.takes_level
        ranked: Sequence[Mapping[int, int | None]] = [{0: None}] * len(dialogues)
        own, contexts = None, []
        if heads := self._reader.predict(dialogues):
            # The likeliest level above 0.
            levels_N = heads[1][:, 1:].argmax(axis=1) + 1 if heads[1:] else np.zeros(len(dialogues))
            order_NI = np.argsort(-heads[0] * takes_intent, axis=1, kind="stable").tolist()
            ranked = list(map(dict.fromkeys, order_NI, map(int, levels_N)))
        elif takes_intent or takes_level:
            featuriser = cast(ChatFeaturiser, self._generator.part.featuriser(self._reader.rank))
            own = own_controls.OwnControls(self.writer, featuriser, cache)
            contexts = [context.tokens for context in featuriser.contexts(dialogues)]
            if takes_intent and any(isinstance(one.intent, int) for one in asked):
                ranked = own.intents(contexts)
        intents = [
            list(ranked[n])[intent] if isinstance(intent, int) else self._intent_index(intent)
            for n, intent, _ in asked
        ]
        levels = [
            ranked[n].get(intent) if level is None else level
            for (n, _, level), intent in zip(asked, intents, strict=True)
        ]
        if own and takes_level and (left := [k for k, one in enumerate(levels) if one is None]):
            theirs = [contexts[asked[k].dialogue] for k in left], [intents[k] for k in left]
            for k, level in zip(left, own.levels(*theirs), strict=True):
                levels[k] = level
        return [
            (one, int(level or 0) * takes_level) for one, level in zip(intents, levels, strict=True)
        ]
