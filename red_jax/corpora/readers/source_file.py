"""The input to each format's reader: a file, its defaults, and the summary of what was read."""

import collections
import contextlib
import dataclasses
import itertools
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from red_jax import errors, records
from red_jax.corpora import jsonl, judgements, preferences, splits, turns
from red_jax.corpora.origins import Origin, Origins, Record
from red_jax.corpora.summary import Summary


class Message(NamedTuple):
    """One turn's JSON, its place in the file, such as `line 7`, and the record that it is from."""

    place: str
    fields: Any
    record: Record | None = None
    is_bad: bool = False


@dataclasses.dataclass
class SourceFile:
    """One file of a source, and the state of one pass over it."""

    path: pathlib.Path
    columns: Mapping[str, str]
    counts: collections.Counter[str]
    id_prefix: str = ""
    split: records.Split | None = None
    summary: Summary = dataclasses.field(default_factory=Summary)
    skip_oversized: bool = False
    origins: Origins | None = None
    split_by: records.SplitBy = "opening"
    pairs: bool = False  # Whether to yield pairs of replies, in place of dialogues.
    _ordinal: int = dataclasses.field(default=0, init=False)

    @property
    def to_label(self) -> bool:
        """Whether every reply is wanted: also one that is marked as bad, or has no prompt."""
        return self.origins is not None

    def starts_with(self, marks: bytes | tuple[bytes, ...]) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(8).startswith(marks)

    def uncounted(self) -> "SourceFile":
        """Returns a copy for a first look, whose counts are not reported."""
        return dataclasses.replace(self, counts=collections.Counter())

    def error(self, place: str, message: object) -> errors.UserError:
        """Returns an error that names this file and a place in it."""
        return errors.UserError(f"{self.path}, {place}: {message}")

    def at(self, place: str) -> contextlib.AbstractContextManager[None]:
        """Names this file and a place in it in any `UserError` that is raised within."""
        return errors.located(f"{self.path}, {place}")

    def count(self, reason: str, number: int = 1) -> None:
        """Notes records that were skipped or repaired."""
        if number:
            self.counts[reason] += number

    def skip(self, reason: str, number: int = 1) -> None:
        """Skips dialogues. They keep their ordinals, so that later ids match their rows."""
        self._ordinal += number
        self.count(reason, number)

    def next_id(self) -> str:
        """Returns the id that the next dialogue takes if it has none."""
        return f"{self.id_prefix}{self._ordinal + 1}"

    def assemble(
        self,
        place: str,
        messages: Sequence[Message],
        *,
        exact: bool = False,
        origin: Origin | None = None,
        **fields: Any,
    ) -> Iterator[records.Dialogue]:
        """Yields the dialogue that the messages make, unless all are skipped.

        With `exact`, as in our own format, an empty message is an error.
        """
        kept = self._kept(messages, exact)
        runs = [list(run) for _, run in itertools.groupby(kept, lambda one: one.fields["role"])]
        with self.at(place):
            jsonl.check_format(version := fields.pop("red_jax_format", None))
        if jsonl.keeps_messages_apart(version) and _has_separate_messages(messages):
            fields["red_jax_format"], runs = version, [[message] for message in kept]
        if not kept and (messages or not exact):
            self.skip("dialogues with no text skipped")
            return
        if self.skip_oversized and any(map(_is_oversized, runs)):
            limit = f"{records.MAX_TURN_CHARACTERS:,} characters"
            self.skip(f"dialogues with a turn of more than {limit} skipped")
            return
        if self.split and (own := fields.get("split")) and splits.named(str(own)) != self.split:
            self.count("dialogues whose own split overrules that of their file's name")
        fields["split"] = fields.get("split") or self.split
        try:
            with self.at(place):
                said = [message.fields for message in kept]
                dialogue = jsonl.from_json({**fields, "turns": said}, self.next_id())
        except errors.UserError:
            self._raise_at_message(kept, place)
            raise
        if self.split_by == "id" and not fields["split"]:
            dialogue = dataclasses.replace(dialogue, split=records.hashed_split(dialogue.id))
        self._ordinal += 1
        self.count("messages joined to the same role's previous one", len(kept) - len(runs))
        of_turns = [[one.record for one in run if one.record] for run in runs]
        if origin and origin.fields.keys() & judgements.KEYS:
            is_whole = len(kept) == len(messages)
            judged = judgements.restored(dialogue.turns, of_turns, origin.fields, self, is_whole)
            dialogue = dataclasses.replace(dialogue, turns=judged)
        if self.origins is not None:
            bad = [n for n, run in enumerate(runs) if any(one.is_bad for one in run)]
            own = origin.fields if origin else {}, origin.record if origin else None
            self.origins.dialogues.append(Origin(*own, of_turns, bad, bool(self.split)))
        yield from self._pairs(place, dialogue, runs) if self.pairs else [dialogue]

    def _pairs(
        self, place: str, dialogue: records.Dialogue, runs: Sequence[Sequence[Message]]
    ) -> list[records.Dialogue]:
        """Returns a pair for each reply that has another, rejected one."""
        found = []
        for n, turn in enumerate(dialogue.turns):
            other = runs[n][-1].fields.get("rejected")
            is_reply = n and turn.role == "listener" and isinstance(other, str)
            if is_reply and records.plain(str(other)) not in ("", records.plain(turn.text)):
                answered = dataclasses.replace(dialogue, turns=dialogue.turns[: n + 1])
                with self.at(place):
                    found.append(preferences.pair(answered, str(other)))
        self.count("dialogues without a rejected reply that differs skipped", not found)
        return found

    def _kept(self, messages: Sequence[Message], exact: bool) -> list[Message]:
        kept: list[Message] = []
        role: records.Role | None = None
        for message in messages:
            if turns.is_instruction(message.fields.get("role")):
                self.count("system and tool messages skipped")
                continue
            # Roles are assigned first, so that a skipped message does not swap the later ones.
            name = message.fields.get("role")
            if not (role := turns.known(name) if name else turns.other(role or "listener")):
                raise self.error(message.place, turns.unknown(name))
            if not exact and not str(message.fields.get("text") or "").strip():
                self.count("empty messages skipped")
            elif message.is_bad and role == "listener" and not self.to_label:
                self.count("replies marked as bad skipped")
            else:
                kept.append(message._replace(fields={**message.fields, "role": role}))
        return kept

    def _raise_at_message(self, messages: Sequence[Message], place: str) -> None:
        """Raises a faulty message's error at its own row, when a dialogue covers several."""
        for message in messages:
            try:
                jsonl.turn_from_json(message.fields)
            except errors.UserError as error:
                if message.place == place:
                    return
                raise self.error(message.place, error) from None


def _has_separate_messages(messages: Sequence[Message]) -> bool:
    """Without any, the turns around a skipped reply are joined, as they are in every format."""
    roles = [turns.known(message.fields.get("role") or "") for message in messages]
    has_intents = any(message.fields.get("intent") for message in messages)
    return has_intents or any(role and role == after for role, after in itertools.pairwise(roles))


def _is_oversized(run: Sequence[Message]) -> bool:
    length = sum(len(str(message.fields["text"])) for message in run) + len(run) - 1
    return length > records.MAX_TURN_CHARACTERS
