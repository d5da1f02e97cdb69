"""Dialogues and their turns: the plain records that every stage reads and writes."""

import dataclasses
import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from red_jax import errors

Role = Literal["speaker", "listener"]
Split = Literal["train", "validation", "test"]
SplitBy = Literal["opening", "id"]  # What decides the split of a dialogue that is given none.
Span = tuple[int, int]  # Character offsets into a turn's text, end excluded.

ROLES: tuple[Role, ...] = ("speaker", "listener")
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
MAX_TURN_CHARACTERS = 100_000
MAX_TURNS = 10_000
_SHORTEST_OPENING = 30  # In characters.


class Mechanism(NamedTuple):
    """How strongly a response uses one mechanism (0 to 2), and the rationale that shows it."""

    level: int = 0
    spans: tuple[Span, ...] = ()


class Empathy(NamedTuple):
    """EPITOME's view of a response (paper, table 2)."""

    reactions: Mechanism
    interpretations: Mechanism
    explorations: Mechanism


@dataclasses.dataclass(frozen=True, slots=True)
class Turn:
    """All that one role says before the other answers. `None` means not labelled yet."""

    role: Role
    text: str
    label: str | None = None
    empathy: Empathy | None = None
    # Set only when a source gives the summed level. It is kept when labelling adds `empathy`.
    communication: int | None = None
    intent: str | None = None  # From a corpus's own set, such as ESConv's strategies.

    @property
    def level(self) -> int | None:
        """The summed level, 0 to 6. A speaker's is always 0."""
        if self.role == "speaker":
            return 0
        if self.communication is None and self.empathy is not None:
            return sum(mechanism.level for mechanism in self.empathy)
        return self.communication


@dataclasses.dataclass(frozen=True, slots=True)
class Dialogue:
    """Either role may open. The roles alternate, unless the source keeps messages apart."""

    id: str
    turns: tuple[Turn, ...]
    split: Split = "train"
    subreddit: str | None = None
    situation: str | None = None  # What the speaker said of their trouble before the dialogue.


def up_to_speaker(dialogue: Dialogue) -> Dialogue:
    """Returns the dialogue without a closing listener turn, which is the reference response."""
    turns = dialogue.turns[:-1] if dialogue.turns[-1].role == "listener" else dialogue.turns
    if not turns:
        raise errors.UserError(f"Dialogue {dialogue.id} has no speaker turn to answer.")
    return dataclasses.replace(dialogue, turns=turns)


def posts(turns: Iterable[Turn]) -> Iterator[str]:
    """Yields for each turn the speaker's latest text up to it, which a response answers."""
    latest = ""
    for turn in turns:
        latest = turn.text if turn.role == "speaker" else latest
        yield latest


def plain(text: str) -> str:
    return " ".join(text.casefold().split())


def opening(turns: Sequence[Turn]) -> str:
    """Returns the speaker's first words. Unrelated dialogues share a "Hi", so that is read on."""
    said = ""
    for turn in [turn for turn in turns if turn.role == "speaker"] or turns[:1]:
        if len(said := f"{said} {plain(turn.text)}".strip()) >= _SHORTEST_OPENING:
            break
    return said


def hashed_split(key: str, validation_from: int = 80, test_from: int = 90) -> Split:
    """Returns the split of a record whose source gives none: it depends on the key alone."""
    bucket = int(hashlib.sha256(key.encode()).hexdigest(), 16) % 100
    if bucket < validation_from:
        return "train"
    return "validation" if bucket < test_from else "test"


def frozen_sample(dialogues: Iterable[Dialogue], size: int) -> list[Dialogue]:
    """Returns `size` dialogues, or all for 0, by their ids alone. A smaller sample is a prefix."""

    def rank(dialogue: Dialogue) -> bytes:
        # Salted, so that the order has nothing to do with `hashed_split`.
        return hashlib.sha256(f"sample:{dialogue.id}".encode()).digest()

    return heapq.nsmallest(size, dialogues, key=rank) if size else sorted(dialogues, key=rank)
