"""Fills in labels, levels and rationales. Long turns are read whole, in windows."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from red_jax import labels, records
from red_jax.checkpoints import parts
from red_jax.corpora import jsonl
from red_jax.features.shared_posts import SharedPosts
from red_jax.inference.network import Network, in_groups, log_softmax
from red_jax.inference.rationales import Evidence, Responses
from red_jax.models.epitome import Judgement
from red_jax.models.inputs import Batch
from red_jax.records import Dialogue, Empathy, Turn
from red_jax.system import memo

Classify = Callable[[Sequence[str]], Sequence[str]]
Judge = Callable[[Sequence[str], Sequence[str]], Sequence[Empathy]]
Levels = Callable[[Sequence[str], Sequence[str]], Sequence[Sequence[int]]]


@dataclasses.dataclass(frozen=True)
class EmoBert:
    network: Network

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """Returns `[N, C]`: each text's mean over its windows."""
        votes_NC = np.zeros((len(texts), len(labels.LABELS)))
        for owner_W, choice in self.network.read_whole(texts):
            np.add.at(votes_NC, owner_W, np.exp(log_softmax(choice[0])))
        return votes_NC / votes_NC.sum(axis=1, keepdims=True)

    def rank(self, texts: Sequence[str]) -> list[list[str]]:
        """Returns each text's labels, the likeliest first."""
        order_NC = np.argsort(-self.probabilities(texts)).tolist()
        return [[labels.LABELS[index] for index in row] for row in order_NC]

    def __call__(self, texts: Sequence[str]) -> list[str]:
        return [labels.LABELS[n] for n in self.probabilities(texts).argmax(axis=1)]


@dataclasses.dataclass(frozen=True)
class Epitome:
    network: Network

    def __call__(
        self, posts: Sequence[str], responses: Sequence[str], least_level: int = 0
    ) -> list[Empathy]:
        """With a `least_level` of 1, rationales are returned whatever the predicted level."""
        evidence = self.evidence(posts, responses)
        return [one for group in evidence for one in self.decide(group, least_level)]

    def decide(self, group: Sequence[Evidence], least_level: int = 0) -> Iterator[Empathy]:
        own = zip(group, self.decisions, strict=True)
        return map(Empathy, *(evidence.decide(how, least_level) for evidence, how in own))

    def levels(self, posts: Sequence[str], responses: Sequence[str]) -> list[list[int]]:
        """Returns each response's level of each mechanism. It is quicker without the rationales."""
        evidence = self.evidence(posts, responses)
        groups = (list(map(Evidence.levels, group, self.decisions)) for group in evidence)
        return [levels for levels_MR in groups for levels in np.transpose(levels_MR).tolist()]

    def evidence(self, posts: Sequence[str], responses: Sequence[str]) -> Iterator[list[Evidence]]:
        """Yields each mechanism's probabilities for one group of responses after another."""
        return in_groups(self._start, posts, responses)

    @property
    def decisions(self) -> Sequence[parts.Decision]:
        return self.network.part.spec.decisions or (parts.Decision(),) * len(labels.MECHANISMS)

    def _start(self, posts: Sequence[str], texts: Sequence[str]) -> Callable[[], list[Evidence]]:
        windows = self.network.part.featuriser().windows(texts, posts)
        shared = SharedPosts([window.example for window in windows], self.network.response_room)
        running = self.network.run(shared.examples, shared.separate)
        return lambda: _read(running, Responses(texts, windows))


def _read(running: Iterable[tuple[Batch, Judgement]], responses: Responses) -> list[Evidence]:
    """Puts the packed windows back in order, without their two end tokens."""
    windows, mechanisms = len(responses.owner_W), len(labels.MECHANISMS)
    level_WMC = np.zeros((windows, mechanisms, labels.MAX_LEVEL + 1))
    marked_NM = np.zeros((len(responses.window_N), mechanisms))
    first_W = np.searchsorted(responses.window_N, range(windows + 1))
    for (_, response, slots), judgement in running:
        level_WMC[slots.example[slots.filled]] = judgement.level_BEMC[slots.filled]
        window_BT = np.take_along_axis(slots.example, response.slot - 1, axis=1)
        token_BT = first_W[window_BT] + response.position - 1
        inner_BT = (response.position > 0) & (token_BT < first_W[window_BT + 1])
        marked_NM[token_BT[inner_BT]] = judgement.rationale_BTM[inner_BT]
    level_MWC = np.exp(log_softmax(level_WMC)).swapaxes(0, 1)
    marked_MN = 0.5 + 0.5 * np.tanh(marked_NM.T / 2)  # The sigmoid.
    return [Evidence(responses, *own) for own in zip(level_MWC, marked_MN, strict=True)]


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
        found: list[Empathy] = []
        chances: list[dict[str, float]] = []
        for group in epitome.evidence(posts, texts):
            found += epitome.decide(group)
            p_RM = np.transpose(list(map(Evidence.probabilities, group, epitome.decisions)))
            chances += (dict(zip(labels.MECHANISMS, p_M, strict=True)) for p_M in p_RM.tolist())
        of_pair.update(zip(zip(posts, texts, strict=True), chances, strict=True))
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
