"""Reads a list of messages in any usual shape: who wrote each, its text, and its verdict."""

import contextlib
import datetime
import itertools
from collections.abc import Sequence
from typing import Any

from red_jax import errors, records
from red_jax.corpora import headings, jsonl, turns
from red_jax.corpora.origins import Record
from red_jax.corpora.readers import authors, mapping, values
from red_jax.corpora.readers.mapping import Fields
from red_jax.corpora.readers.source_file import Message, SourceFile

_TRAINED_ON = ("train", "training", "loss", "loss_mask")  # In a row, these may mean a split.
_LEVELS = ("empathy", "communication")
NO_DIALOGUE = (
    'A dialogue needs a list of "turns" or "messages", as in {"turns": ["Hello.", "Hi!"]}.'
)


def read(file: SourceFile, record: Record, value: Any, exact: bool = False) -> list[Message]:
    """Returns the messages in a list. `exact` keeps text as it is, as our own format does."""
    place = record.place
    has_own_intents = jsonl.keeps_messages_apart(record.values.get("red_jax_format"))
    exact_fields = (*_LEVELS, "intent") if has_own_intents else _LEVELS
    value = values.transcript(value) or value
    if values.is_missing(value):
        return []
    if isinstance(value, dict):  # Hugging Face `datasets` may store a list for each field.
        lists = {name: items for name, items in value.items() if isinstance(items, list)}
        value = [
            dict(zip(lists, row, strict=True)) for row in itertools.zip_longest(*lists.values())
        ]
    if not isinstance(value, list):
        raise file.error(place, NO_DIALOGUE)
    with file.at(place):
        jsonl.check_length(len(value))
        items = [item for one in value for item in _as_objects(file, one)]
        flat = [mapping.flat(item) for item in items]
        texts = [mapping.text_field(item, file.columns) for item in flat]
        written = [item for item, name in zip(flat, texts, strict=True) if name and item[name]]
        fields = mapping.of_messages(written, file.columns) if written else {}
    if items and not any(texts) and not any(item.get("tool_calls") for item in items):
        raise file.error(place, headings.no_message_text(flat[0]))

    said = []
    for item, one, name in zip(items, flat, texts, strict=True):
        text = content(file, one.get(name))
        label = one.get(fields.get("label", ""))
        message = {
            "role": authors.of(one, fields.get("role")),
            "text": text if exact or "empathy" in item else words(file, text, values.NULLS),
            "label": None if verdict(file, label) is not None else known(label),
            **{key: known(item[key]) for key in exact_fields if key in item},
        }
        is_unwanted = is_bad(file, one, fields) or any(
            values.truth(item.get(key)) is False for key in _TRAINED_ON
        )
        said.append(Message(place, message, Record(place, item, within=record), is_unwanted))
    if "time" in fields and not exact:
        said = in_time_order(file, said, [one.get(fields["time"]) for one in flat])
    if written:
        fields["text"] = next(filter(None, texts))
        used = {*texts, *exact_fields}
        names = {name: None for item in items for name in item if name not in used}
        file.summary.use({"role": mapping.ALTERNATING} | fields, mapping.unused(names, fields))
    return authors.with_roles(file, said, fields.get("role"))


def with_authors(items: Any, names: Any) -> Any:
    """Makes objects of texts whose authors are in a parallel list, in pairs, or in a prefix."""
    if not isinstance(items, list) or not items:
        return items
    if all(isinstance(item, str) for item in items):
        if isinstance(names, list) and len(names) == len(items):
            return [{"author": name, "text": item} for name, item in zip(names, items, strict=True)]
        parts = [item.partition(":") for item in items]
        if all(colon and turns.is_known(name) for name, colon, _ in parts):
            return [{"role": name.strip(), "text": text} for name, _, text in parts]
    elif len(items) > 1 and all(_is_name_and_text(item) for item in items):
        return [{"author": name, "text": text} for name, text in items]
    return items


def _is_name_and_text(item: Any) -> bool:
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return is_pair and str(item[0]).replace("_", "").isalnum()


def in_time_order(file: SourceFile, messages: list[Message], times: Sequence[Any]) -> list[Message]:
    """Sorts by time if every time is a number or an ISO date. Some exports put the newest first."""
    for parse in (float, lambda time: datetime.datetime.fromisoformat(str(time))):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            keys: list[Any] = [parse(time) for time in times]
            steps = list(itertools.pairwise(keys))
            if all(a <= b for a, b in steps):
                break
            order = sorted(range(len(keys)), key=keys.__getitem__)
            file.count("dialogues put in order of time")
            return messages[::-1] if all(a >= b for a, b in steps) else [messages[n] for n in order]
    return messages


def content(file: SourceFile, content: Any) -> Any:
    """Chat logs may wrap a text in an object, or give it in parts, of which some are not text."""
    while isinstance(content, dict):
        content = content.get(mapping.text_field(content, {}))
    if not isinstance(content, list):
        return content
    parts = [part.get("text") if isinstance(part, dict) else part for part in content]
    texts = [part for part in parts if isinstance(part, str)]
    file.count("parts of messages that are not text skipped", len(parts) - len(texts))
    # Telegram cuts a text around each link or emphasis, and keeps the spaces.
    return ("" if len({type(part) for part in content}) > 1 else " ").join(texts)


def words(file: SourceFile, value: Any, nulls: frozenset[str]) -> str:
    if isinstance(value, str) and value.strip() in nulls:
        file.count("cells such as `nan` or `null` read as empty")
        return ""
    return "" if isinstance(value, bool) else values.scalar(value)


def is_bad(file: SourceFile, record: mapping.Record, fields: Fields) -> bool:
    """Tells whether a field, such as `weight` or `is_safe`, marks the record's reply as bad."""
    verdicts = values.verdicts(record)
    if file.columns.get("label") == headings.IGNORE:
        verdicts = {
            name: says for name, says in verdicts.items() if headings.plain(name) != "label"
        }
    elif "label" in fields and (says := verdict(file, record.get(fields["label"]))) is not None:
        verdicts[fields["label"]] = says
    for name in verdicts:
        file.summary.verdicts[name.strip()] = None
    return not all(verdicts.values())


def verdict(file: SourceFile, label: Any) -> bool | None:
    """A label of 0 or 1 may be a class, so it judges the reply only if the user names its field."""
    says = values.verdict(label)
    return values.truth(label) if says is None and "label" in file.columns else says


def known(value: Any) -> Any:
    return None if values.is_missing(value) else value


def _as_objects(file: SourceFile, item: Any) -> list[dict[str, Any]]:
    """An item is a text, a message, a role with its text, or a prompt with its response."""
    text = file.columns.get("text", "text")
    role = file.columns.get("role", "role")
    if isinstance(item, list | tuple) and len(item) == 2:
        if isinstance(item[0], str) and turns.is_known(item[0]):
            return [{role: item[0], text: item[1]}]
        return [{role: name, text: said} for name, said in zip(records.ROLES, item, strict=True)]
    if isinstance(item, str) or values.is_missing(item):
        return [{text: item}]
    if not isinstance(item, dict):
        raise errors.UserError('A turn must be a string, or an object with "text".')
    if "role" in item:
        return [item]
    names = [name for name, value in item.items() if isinstance(value, str)]
    found = [headings.candidates(names, file.columns, key) for key in ("prompt", "response")]
    if mapping.text_field(item, file.columns) and not all(found):
        return [item]
    rest = {
        name: value for name, value in item.items() if name not in (*found[0][:1], *found[1][:1])
    }
    pair = zip(records.ROLES, found, strict=True)
    return [{**rest, role: name, text: item[at[0]]} for name, at in pair if at] or [item]
