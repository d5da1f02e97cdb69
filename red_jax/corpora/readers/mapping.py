"""The one step that maps a file's fields to ours, from their names and a sample of their values.

A mapping goes from our name to the file's. Its keys are those of `headings.USUAL` and `_FURTHER`,
and `messages`, for a field that holds a whole dialogue.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from red_jax.corpora import headings, splits, turns
from red_jax.corpora.readers import authors, trees, values
from red_jax.corpora.readers.authors import Sample

Fields = dict[str, str]
Record = Mapping[str, Any]

SAMPLE_ROWS = 1000
ALTERNATING = "(none, so roles alternate)"  # What the summary shows for a missing `role`.

# Written as `headings.plain` returns them, and in order of preference.
_FURTHER = {
    "title": ("title", "questiontitle", "posttitle"),
    "history": ("history", "chathistory", "conversationhistory", "dialoguehistory"),
    "rejected": ("rejected", "rejectedresponse", "nonpreferredoutput"),
    "message": ("messageid", "commentid", "utteranceid", "id"),
    "parent": ("parentid", "parentmessageid", "parent", "replyto"),
    "annotator": (
        "annotator", "annotatorid", "annotatorname", "rater", "raterid", "coder", "coderid",
        "labeler", "labeller", "labelerid", "labellerid", "reviewer", "judge",
    ),
    "time": (
        "timestamp", "timestampms", "ts", "createdat", "createdutc", "createtime", "sentat",
        "datetime", "utteranceid",
    ),
}  # fmt: skip
_IDS = ("id", "dialogue_id", "dialog_id", "conversation_id", "conv_id", "message_tree_id")
_AUTHOR_LISTS = ("roles", "role", "speakers", "speaker", "senders", "authors", "speakerids")
_SPLITS = (
    "set", "dataset", "fold", "mode", "phase", "usage", "datatype", "datasettype", "group", "part",
)  # fmt: skip
_MESSAGE_TEXTS = ("text", "content", "value", *headings.USUAL["text"], "parts", "msg", "data")


def sample_of(names: Iterable[str], rows: Sequence[Record]) -> dict[str, list[Any]]:
    return {
        name: [row[name] for row in rows if name in row and not values.is_missing(row[name])]
        for name in names
    }


def flat(record: Record, depth: int = 2) -> Record:
    """Adds the fields of nested objects under dotted names, such as `author.role`."""
    nested = {
        f"{name}.{inner}": value
        for name, outer in record.items()
        if depth and isinstance(outer, dict)
        for inner, value in flat(outer, depth - 1).items()
    }
    return {**record, **nested} if nested else record


def unused(names: Iterable[str], fields: Fields) -> list[str]:
    """Returns the names that the mapping leaves out. An object that it never opens is one field."""
    parents = {name: name.rpartition(".")[0] for name in names}
    opened = {name.rsplit(".", depth)[0] for name in fields.values() for depth in (1, 2)}
    opened -= {*fields.values()}
    shown = (name for name, up in parents.items() if not up or up in opened or up not in parents)
    return [name for name in shown if name not in opened and name not in fields.values()]


def list_field(sample: Sample, columns: Mapping[str, str]) -> str | None:
    """Returns the field that holds each record's whole dialogue, if one does."""

    def holds_messages(name: str) -> bool:
        return any(
            isinstance(value := values.decoded(one), list)
            or (isinstance(value, dict) and any(isinstance(v, list) for v in value.values()))
            or values.transcript(value)
            for one in sample[name]
        )

    if _named(sample, columns, "prompt"):
        return None
    named = _named(sample, columns, "dialogue")
    listed = [*filter(None, [named]), *_matches(sample, headings.MESSAGE_LISTS)]
    if found := next(filter(holds_messages, listed), None):
        return found
    if found := next((n for n in sample if any(map(trees.is_nested, sample[n][:1]))), None):
        return found
    if headings.score(list(sample), columns):
        return None
    others = [name for name, found in sample.items() if any(map(is_message_list, found))]
    return others[0] if len(others) == 1 else None


def of_dialogues(sample: Sample, columns: Mapping[str, str], messages: str) -> Fields:
    """Maps records that hold a list of messages, and perhaps the exchange that follows it."""
    rest = {name: found for name, found in sample.items() if name != messages}
    fields = {"messages": messages}
    ids = _IDS[:1] if messages == "turns" else _IDS
    if "dialogue" in columns and _named(sample, columns, "dialogue") != messages:
        ids = (_named(rest, columns, "dialogue"),)
    fields["dialogue"] = next((name for name in ids if name in rest), "")
    fields["split"] = _named(rest, columns, "split") if "split" in columns else _split_field(rest)
    if "label" in columns:
        fields["label"] = _named(rest, columns, "label")
    if "red_jax_format" in sample:  # Our own files' other fields are never text.
        return _present(fields)
    within = messages[: messages.rfind(".") + 1]  # `data.response` is beside `data.dialog`.
    for key in ("prompt", "response"):
        usual = [name for name in headings.USUAL[key] if not turns.known(name)]
        usual += [headings.plain(within + name) for name in usual]
        found = [name for name in _matches(rest, usual) if not _are_flags(rest[name])]
        if key in columns:
            found = list(filter(None, [_named(rest, columns, key)]))
        if len(found) > 1 and key == "response":
            raise headings.ambiguous(key, found)
        fields[key] = found[0] if found else ""
    if not fields["response"]:
        fields["prompt"] = ""  # Beside a whole dialogue, it repeats or describes the opening.
    if messages != "turns":
        parallel = _matches(rest, _AUTHOR_LISTS)
        fields["role"] = next((name for name in parallel if _are_lists(rest[name])), "")
    return _present(fields | _further(rest, fields, "history", "rejected"))


def of_messages(messages: Sequence[Record], columns: Mapping[str, str]) -> Fields:
    """Maps the objects in one dialogue's list, but for their text, which `text_field` finds."""
    names = dict.fromkeys(name for message in messages for name in message)
    if "role" in columns:
        role = _named(names, columns, "role")
        if not role and columns["role"] != headings.IGNORE:
            raise headings.absent("role", columns["role"], names)
    elif all(isinstance(message.get("role"), str) for message in messages):
        role = "role"
    else:
        sample = sample_of((n for n in names if n not in _MESSAGE_TEXTS), messages)
        perhaps = [n for n in authors.name_fields(sample, surely=False) if sample[n][1:]]
        named = _with_listener(
            sample, [*authors.name_fields(sample, surely=True), *perhaps], columns
        )
        role = authors.role_field(sample) or next(iter(named), "")
    label = _named(names, columns, "label") if "label" in columns else "label" * ("label" in names)
    times = _matches(names, _FURTHER["time"])
    return _present({"role": role, "label": label, "time": times[0] if times else ""})


def text_field(message: Record, columns: Mapping[str, str]) -> str:
    """Returns the field with the text of one object in a dialogue's list, or else ""."""
    if "text" in columns:
        return _named(message, columns, "text")
    if isinstance(message.get("text"), str) and message["text"]:
        return "text"
    found = _matches(message, _MESSAGE_TEXTS)
    return next((name for name in found if message[name]), found[0] if found else "")


def of_rows(
    names: Sequence[str], rows: Sequence[Record], columns: Mapping[str, str], *, to_label: bool
) -> Fields:
    """Maps a table: with `messages`, with `text` for a row per turn, or else with `prompt`."""
    sample = sample_of(names, rows)
    if messages := list_field(sample, columns):
        return of_dialogues(sample, columns, messages)
    named = {key: name for key, name in columns.items() if key in headings.USUAL}
    chosen = {_named(sample, named, key) for key in named}
    free = {name: found for name, found in sample.items() if name not in chosen}
    further = {} if "prompt" in named else _further(free, {}, "title") | _instruction(free)
    further |= _further(free, further, "history", "rejected")
    prompts = headings.candidates(list(free), {}, "prompt")
    for name in _matches(free, ["context"]):
        if _are_lists(free[name]) and (len(prompts) > 1 or "prompt" in named):
            further = {key: own for key, own in further.items() if key != "title"}
            further.setdefault("history", name)
    named.setdefault("role", authors.role_field(free) or headings.IGNORE)
    if "split" not in named and (split := _split_field(free)):
        named["split"] = split
    hidden = {*further.values(), *_not_text(free, named["role"])}
    header = ["" if name in hidden else name for name in names]

    texts = headings.candidates(header, named, "text")
    pairs = [n for key in ("prompt", "response") for n in headings.candidates(header, named, key)]
    has_roles = len(set(map(str, sample.get(named["role"], [])))) > 1 and "role" not in columns
    if not texts and len(pairs) == 1 and has_roles and not named.keys() & {"prompt", "response"}:
        named["text"] = pairs[0]  # Both roles' messages, under a heading such as `response`.
    elif not texts and not headings.candidates(header, named, "prompt") and "prompt" not in named:
        if "title" in further:
            named["prompt"] = further.pop("title")
            header[names.index(named["prompt"])] = named["prompt"]
        elif pairs and (to_label or _are_dialogues(sample[pairs[0]]) or "history" in further):
            header.append("prompt")  # Replies alone, or each with the turns before it.
        elif not pairs and not named.keys() & {"text", "response"}:
            raise headings.no_text(names, columns)

    found = headings.find(header, named)
    fields = {key: names[index] for key, index in found.items() if index < len(names)}
    fields |= _further(free, fields, "annotator")
    return (
        fields | further
        if "text" not in fields
        else _of_turns(sample, rows, fields, further, columns)
    )


def _of_turns(
    sample: Sample,
    rows: Sequence[Record],
    fields: Fields,
    further: Fields,
    columns: Mapping[str, str],
) -> Fields:
    """Adds what orders and groups a row for each turn, and who wrote it."""
    free = {name: found for name, found in sample.items() if name != fields["text"]}
    fields = fields | _further(free, {}, "message", "time")
    if "message" in fields and (parent := _further(free, fields, "parent")):
        known = set(map(values.scalar, sample[fields["message"]]))
        if known & set(map(values.scalar, sample[parent["parent"]])):
            fields |= parent
    if "parent" in fields and fields.get("dialogue") == fields["message"]:
        del fields["dialogue"]
    if fields.get("message") == fields.get("dialogue"):
        fields.pop("message", None)

    ids = [values.scalar(row.get(fields.get("dialogue", ""))) for row in rows]
    is_grouped = (
        bool(fields.keys() & {"turn", "parent"})
        or columns.get("dialogue") == headings.IGNORE
        or (any(ids) and len(set(ids)) < len(ids))
        # The sample of a long table that is sorted by turn may hold only first turns.
        or (len(rows) == SAMPLE_ROWS and headings.plain(fields.get("dialogue", "id")) != "id")
    )  # fmt: skip
    if "role" not in fields and "role" not in columns:
        free = {name: found for name, found in free.items() if name not in fields.values()}
        found = authors.name_fields(free, surely=True)
        if is_grouped:
            found += [n for n in authors.name_fields(free, surely=False) if _varies(rows, ids, n)]
        else:  # In a list of posts, `author` is only a name, but a `sender` talks to someone.
            found = [n for n in found if headings.plain(n) in ("speaker", "sender", "from", "who")]
        fields |= _present({"role": next(iter(_with_listener(free, found, columns)), "")})
    if not is_grouped and "role" not in fields:  # Each row is a post.
        kept = {key: name for key, name in fields.items() if key not in ("message", "time")}
        return kept | {key: name for key, name in further.items() if key == "title"}
    return fields


def _varies(rows: Sequence[Record], ids: Sequence[str], name: str) -> bool:
    """Tells whether a field has several values within some dialogue."""
    pairs = {(id, values.scalar(row.get(name))) for id, row in zip(ids, rows, strict=True) if id}
    pairs = pairs or {("", values.scalar(row.get(name))) for row in rows}
    return len(pairs) > len({id for id, _ in pairs})


def _with_listener(sample: Sample, names: list[str], columns: Mapping[str, str]) -> list[str]:
    """Of an author's id, name and nickname, puts first the one that the user has given."""
    wanted = set(columns.get(headings.LISTENER, "").casefold().split("|"))
    return sorted(names, key=lambda n: not wanted & {str(v).casefold() for v in sample[n]})


def _instruction(sample: Sample) -> Fields:
    """Alpaca's `instruction` and `input` (Dolly's `context`) are two parts of one prompt."""
    first = _matches(sample, ["instruction"])
    return {"title": first[0]} if first and _matches(sample, ["input", "context"]) else {}


def _not_text(sample: Sample, role: str) -> list[str]:
    """Returns the fields whose heading could name a text, and whose values show otherwise."""
    usual = [name for key in headings.TEXT_KEYS for name in headings.USUAL[key]]
    texts = _matches(sample, usual)
    has_other_prose = any(_is_prose(found) for name, found in sample.items() if name not in texts)
    if sorted(str(turns.known(name)) for name in texts) == ["listener", "speaker"]:
        return []
    return [
        name
        for name in texts
        if name != role
        and (
            _are_flags(sample[name])
            # A column headed `user` or `therapist` may hold their names.
            or (turns.known(name) and has_other_prose and _are_names(sample[name]))
        )
    ]


def _split_field(sample: Sample) -> str:
    """Returns `split`, or a field such as `set` or `data_split` that holds only splits' names."""
    for name in _matches(sample, ["split"]):
        return name
    for name, found in sample.items():
        heading = headings.plain(name)
        if heading in values.SPLIT_FLAGS:
            return name
        is_apt = "split" in heading or heading in (*_SPLITS, *headings.USUAL["split"])
        if found and all(splits.named(str(value)[:40]) for value in found):
            # Elsewhere, one "test" may be a word. A long table may begin with only `train`.
            is_varied = len(set(found)) > 1 or len(found) == SAMPLE_ROWS
            if is_apt or (is_varied and not headings.score([name], {})):
                return name
    return ""


def _further(sample: Sample, taken: Fields, *keys: str) -> Fields:
    free = [name for name in sample if name not in taken.values()]
    found = {key: _matches(free, _FURTHER[key]) for key in keys}
    return {
        key: names[0]
        for key, names in found.items()
        if names and not (key == "rejected" and _are_flags(sample[names[0]]))
    }


def _matches(names: Iterable[str], usual: Iterable[str]) -> list[str]:
    """Returns the names that are among the usual ones, in the order of those."""
    return headings.matches(tuple(names), tuple(usual))


def _named(names: Iterable[str], columns: Mapping[str, str], key: str) -> str:
    found = _matches(names, [headings.plain(columns[key])]) if key in columns else []
    return found[0] if found and columns[key] != headings.IGNORE else ""


def _are_flags(found: Sequence[Any]) -> bool:
    return bool(found) and all(str(value).lower() in ("true", "false") for value in found)


def _are_lists(found: Sequence[Any]) -> bool:
    return bool(found) and all(isinstance(values.decoded(value), list) for value in found)


def _are_names(found: Sequence[Any]) -> bool:
    return bool(found) and all(len(str(v).split()) <= 2 and str(v)[-1] not in ".?!" for v in found)


def _is_prose(found: Sequence[Any]) -> bool:
    return any(isinstance(value, str) and len(value.split(maxsplit=2)) > 2 for value in found)


def _are_dialogues(found: Sequence[Any]) -> bool:
    return any(is_message_list(value) or values.transcript(value) for value in found)


def is_message_list(value: Any) -> bool:
    value = values.decoded(value)
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and bool(_matches(first, _MESSAGE_TEXTS))


def _present(fields: Fields) -> Fields:
    return {key: name for key, name in fields.items() if name}
