"""The frozen sample: the same test items for every system, in every run."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from red_jax import errors, records
from red_jax.config import settings
from red_jax.corpora import seen, sources, summary
from red_jax.evaluation.metrics.bootstrap import Bootstrap
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies
from red_jax.records import Dialogue
from red_jax.system import provenance, storage

_Wanted = Callable[[int, records.Turn], bool]  # Takes a turn's index, and the turn.
_ITEMS: dict[str, tuple[str, _Wanted]] = {
    "prompts": (
        "listener turns that answer a speaker",
        lambda index, turn: index > 0 and turn.role == "listener",
    ),
    "emobert": ("turns with a label", lambda _, turn: turn.label is not None),
    "epitome": (
        "listener turns with empathy levels",
        lambda _, turn: turn.role == "listener" and turn.empathy is not None,
    ),
}


@dataclasses.dataclass(frozen=True)
class Sampler:
    split: str  # Or "all".
    size: int  # 0 takes every item.
    # Hashes of the prompts that a model was trained on, and the ids that were left out for that.
    trained: frozenset[int] = dataclasses.field(default=frozenset(), compare=False)
    left_out: set[str] = dataclasses.field(default_factory=set, compare=False)
    # The fingerprint and size of each source that has been drawn from.
    corpora: dict[settings.Source, dict[str, Any]] = dataclasses.field(
        default_factory=dict, compare=False
    )

    def draw(self, data: settings.Source, kind: str = "prompts") -> list[Prompt]:
        """Returns each item as a dialogue that ends with it. Its id ends with the turn's number."""
        description, is_wanted = _ITEMS[kind]
        trained = self.trained if kind == "prompts" else frozenset()
        items = []
        # Only the items that are drawn are cut, since cutting at every turn takes quadratic time.
        for one in records.frozen_sample(self._items(data, is_wanted, trained), self.size):
            dialogue_id, _, length = one.id.rpartition("/")
            items.append(Prompt.cut(dataclasses.replace(one, id=dialogue_id), int(length)))
        if not items:
            if trained:
                self._refuse_if_all_trained_on()
            part = "" if self.split == "all" else f" in its {self.split} split"
            raise errors.UserError(
                f"{data.source} has no {description}{part}. Name another --source or --split."
            )
        return items

    def draw_answered(self, data: settings.Source, answers: replies.Answers) -> replies.Replies:
        """Draws from those of the source's prompts that every system has answered."""
        every = dataclasses.replace(self, size=0, trained=frozenset()).draw(data)
        try:
            paired = replies.pair(answers, every)
        except errors.UserError:
            raise errors.UserError(
                f"The replies answer none of the prompts of {data.source} (--split={self.split}). "
                "Leave out --source to use the files' own, or get the source's with --prompts."
            ) from None
        paired = self._untrained(paired)
        return paired.take(range(len(paired.prompts))[: self.size or None])

    def draw_from(self, paired: replies.Replies) -> replies.Replies:
        """Draws from the prompts of files, by their text, since files may have no ids."""
        paired = self._untrained(paired)
        if 0 < self.size < len(paired.prompts):
            ranks = [storage.fingerprint(prompt.key) for prompt in paired.prompts]
            paired = paired.take(sorted(range(len(ranks)), key=ranks.__getitem__)[: self.size])
        return paired

    def _untrained(self, paired: replies.Replies) -> replies.Replies:
        prompts = paired.prompts
        self.left_out.update(p.id for p in prompts if [*seen.prompts(p.turns)][-1] in self.trained)
        if len(self.left_out) == len(prompts):
            self._refuse_if_all_trained_on()
        return paired.take([n for n, one in enumerate(prompts) if one.id not in self.left_out])

    def _refuse_if_all_trained_on(self) -> None:
        if self.left_out:
            raise errors.UserError(
                f"A model was trained on each of the {len(self.left_out):,} prompts, so none is "
                "left to test on. Name others, or pass --split=train to score these anyway."
            )

    def _items(
        self, data: settings.Source, is_wanted: _Wanted, trained: frozenset[int]
    ) -> Iterator[Dialogue]:
        """Yields a whole dialogue for each wanted turn, with that turn's number in its id."""
        read = summary.Summary(for_training=False)
        for dialogue in sources.read(**data.reading(), summary=read):
            if self.split in (dialogue.split, "all"):
                hashes = seen.prompts(dialogue.turns)
                for index, turn in enumerate(dialogue.turns):
                    if is_wanted(index, turn):
                        name = f"{dialogue.id}/{index + 1}"
                        if trained and next(hashes) in trained:
                            self.left_out.add(name)
                        else:
                            yield dataclasses.replace(dialogue, id=name)
        if data not in self.corpora:
            summary.log(read.lines(), read.warnings(), f"{data.source}: ")
        fingerprint = sources.fingerprint(**data.reading())
        self.corpora[data] = provenance.describe_corpus(data.source, fingerprint, read.sizes)


def bootstrap(items: Sequence[Prompt]) -> Bootstrap:
    texts = [[turn.text for turn in item.turns] for item in items]
    return Bootstrap([item.dialogue_id for item in items], texts)
