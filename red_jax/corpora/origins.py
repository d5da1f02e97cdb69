"""The user's own records behind each dialogue, so that labels can be written beside them."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple


@dataclasses.dataclass(eq=False, slots=True)
class Record:
    """A table's row or a JSON object, and its place in the file, such as `line 7`."""

    place: str
    values: Mapping[str, Any]
    within: "Record | None" = None  # For a message, the record whose list it is in.
    repeats: "Record | None" = None  # The row of another annotator that stands for this one.
    row: int | None = None  # Its number among all the rows of the source's tables.
    labels: Mapping[str, Any] | None = None  # Our columns, once it has been labelled.


class Origin(NamedTuple):
    """Where one dialogue is from."""

    fields: Mapping[str, str]  # The file's name for each of our fields.
    record: Record | None = None  # The one that holds the whole dialogue, if one does.
    turns: Sequence[Sequence[Record]] = ()  # Those of each turn's messages.
    bad_turns: Sequence[int] = ()  # The positions of the replies that are marked as bad.
    has_named_split: bool = False  # Whether the name of its file or sheet gives a split.


@dataclasses.dataclass
class Origins:
    """The readers add to these as they go. A stored dataset or a named corpus adds nothing."""

    dialogues: collections.deque[Origin] = dataclasses.field(default_factory=collections.deque)
    rows: collections.deque[Record] | None = None  # If given, it receives every row.
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def take(self) -> Origin | None:
        """Returns the origin of the earliest dialogue that has not had its own taken."""
        return self.dialogues.popleft() if self.dialogues else None
