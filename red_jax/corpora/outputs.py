"""Lays out dialogues, as `jsonl.to_json` gives them, as rows or beside the user's own fields."""

import collections
import functools
from collections.abc import Container, Iterable, Iterator
from typing import Any

from red_jax.corpora import headings, judgements
from red_jax.corpora.origins import Origin, Record
from red_jax.corpora.readers import mapping, tables, values

Json = dict[str, Any]

_IN_THE_TURNS = ("messages", "history", "title", "prompt", "response", "text", "role")
_OF_A_TURN = ("role", "text", "label", "intent", "empathy", "communication")
_OUR_COLUMNS = (*headings.OWN_TABLE.values(), *judgements.KEYS, judgements.PART)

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


def own_rows(labelled: Labelled, rows: list[Record]) -> list[Json]:
    """Returns each of a table's rows, in order, with our columns after the user's.

    `rows` fills as `labelled` is read. Unless all is from tables of one layout, which one header
    can describe, there is a row for each turn instead.
    """
    labelled = list(labelled)
    origins = [origin for _, origin in labelled if origin]
    layouts = {tuple(map(one.fields.get, (*_IN_THE_TURNS, "dialogue", "turn"))) for one in origins}
    in_table = set(rows)
    are_rows = all(one.turns[0] and _row(one.turns[0][0]) in in_table for one in origins)
    if len(layouts) != 1 or not are_rows:
        return list(turn_rows(labelled))

    added: dict[Record, Json] = {}
    tables_of: dict[str, dict[int, int]] = collections.defaultdict(dict)  # Of each dialogue id.
    for (dialogue, _), origin in zip(labelled, origins, strict=True):
        # One table has no place for a split that a name or a nested field gave.
        has_split = origin.has_named_split or "." in origin.fields.get("split", "")
        about = {"split": dialogue["split"]} if has_split else {}
        parts = tables_of[dialogue["id"]]
        # A table's rows share one mapping, which therefore stands for it.
        part = parts.setdefault(id(origin.fields), len(parts) + 1)
        about |= {judgements.PART: part} if part > 1 and "dialogue" in origin.fields else {}
        of_row = collections.defaultdict(list)
        for turn, sources in zip(dialogue["turns"], origin.turns, strict=True):
            for record in sources:
                of_row[_row(record)].append(turn)
        for record, turns in of_row.items():
            is_turn = "text" in origin.fields
            judged = judgements.of_turn(turns[-1]) if is_turn else judgements.of_pair(turns)
            added[record] = judged | about

    inner = set(layouts.pop())
    theirs = dict.fromkeys(name for row in rows for name in _cells(row, inner))
    ours = dict.fromkeys(name for row in rows for name in added.get(row, ()))
    names = {name: _free(name, theirs) for name in ours}
    result = []
    for row in rows:
        found = added.get(row.repeats or row, {})
        result.append(theirs | _cells(row, inner) | {names[name]: found.get(name) for name in ours})
    return result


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
