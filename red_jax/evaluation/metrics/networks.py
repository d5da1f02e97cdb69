"""The metrics that need a saved model itself, and not only its replies."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pydantic

from red_jax import errors, labels, records
from red_jax.checkpoints import hub, parts, pretrained, saved_model
from red_jax.config import settings
from red_jax.corpora import benchmarks, starter
from red_jax.evaluation.metrics import (
    catalogue,
    classification,
    diversity,
    perplexity,
    resuming,
    sample,
    systems,
)
from red_jax.evaluation.metrics.bootstrap import Scores
from red_jax.evaluation.prompts import Prompt
from red_jax.inference import labellers, own_controls, prompted, scoring
from red_jax.inference.contexts import ContextReader
from red_jax.inference.model import Model
from red_jax.records import Dialogue
from red_jax.runtime import hardware

_REPLIES_AT_ONCE, _SCORES_AT_ONCE = 64, 256  # On each device, between writes to the cache.
_LEVELS = [str(level) for level in range(labels.MAX_LEVEL + 1)]


class ModelEvaluator:
    """Scores one saved model on the evaluation sample."""

    def __init__(self, saved: saved_model.SavedModel, items: Sequence[Prompt]) -> None:
        self.saved, self._given, self._model = saved, items, Model(saved.folder)
        self.choices: dict[str, classification.Choices] = {}  # Filled in as it is scored.

    def replies(self, decoding: dict[str, Any]) -> list[str]:
        """Answers each prompt, unscreened. The reference is taken away first."""

        def answer(chunk: list[Dialogue]) -> list[str]:
            return _raw_replies(self._model, chunk, decoding)

        contexts = _without_references(self._items)
        how = self.saved.config["decoding"], decoding
        return self._cached("replies", self.saved.parts, contexts, answer, how, _REPLIES_AT_ONCE)

    def score_generator(self, exact: int) -> Scores:
        """The exact perplexity is taken on the first `exact` references."""
        scorer = scoring.Scorer(self._model.network("generator"))
        references = self._references(scorer)

        def measure(name: str, nll: Callable[..., np.ndarray], count: int | None) -> np.ndarray:
            wanted, kinds = references.examples[:count], self.saved.parts
            return np.array(self._cached(name, kinds, wanted, lambda own: nll(own).tolist()))

        nll_N = measure("perplexity", scorer.nll, None)
        scores = perplexity.score(references, nll_N, sample.bootstrap(self._given))
        if not exact:
            return scores | {"exact_perplexity": errors.Missing("--exact is 0.")}
        if self._model.network("generator").part.is_decoder:
            reason = "A decoder-only model would need a whole pass for each intent and level."
            return scores | {"exact_perplexity": errors.Missing(reason)}
        nll_MIL = measure("exact perplexity", scorer.nll_for_all_controls, exact)
        bootstrap = sample.bootstrap(self._given[:exact])
        return scores | perplexity.score_exactly(references, nll_N, nll_MIL, bootstrap)

    def score_predictor(self) -> Scores:
        own, true_N = self._model.own_intents, _last_labels(self._items)
        if own:
            if missing := sum(not item.turns[-1].intent for item in self._given):
                reason = f"{missing:,} references have none of the model's own intents to predict."
                return dict.fromkeys(catalogue.names("Intent predictor"), errors.Missing(reason))
            true_N = np.array(
                [labels.intent_index(str(i.turns[-1].intent), own) for i in self._given]
            )
        order_NC = np.argsort(-self._predictions[0], axis=1, kind="stable")
        choices = classification.Choices(own or labels.LABELS, true_N, order_NC[:, 0])
        self.choices["intent"], bootstrap = choices, sample.bootstrap(self._given)
        scores: Scores = {**choices.score("intent", bootstrap, weighted=True)}
        for k in (2, 3):
            is_among_N = (order_NC[:, :k] == true_N[:, None]).any(axis=1)
            scores[f"intent_top{k}_accuracy"] = bootstrap.mean(is_among_N)
        chosen = diversity.skew("intent_chosen", order_NC[:, 0].tolist(), bootstrap)
        return scores | chosen | diversity.skew("intent_true", true_N.tolist(), bootstrap)

    def true_intents(self, source: str | None) -> str:
        """Says who chose the intents that `score_predictor` takes as true."""
        if self._model.own_intents:
            if source == benchmarks.ESCONV:
                return "the strategies that ESConv's supporters chose themselves"
            return "the corpus's own intents, which no EmoBERT gave"
        total = len(self._given)
        guessed = sum(self._relabels or item.turns[-1].label is None for item in self._given)
        own = "the guesses of the model's own EmoBERT, and not people's labels"
        if guessed == total:
            return own
        if source in ("empathetic_dialogues", benchmarks.OFFICIAL):
            given = "the guesses of Welivita and Pu's EmoBERT, and not people's labels"
        elif source in starter.NAMES:
            given = "the starter corpus's model-written labels, and not people's"
        else:
            given = "the source's labels, which are people's only if no EmoBERT labelled the source"
        return f"{given}; but for {guessed:,} of {total:,} prompts, {own}" if guessed else given

    def score_emobert(self, items: Sequence[Prompt]) -> Scores:
        predicted = self._classify([item.turns[-1].text for item in items])
        choices = self.choices["emobert"] = classification.Choices(
            labels.LABELS, _last_labels(items), np.array([labels.index(p) for p in predicted])
        )
        return {**choices.score("emobert", sample.bootstrap(items))}

    def score_epitome(self, items: Sequence[Prompt]) -> Scores:
        posts = [[*records.posts(item.turns)][-1] for item in items]
        texts = [item.turns[-1].text for item in items]
        judged, detected = self._judge(posts, texts), self._judge(posts, texts, least_level=1)
        scores: Scores = {}
        bootstrap = sample.bootstrap(items)
        for name in labels.MECHANISMS:
            true = [getattr(item.turns[-1].empathy, name) for item in items]
            predicted = [getattr(empathy, name) for empathy in judged]
            levels = (np.array([one.level for one in side]) for side in (true, predicted))
            choices = self.choices[name] = classification.Choices(_LEVELS, *levels)
            scores |= choices.score(name, bootstrap)
            given_level = [getattr(e, name) for e in detected]
            scores |= _score_rationales(name, items, true, predicted, given_level)
        each = [self.choices[name] for name in labels.MECHANISMS]
        return scores | {"epitome_macro_f1": classification.mean_macro_f1(each, bootstrap)}

    def _cached(
        self,
        name: str,
        kinds: Sequence[str],
        items: Sequence[Any],
        compute: Callable[[list[Any]], Sequence[Any]],
        how: object = None,
        at_once: int = _SCORES_AT_ONCE,
    ) -> list[Any]:
        """Models that have the same weights for `kinds`, as labellers often do, share results."""
        machine, weights = hardware.detect(), [parts.fingerprint(self.saved.part(k)) for k in kinds]
        identity = np.dtype(machine.dtype).name, weights, how
        return resuming.each(name, identity, items, compute, at_once * machine.devices)

    def _classify(self, texts: Sequence[str]) -> list[str]:
        return self._cached("EmoBERT", ["emobert"], texts, lambda own: self._emobert(own))

    def _judge(
        self, posts: Sequence[str], texts: Sequence[str], least_level: int = 0
    ) -> list[records.Empathy]:
        def judge(pairs: list[tuple[str, str]]) -> list[records.Empathy]:
            epitome = labellers.Epitome(self._model.network("epitome"))
            return epitome([post for post, _ in pairs], [text for _, text in pairs], least_level)

        pairs = list(zip(posts, texts, strict=True))
        found = self._cached("EPITOME", ["epitome"], pairs, judge, least_level)
        return pydantic.TypeAdapter(list[records.Empathy]).validate_python(found)

    @functools.cached_property
    def _reader(self) -> ContextReader:
        return ContextReader({kind: self._model.network(kind) for kind in self.saved.parts})

    @property
    def _emobert(self) -> labellers.EmoBert:
        return labellers.EmoBert(self._model.network("emobert"))

    @property
    def _relabels(self) -> bool:
        return settings.parse(settings.Data, self.saved.config["data"]).relabel

    @functools.cached_property
    def _items(self) -> list[Dialogue]:
        """The prompts, labelled as the model's training data was."""
        labelled = labellers.label(self._given, self._classify, self._judge, again=self._relabels)
        return self._reader.with_intents(labelled)

    @functools.cached_property
    def _predictions(self) -> list[np.ndarray]:
        """The predictor's log-probabilities of each intent and, if it has that head, each level."""
        return self._reader.predict([records.up_to_speaker(item) for item in self._items])

    def _references(self, scorer: scoring.Scorer) -> perplexity.References:
        part = self._model.network("generator").part
        # Every system is scored on every prompt, even one that dropped long responses in training.
        featuriser = part.featuriser(self._emobert.rank)
        examples, sizes, cuts = [], [], []
        for item in self._items:
            (example,) = featuriser.last_responses([item])
            ids = example.response["id"].tolist()
            is_cut = ids[-1] != part.tokenizer.end
            examples.append(example)
            cuts.append(is_cut)
            text = part.tokenizer.decode(ids) if is_cut else item.turns[-1].text
            sizes.append(len(text.encode()))
        log_prior_NIL = np.zeros((len(examples), scorer.intents, scorer.levels))
        if "predictor" not in self.saved.parts and scorer.intents * scorer.levels > 1:
            log_prior_NIL -= scorer.nll(own_controls.as_targets(featuriser, examples))[
                :, None, None
            ]
        elif scorer.intents > 1:
            log_prior_NIL += self._predictions[0][:, :, None]
        if scorer.levels > 1 and self._predictions:
            log_prior_NIL += self._predictions[1][:, None, :]
        return perplexity.References(examples, np.array(sizes), np.array(cuts), log_prior_NIL)


def untuned(address: str, system_prompt: str | None, prompts: Sequence[Prompt]) -> systems.Output:
    """The replies of a chat model that is not ours, with a system prompt in place of training."""
    text = prompted.SYSTEM_PROMPT if system_prompt is None else system_prompt
    load, machine = functools.cache(lambda: Model(address, system_prompt=text)), hardware.detect()
    about = {"model": address, "commit": hub.commit(address), "system_prompt": text}
    how = pretrained.find(address, "generator").fingerprint, text, np.dtype(machine.dtype).name

    def answer(chunk: list[Dialogue]) -> list[str]:
        return _raw_replies(load(), chunk, {})

    contexts, at_once = _without_references(prompts), _REPLIES_AT_ONCE * machine.devices
    replies = resuming.each("untuned replies", how, contexts, answer, at_once)
    return systems.Output(replies, about | {"decoding": prompted.DECODING.model_dump()})


def _without_references(items: Sequence[Dialogue]) -> list[Dialogue]:
    # A closing listener turn is not read, and the turn before it may be the listener's too.
    blank = records.Turn("listener", "")
    return [dataclasses.replace(one, turns=(*one.turns[:-1], blank)) for one in items]


def _raw_replies(model: Model, contexts: Sequence[Dialogue], decoding: dict[str, Any]) -> list[str]:
    return [
        "" if one.fallback else one.text for one in model.replies(contexts, raw=True, **decoding)
    ]


def _last_labels(items: Sequence[Dialogue]) -> np.ndarray:
    return np.array([labels.index(str(item.turns[-1].label)) for item in items])


def _score_rationales(
    name: str,
    items: Sequence[Prompt],
    true: Sequence[records.Mechanism],
    predicted: Sequence[records.Mechanism],
    given_level: Sequence[records.Mechanism],
) -> Scores:
    """`given_level` holds the predictions made when the level is given to be above 0."""
    kinds = "token", "iou", "all_words", "detected_words", "told_token"
    metrics = [f"{name}_{kind}_f1" for kind in kinds]
    marked = [n for n, mechanism in enumerate(true) if mechanism.level and mechanism.spans]
    if not marked:
        return dict.fromkeys(metrics, errors.Missing("No response has a rationale for it."))
    f1_NK = []
    for n in marked:
        text = items[n].turns[-1].text
        score = functools.partial(classification.rationale_f1, text, true[n].spans)
        whole, _ = score([(0, len(text))])
        detected = whole if predicted[n].level else 0.0
        f1_NK.append([*score(predicted[n].spans), whole, detected, score(given_level[n].spans)[0]])
    bootstrap = sample.bootstrap([items[n] for n in marked])
    return dict(zip(metrics, map(bootstrap.mean, np.transpose(f1_NK)), strict=True))
