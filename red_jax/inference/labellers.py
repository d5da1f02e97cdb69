"""Fills in labels, levels and rationales. Long turns are read whole, in windows."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from red_jax import labels, records
from red_jax.checkpoints import parts
from red_jax.corpora import jsonl
from red_jax.features.examples import Example
from red_jax.features.featuriser import Window
from red_jax.features.shared_posts import SharedPosts
from red_jax.inference import rationales
from red_jax.inference.network import GROUP, Network, log_softmax
from red_jax.models.epitome import Judgement
from red_jax.models.inputs import Batch
from red_jax.records import Dialogue, Empathy, Turn
from red_jax.system import memo, streams

Classify = Callable[[Sequence[str]], Sequence[str]]
Judge = Callable[[Sequence[str], Sequence[str]], Sequence[Empathy]]
Levels = Callable[[Sequence[str], Sequence[str]], Sequence[Sequence[int]]]
_Evidence = list[list[rationales.Evidence]]  # Of one response, by mechanism and by window.


@dataclasses.dataclass(frozen=True)
class EmoBert:
    network: Network

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """Returns `[N, C]`: each text's mean over its windows."""
        featuriser, owners = self.network.part.featuriser(), []

        def examples() -> Iterator[Example]:
            for start in range(0, len(texts), GROUP):
                for window in featuriser.windows(texts[start : start + GROUP]):
                    owners.append(start + window.owner)
                    yield window.example

        (log_p_WC,) = self.network.log_probabilities(examples())
        votes_NC = np.zeros((len(texts), len(labels.LABELS)))
        np.add.at(votes_NC, owners, np.exp(log_p_WC))
        return votes_NC / votes_NC.sum(axis=1, keepdims=True)

    def rank(self, texts: Sequence[str]) -> list[list[str]]:
        """Returns each text's labels, the likeliest first."""
        order_NC = np.argsort(-self.probabilities(texts)).tolist() if texts else []
        return [[labels.LABELS[index] for index in row] for row in order_NC]

    def __call__(self, texts: Sequence[str]) -> list[str]:
        return [labels.LABELS[n] for n in self.probabilities(texts).argmax(axis=1)] if texts else []


@dataclasses.dataclass(frozen=True)
class Epitome:
    network: Network

    def __call__(
        self, posts: Sequence[str], responses: Sequence[str], least_level: int = 0
    ) -> list[Empathy]:
        """With a `least_level` of 1, rationales are returned whatever the predicted level."""
        return self.decide(responses, self.evidence(posts, responses), least_level)

    def decide(
        self, responses: Sequence[str], evidence: Iterable[_Evidence], least_level: int = 0
    ) -> list[Empathy]:
        return [
            Empathy(
                *(
                    rationales.decide(text, windows, how, least_level)
                    for windows, how in zip(own, self._decisions, strict=True)
                )
            )
            for text, own in zip(responses, evidence, strict=True)
        ]

    def levels(self, posts: Sequence[str], responses: Sequence[str]) -> list[list[int]]:
        """Returns each response's level of each mechanism. It is quicker without the rationales."""
        return [
            [
                max(rationales.level_of(window.level_C, how) for window in windows)
                for windows, how in zip(own, self._decisions, strict=True)
            ]
            for own in self.evidence(posts, responses)
        ]

    def evidence(self, posts: Sequence[str], responses: Sequence[str]) -> Iterator[_Evidence]:
        """Yields the probabilities for each response, while the device reads the next ones."""
        groups = map(self._start, streams.chunks(posts, GROUP), streams.chunks(responses, GROUP))
        return itertools.chain.from_iterable(streams.one_ahead(groups))

    @property
    def _decisions(self) -> Sequence[parts.Decision]:
        return self.network.part.spec.decisions or (parts.Decision(),) * len(labels.MECHANISMS)

    def _start(self, posts: Sequence[str], responses: Sequence[str]) -> Iterator[_Evidence]:
        windows = self.network.part.featuriser().windows(responses, posts)
        shared = SharedPosts([window.example for window in windows], self.network.response_room)
        return _read(self.network.run(shared.examples, shared.separate), windows, len(responses))


def _read(
    running: Iterable[tuple[Batch, Judgement]], windows: Sequence[Window], responses: int
) -> Iterator[_Evidence]:
    found: list[_Evidence] = [[[] for _ in labels.MECHANISMS] for _ in range(responses)]
    for batch, judgement in running:
        level_BEMC = np.exp(log_softmax(np.float64(judgement.level_BEMC)))
        marked_BTM = np.exp(-np.logaddexp(0, -np.float64(judgement.rationale_BTM)))
        for row, slot in np.argwhere(batch.slots.filled):
            owner, _, offsets_N2 = windows[batch.slots.example[row, slot]]
            marked_NM = marked_BTM[row, batch.response.slot[row] == slot + 1][1:-1]
            for own, *both in zip(found[owner], level_BEMC[row, slot], marked_NM.T, strict=True):
                own.append(rationales.Evidence(both[0], both[1], offsets_N2))
    yield from found


def label(
    dialogues: Sequence[Dialogue],
    classify: Classify | None,
    judge: Judge | None,
    *,
    again: bool = False,
) -> list[Dialogue]:
    """Fills each missing field that a labeller is given for, or with `again`, every such field."""
    turns = [list(dialogue.turns) for dialogue in dialogues]
    places = [(own, index) for own in turns for index in range(len(own))]

    def change(place: tuple[list[Turn], int], **fields: object) -> None:
        own, index = place
        own[index] = dataclasses.replace(own[index], **fields)  # type: ignore[arg-type]

    wanted = [(own, i) for own, i in places if again or own[i].label is None]
    if classify:
        names = memo.each("labels", classify, [own[i].text for own, i in wanted])
        for place, name in zip(wanted, names, strict=True):
            change(place, label=name)

    posts = (post for own in turns for post in records.posts(own))
    responses = [
        ((own, i), (post, own[i].text))
        for (own, i), post in zip(places, posts, strict=True)
        if own[i].role == "listener" and (again or own[i].empathy is None)
    ]
    if judge:
        pairs = [pair for _, pair in responses]
        judged = memo.each("empathy", lambda new: judge(*zip(*new, strict=True)), pairs)
        for (place, _), empathy in zip(responses, judged, strict=True):
            change(place, empathy=empathy, **({"communication": None} if again else {}))

    return [
        dataclasses.replace(d, turns=tuple(own)) for d, own in zip(dialogues, turns, strict=True)
    ]


def label_as_json(
    dialogues: Sequence[Dialogue], emobert: EmoBert | None, epitome: Epitome | None, *, again: bool
) -> list[dict[str, Any]]:
    """As `label`, with the probability of each label and level that it fills in."""
    of_text: dict[str, dict[str, float]] = {}
    of_pair: dict[tuple[str, str], dict[str, float]] = {}

    def classify(texts: Sequence[str]) -> list[str]:
        assert emobert
        p_NC = emobert.probabilities(texts)
        of_text.update(zip(texts, ({"label": p} for p in p_NC.max(axis=1)), strict=True))
        return [labels.LABELS[index] for index in p_NC.argmax(axis=1)]

    def judge(posts: Sequence[str], texts: Sequence[str]) -> list[Empathy]:
        assert epitome
        to_decide, evidence = itertools.tee(epitome.evidence(posts, texts))
        found = epitome.decide(texts, to_decide)
        for post, text, empathy, own in zip(posts, texts, found, evidence, strict=True):
            each = map(rationales.probability, empathy, own)
            of_pair[post, text] = dict(zip(labels.MECHANISMS, each, strict=True))
        return found

    labelled = label(dialogues, emobert and classify, epitome and judge, again=again)
    written = [jsonl.to_json(dialogue) for dialogue in labelled]
    for before, after in zip(dialogues, written, strict=True):
        posts = records.posts(before.turns)
        for post, turn, fields in zip(posts, before.turns, after["turns"], strict=True):
            found = of_text.get(turn.text, {}) if again or turn.label is None else {}
            if turn.role == "listener" and (again or turn.empathy is None):
                found = found | of_pair.get((post, turn.text), {})
            fields |= {f"{name}_probability": round(float(p), 3) for name, p in found.items()}
    return written
