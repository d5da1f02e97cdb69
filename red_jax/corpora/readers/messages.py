"""Puts a record's history, prompt and response, or its whole dialogue, into one list."""

from collections.abc import Iterator
from typing import Any

from red_jax import errors, labels, records
from red_jax.corpora import headings, turns
from red_jax.corpora.origins import Origin, Record
from red_jax.corpora.readers import authors, mapping, message_lists, trees, values
from red_jax.corpora.readers.mapping import Fields
from red_jax.corpora.readers.source_file import Message, SourceFile


def dialogues(file: SourceFile, record: Record, fields: Fields) -> Iterator[records.Dialogue]:
    """Yields the dialogue of a record that holds one, or a dialogue for each branch of a tree."""
    place, given = record.place, record.values
    value = values.decoded(given.get(fields["messages"]))
    if isinstance(value, dict) and (inner := headings.matches((*value,), headings.MESSAGE_LISTS)):
        file.summary.use({}, (name for name in value if name != inner[0]))
        value = value[inner[0]]  # A whole record, stored in one field.
    is_ours = fields["messages"] == "turns"
    if not is_ours and "label" not in file.columns and values.scalar(given.get("label")) == "0":
        raise file.error(place, _unknown_label("0"))  # It may be a class, or mark a bad reply.
    about = {
        "id": message_lists.known(given.get(fields.get("dialogue", ""))),
        "split": values.split(mapping.flat(given), fields.get("split", "")),
        "subreddit": message_lists.known(given.get("subreddit")),
        "red_jax_format": given.get("red_jax_format"),
    }
    if is_ours:
        about["situation"] = given.get("situation")
    else:
        value = message_lists.with_authors(value, values.decoded(given.get(fields.get("role", ""))))
    with file.at(place):
        branches = list(trees.nested_branches(value)) if trees.is_nested(value) else [value]
    if len(branches) > 1:
        about["id"] = about["id"] or file.next_id()  # One id keeps the branches in one split.
        tree = fields["messages"]  # Or else each branch would search the whole tree for verdicts.
        record = Record(place, {n: v for n, v in given.items() if n.partition(".")[0] != tree})
    for branch in branches:
        said = message_lists.read(file, record, branch, exact=is_ours)
        said = _with_exchange(file, record, fields, _joined(_history(file, record, fields), said))
        yield from file.assemble(place, said, exact=is_ours, origin=Origin(fields, record), **about)


def of_pair(file: SourceFile, record: Record, fields: Fields) -> list[Message]:
    """Returns a row's history, prompt and response. Its label belongs to the last."""
    said = _with_exchange(file, record, fields, _history(file, record, fields))
    if said and (label := _label(file, record, fields)):
        said[-1].fields["label"] = label
    return said


def of_turn(file: SourceFile, record: Record, fields: Fields) -> Message:
    """Returns the message of a row that is one turn."""
    message = {
        "role": authors.of(record.values, fields.get("role")),
        "text": _titled(file, record, fields, _text(file, record, fields["text"])),
        "label": _label(file, record, fields),
        "intent": values.scalar(record.values.get(fields.get("intent", ""))),
    }
    if "red_jax_format" in fields and isinstance(text := record.values[fields["text"]], str):
        message["text"] = text  # Even "null" is what somebody said.
    return Message(record.place, message, record, message_lists.is_bad(file, record.values, fields))


def _label(file: SourceFile, record: Record, fields: Fields) -> str:
    """Returns a row's label. A verdict on the reply, such as `unsafe`, is not one."""
    label = values.scalar(record.values.get(fields.get("label", "")))
    if label in values.NULLS_OR_WORDS or message_lists.verdict(file, label) is not None:
        return ""
    if label and label.lower() not in labels.LABELS:
        raise file.error(record.place, _unknown_label(label))
    return label


def marked_as_bad(said: list[Message]) -> list[Message]:
    """Marks the last message, and those that make one turn with it."""
    start, role = len(said) - 1, said[-1].fields["role"]
    while role and start and said[start - 1].fields["role"] == role:
        start -= 1
    return said[:start] + [message._replace(is_bad=True) for message in said[start:]]


def _unknown_label(label: str) -> str:
    return (
        f"Unknown label {label[:20]!r}. {errors.suggest(label, labels.LABELS)} "
        f"If the column means something else, {headings.HOW_TO_IGNORE.format(key='label')}. If 0 "
        "marks a bad reply and 1 a good one, name the column as `label` in the same way."
    )


def _history(file: SourceFile, record: Record, fields: Fields) -> list[Message]:
    history = values.decoded(record.values.get(fields.get("history", "")))
    history = values.transcript(history) or history
    if isinstance(history, list | dict):
        return message_lists.read(file, record, history)
    if not values.is_missing(history):
        file.count(f"values of {fields['history']!r} that are not lists of messages skipped")
    return []


def _with_exchange(
    file: SourceFile, record: Record, fields: Fields, earlier: list[Message]
) -> list[Message]:
    """Adds the record's prompt and response to the messages before them."""
    prompt, response = (_part(file, record, fields, key) for key in ("prompt", "response"))
    if "messages" in fields:
        if {m.fields["text"] for m in prompt} <= {m.fields["text"] for m in earlier}:
            prompt = []
        is_answered = earlier and turns.known(earlier[-1].fields["role"]) == "listener"
        if is_answered and "rejected" in fields and not prompt and len(response) == 1:
            earlier = earlier[:-1]  # It is the chosen reply again, or the rejected one.
        elif is_answered and not prompt and len(response) == 1:
            if response[0].fields["text"] != earlier[-1].fields["text"]:
                file.count(f"values of {fields['response']!r} beside another last reply skipped")
            response = []
    said = _joined(_joined(earlier, prompt), response)
    if said and message_lists.is_bad(file, mapping.flat(record.values), fields):
        said = marked_as_bad(said)
    has_rejected = not values.is_missing(record.values.get(fields.get("rejected", "")))
    if not (file.pairs and has_rejected and said):
        file.count("rejected replies skipped", has_rejected)
        return said
    *before, rejected = _part(
        file, record, fields | {"response": fields["rejected"]}, "response"
    ) or [said[-1]]
    # A whole rejected dialogue must answer the same message as the chosen one.
    if not before or [m.fields["text"] for m in said[-2:-1]] == [before[-1].fields["text"]]:
        said[-1].fields["rejected"] = rejected.fields["text"]
    return said


def _joined(first: list[Message], second: list[Message]) -> list[Message]:
    """Puts two lists together. The second may repeat the first, as a chosen dialogue does."""
    if not (first and second):
        return first or second
    spoken = [m for m in first if not turns.is_instruction(m.fields["role"])]
    repeated = [m.fields["text"] for m in second if not turns.is_instruction(m.fields["role"])]
    if len(repeated) >= max(2, len(spoken)) and repeated[: len(spoken)] == [
        m.fields["text"] for m in spoken
    ]:
        return second
    role = turns.known(second[0].fields["role"])
    is_repeat = first[-1].fields["text"] == second[0].fields["text"]
    if is_repeat and turns.known(first[-1].fields["role"]) == role:
        return first + second[1:]
    if role and not any(m.fields["role"] for m in first):  # Roles alternate back from `second`.
        for message in reversed(first):
            message.fields["role"] = role = turns.other(role)
    return first + second


def _part(file: SourceFile, record: Record, fields: Fields, key: str) -> list[Message]:
    """Returns the messages of a prompt or a response: one text, or a list or transcript."""
    if key not in fields:
        return []
    given = record.values.get(fields[key])
    value = values.transcript(given) or values.decoded(given)
    if isinstance(value, dict) and isinstance(value.get("messages"), list):
        value = value["messages"]
    if isinstance(value, dict) and key == "response" and isinstance(value.get("text"), list):
        value = value["text"]
    if isinstance(value, dict) and mapping.text_field(value, {}):
        value = [value]
    if isinstance(value, list) and not (isinstance(given, str) and not _is_spoken(value)):
        if not any(isinstance(item, dict | list) for item in value):
            # Several texts are the turns before a response. Elsewhere they may be alternatives.
            if len(value) > 1 and (key == "response" or "response" not in fields):
                raise file.error(record.place, _not_text(key, fields[key]))
            if len(value) <= 1:
                return [_single(file, record, fields, key, value[0] if value else None)]
        said = message_lists.read(file, record, value)
        are_alternatives = {m.fields["role"] for m in said} in ({""}, {"listener"})
        if key == "response" and len(said) > 1 and are_alternatives:
            raise file.error(record.place, _not_text(key, fields[key]))
        if len(said) == 1 and not said[0].fields["role"]:
            said[0].fields["role"] = "speaker" if key == "prompt" else "listener"
        return said
    return [_single(file, record, fields, key, given)]


def _is_spoken(items: list[Any]) -> bool:
    """A cell that spells out some other list, such as `[[1, 2]]`, is only text."""
    return all(isinstance(item, str) or (isinstance(item, dict) and item) for item in items) or all(
        isinstance(item, list | tuple) and all(isinstance(part, str) for part in item)
        for item in items
    )


def _single(file: SourceFile, record: Record, fields: Fields, key: str, value: Any) -> Message:
    if isinstance(value, list | dict):
        raise file.error(record.place, _not_text(key, fields[key]))
    text = message_lists.words(
        file, value, values.NULLS if key == "prompt" else values.NULLS_OR_WORDS
    )
    if key == "prompt":
        message = {"role": "speaker", "text": _titled(file, record, fields, text)}
    else:
        message = {"role": "listener", "text": text}
    return Message(record.place, message, record)


def _not_text(key: str, name: str) -> str:
    if key == "response":
        return f'"{name}" must be a string. Give each of several replies a record of its own.'
    return (
        f'"{name}" must be a string. If it lists the turns of a dialogue, '
        f"{headings.HOW_TO_NAME.format(key='dialogue')}. If another field holds the reply to "
        "them, name that as `response`."
    )


def _titled(file: SourceFile, record: Record, fields: Fields, text: str) -> str:
    title = _text(file, record, fields["title"]) if "title" in fields else ""
    return text if text.startswith(title) else f"{title}\n\n{text}".strip()


def _text(file: SourceFile, record: Record, name: str) -> str:
    return message_lists.words(
        file, message_lists.content(file, record.values.get(name)), values.NULLS
    )
