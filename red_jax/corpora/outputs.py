"""Lays out dialogues, as `jsonl.to_json` gives them, as rows or beside the user's own fields."""

import collections
import functools
import itertools
import tempfile
from collections.abc import Container, Iterable, Iterator
from typing import Any

from red_jax import errors
from red_jax.corpora import headings, judgements
from red_jax.corpora.origins import Origin, Record
from red_jax.corpora.readers import mapping, tables, values
from red_jax.system import streams

Json = dict[str, Any]

_IN_THE_TURNS = ("messages", "history", "title", "prompt", "response", "text", "role")
_OF_A_TURN = ("role", "text", "label", "intent", "empathy", "communication")
_OUR_COLUMNS = (*headings.OWN_TABLE.values(), *judgements.KEYS, judgements.PART)

_Row = tuple[int, Json]  # Its number in the source, and its cells.
Labelled = Iterable[tuple[Json, Origin | None]]


def turn_rows(labelled: Labelled) -> Iterator[Json]:
    """Yields a row for each turn, in a layout that reads back as the same dialogues."""
    parts: collections.Counter[str] = collections.Counter()
    for dialogue, origin in labelled:
        parts[id := dialogue["id"]] += 1
        about: Json = {key: dialogue[key] for key in ("subreddit", "situation") if key in dialogue}
        about |= {judgements.PART: parts[id]} if parts[id] > 1 else {}
        about["red_jax_format"] = dialogue["red_jax_format"]
        whole = _own_fields(origin.record, origin) if origin and origin.record else {}
        whole = {name: value for name, value in whole.items() if (name, value) not in about.items()}
        # A verdict on the record is one on its last reply alone.
        shared = whole | dict.fromkeys(values.verdicts(whole))
        for number, turn in enumerate(dialogue["turns"], start=1):
            row = {"dialogue_id": id, "split": dialogue["split"], "turn": number}
            row |= {"role": turn["role"], "text": turn["text"]} | judgements.of_turn(turn)
            row |= {"own_intent": turn["intent"]} if "intent" in turn else {}
            own = whole if number == len(dialogue["turns"]) else shared
            own = own | (_of_turn(turn, origin, number - 1, origin.record) if origin else {})
            yield row | about | {_own_heading(name): value for name, value in own.items()}


class OwnRows:
    """Puts our columns after the user's, in their table's rows. It surveys the source first."""

    def __init__(self) -> None:
        self._layouts: set[tuple[str | None, ...]] = set()
        self._are_rows = True
        self._headings: Json = {}
        self._in_a_turn = bytearray()  # For each row, whether it will be labelled.

    def survey(self, origin: Origin | None, rows: collections.deque[Record]) -> None:
        """Notes a dialogue's origin, and takes the rows that have been read so far."""
        if origin:
            self._layouts.add(tuple(map(origin.fields.get, (*_IN_THE_TURNS, "dialogue", "turn"))))
            self._are_rows &= bool(origin.turns[0]) and _row(origin.turns[0][0]).row is not None
        while rows:
            self._headings |= dict.fromkeys(self._cells(row := rows.popleft()))
            self._in_a_turn += bytes(max((row.row or 0) + 1 - len(self._in_a_turn), 0))
        for record in itertools.chain(*origin.turns) if origin else ():
            if (number := _row(record).row) is not None:
                self._in_a_turn[number] = True

    @property
    def fit(self) -> bool:
        """Whether all is from tables of one layout, which one header can describe."""
        return len(self._layouts) == 1 and self._are_rows

    def write(self, labelled: Labelled, rows: collections.deque[Record]) -> Iterator[Json]:
        """Yields the rows in the source's order. `rows` fills as `labelled` is read."""
        with tempfile.TemporaryFile() as file:
            waiting = streams.Sorter(file)
            for number, cells in self._finished(labelled, rows):
                waiting.add(number, cells)
            yield from waiting

    def _finished(self, labelled: Labelled, rows: collections.deque[Record]) -> Iterator[_Row]:
        """Yields each row once it has its labels, which is in the order of the dialogues."""
        heading = functools.cache(lambda name: _free(name, self._headings))
        tables_of: dict[str, list[object]] = collections.defaultdict(list)  # Of each dialogue id.

        def finished() -> Iterator[_Row]:
            while rows and (rows[0].labels is not None or not self._in_a_turn[rows[0].row or 0]):
                row = rows.popleft()
                ours = {heading(n): x for n, x in ((row.repeats or row).labels or {}).items()}
                yield row.row or 0, self._headings | self._cells(row) | ours

        for dialogue, origin in labelled:
            assert origin
            # One table has no place for a split that a name or a nested field gave.
            has_split = origin.has_named_split or "." in origin.fields.get("split", "")
            about = {"split": dialogue["split"]} if has_split else {}
            if "dialogue" in origin.fields:
                # A table's rows share one mapping, which therefore stands for it.
                met = tables_of[dialogue["id"]]
                met += [] if met and met[-1] is origin.fields else [origin.fields]
                about |= {judgements.PART: len(met)} if len(met) > 1 else {}
            of_row = collections.defaultdict(list)
            for turn, sources in zip(dialogue["turns"], origin.turns, strict=True):
                for record in sources:
                    of_row[_row(record)].append(turn)
            for record, turns in of_row.items():
                is_turn = "text" in origin.fields
                judged = judgements.of_turn(turns[-1]) if is_turn else judgements.of_pair(turns)
                record.labels = judged | about
            yield from finished()
        yield from finished()
        if rows:
            raise errors.UserError("The input changed while it was read. Run this again.")

    def _cells(self, row: Record) -> Json:
        return _cells(row, next(iter(self._layouts), ()))


def with_own_fields(dialogue: Json, origin: Origin | None) -> Json:
    """Adds the source's other fields: to the dialogue if it is one record, or else to its turns."""
    if origin is None:
        return dialogue
    whole = _whole(origin)
    turns = []
    for index, turn in enumerate(dialogue["turns"]):
        own = _of_turn(turn, origin, index, whole)
        # The user's own `intent` must not be read back as one that a model should learn.
        turns.append(turn | {"own_intent" if n == "intent" else n: v for n, v in own.items()})
    own = _own_fields(whole, origin) if whole else {}
    return dialogue | {n: value for n, value in own.items() if n not in dialogue} | {"turns": turns}


def is_lone_reply(dialogue: Json, origin: Origin | None) -> bool:
    """Tells whether a dialogue is from a row that has a response and no prompt."""
    roles = [turn["role"] for turn in dialogue["turns"]]
    return origin is not None and "response" in origin.fields and roles == ["listener"]


def _row(record: Record) -> Record:
    return record.within or record


def _whole(origin: Origin) -> Record | None:
    found = {_row(record) for turn in origin.turns for record in turn}
    return origin.record or (found.pop() if len(found) == 1 else None)


def _of_turn(turn: Json, origin: Origin, index: int, whole: Record | None) -> Json:
    """Returns the other fields of a turn's messages. A reply that was marked as bad stays so."""
    own: Json = {}
    for record in origin.turns[index]:
        is_row = record.within is None
        if record is whole:
            continue
        found = record.values
        if is_row:  # Its `empathy`, for one, is the user's own, and must not be read as ours.
            cells = _own_fields(record, origin).items()
            found = {f"own_{n}" if n in _OF_A_TURN else n: value for n, value in cells}
        own |= {n: value for n, value in found.items() if n not in turn and value != turn["text"]}
        name = "" if is_row else mapping.text_field(found, {})
        if isinstance(text := own.get(name), str) and text.strip() in turn["text"]:
            del own[name]  # One of the messages that were joined.
    if turn["role"] == "listener" and index in origin.bad_turns:
        own["weight"] = 0
    return own


def _own_fields(record: Record, origin: Origin) -> Json:
    keys = (*_IN_THE_TURNS, *judgements.KEYS, "dialogue", "split", "turn", "part", "intent")
    used = {origin.fields.get(key) for key in keys}
    if values.verdict(record.values.get(label := origin.fields.get("label", ""))) is None:
        used.add(label)
    used |= {"red_jax_format", origin.fields.get("subreddit"), origin.fields.get("situation")}
    return {name: value for name, value in _cells(record).items() if name not in used}


def _cells(record: Record, inner: Container[str | None] = ()) -> Json:
    """Returns a record's values as the file has them, and of its nested fields only `inner`."""
    return {
        name: value.value if isinstance(value, tables.TypedCell) else None if value == "" else value
        for name, value in record.values.items()
        if "." not in name or name in inner or name.partition(".")[0] not in record.values
    }


def _free(name: str, taken: Iterable[str]) -> str:
    """Returns our heading, with one prefix more than any that reading could take for it."""
    found = judgements.newest(name, taken)
    while found and len(headings.plain(name)) <= len(headings.plain(found)):
        name = judgements.PREFIX + name
    return name


@functools.lru_cache(maxsize=1024)
def _own_heading(name: str) -> str:
    """Keeps the user's field from being read back as one of our columns."""
    is_taken = any(judgements.newest(ours, [name]) for ours in _OUR_COLUMNS)
    return _own_heading(f"own_{name}") if is_taken else name
