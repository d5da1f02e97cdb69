"""The columns of a table that hold a turn's label, levels and rationales, written and read back."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from red_jax import errors, labels, records
from red_jax.corpora import headings, quotes
from red_jax.corpora.origins import Record
from red_jax.corpora.readers import values

Json = dict[str, Any]

PREFIX = "red_jax_"  # Put before one of our headings, as often as the table has it already.
PART = "red_jax_part"  # Tells apart the rows of dialogues that share an id.
_GIVEN = "communication_is_given"  # Marks a source's own summed level, which need not be the sum.
_LEVELS = (
    *labels.MECHANISMS, "communication", *(f"{name}_rationale" for name in labels.MECHANISMS),
    _GIVEN,
)  # fmt: skip
# What `find` adds to a mapping, in which `label` stays the user's own column.
KEYS = ("turn_label", "prompt_label", "response_label", *_LEVELS)


class Reporter(Protocol):
    """What this module needs of the file that is being read."""

    def at(self, place: str) -> contextlib.AbstractContextManager[None]: ...
    def count(self, reason: str) -> None: ...


def of_turn(turn: Json) -> Json:
    """Returns the cells of a turn, as `jsonl.to_json` gives it."""
    found = {name: turn.get("empathy", {}).get(name) for name in labels.MECHANISMS}
    total = sum(one["level"] for one in found.values()) if all(found.values()) else None
    chances = [f"{name}_probability" for name in ("label", *labels.MECHANISMS)]
    return {
        "label": turn.get("label"),
        **{name: one and one["level"] for name, one in found.items()},
        "communication": turn.get("communication", total),
        **{
            f"{name}_rationale": one and quotes.write(turn["text"], one["spans"])
            for name, one in found.items()
        },
        **{name: turn[name] for name in chances if name in turn},
    } | ({_GIVEN: 1} if "communication" in turn and "empathy" in turn else {})


def of_pair(turns: Sequence[Json]) -> Json:
    """Judges a row's last reply, and labels the message that it answers."""
    reply = turns[-1] if turns[-1]["role"] == "listener" else {}
    post = next((turn for turn in reversed(turns) if turn["role"] == "speaker"), {})
    judged, cells = of_turn(reply), dict[str, Any]()
    for name in ("label", "label_probability"):
        if name == "label" or name in post or name in judged:
            cells |= {f"prompt_{name}": post.get(name), f"response_{name}": judged.pop(name, None)}
    return cells | judged


def newest(name: str, header: Iterable[str]) -> str:
    """Returns the heading that is our `name` after the most prefixes, if there is one."""
    ours = re.compile(f"({headings.plain(PREFIX)})*{headings.plain(name)}")
    found = (heading for heading in header if ours.fullmatch(headings.plain(heading)))
    return max(found, key=lambda heading: len(headings.plain(heading)), default="")


def find(
    sample: Mapping[str, Sequence[Any]], fields: Mapping[str, str], columns: Mapping[str, str]
) -> dict[str, str]:
    """Returns the headings of our columns in a table whose texts are in `fields`."""
    has_levels = all(newest(name, sample) for name in labels.MECHANISMS)
    found = {name: newest(name, sample) for name in _LEVELS if has_levels}
    for name in ("label",) if "text" in fields else ("prompt_label", "response_label"):
        # Other programs use these headings too, and the user's `label` is read by its own rules.
        heading = newest(name, sample)
        is_prefixed = headings.plain(heading).startswith(headings.plain(PREFIX))
        is_ours = has_levels or (name != "label" and any(map(_is_label, sample.get(heading, ()))))
        if is_prefixed or (is_ours and columns.get("label") != headings.IGNORE):
            found["turn_label" if name == "label" else name] = heading
    if headings.plain(split := newest("split", sample)) not in ("", "split"):
        found["split"] = split
    found["part"] = newest(PART, sample)
    return {key: heading for key, heading in found.items() if heading}


def restored(
    turns: Sequence[records.Turn],
    sources: Sequence[Sequence[Record]],
    fields: Mapping[str, str],
    file: Reporter,
    is_whole: bool,
) -> tuple[records.Turn, ...]:
    """Returns the turns with what their rows say. An empty cell changes nothing.

    Unless the dialogue `is_whole`, a skipped message may have joined turns that were judged apart.
    """
    found = list(turns)
    rows = [[record.within or record for record in own] for own in sources]
    last = {own[-1]: number for number, own in enumerate(rows)}
    for number, own in enumerate(rows):
        # A row that holds several turns judges only its last reply, and the post before that.
        since = last[own[-1]] - number
        if since == 0 or (since == 1 and turns[number].role == "speaker"):
            with file.at(own[-1].place):
                judged = own if is_whole else own[-1:]
                found[number] = _restored(turns[number], judged, fields, file)
    return tuple(found)


def _restored(
    turn: records.Turn, rows: Sequence[Record], fields: Mapping[str, str], file: Reporter
) -> records.Turn:
    def cell(key: str) -> str:
        given = {_cell(row, fields[key]) for row in rows if key in fields} - {""}
        if len(given) > 1:
            raise errors.UserError(
                f"This row and the one before it are one turn, whose rows differ in "
                f"`{fields[key]}`. Give them one value, or fill in only one."
            )
        return given.pop() if given else ""

    def level(key: str, highest: int) -> int | None:
        if (text := cell(key)) and text not in map(str, range(highest + 1)):
            raise errors.UserError(
                f"`{fields[key]}` must be a whole number from 0 to {highest}, or be empty. If the "
                "column means something else, rename it."
            )
        return int(text) if text else None

    own = "prompt_label" if turn.role == "speaker" else "response_label"
    key = "turn_label" if "text" in fields else own
    # A verdict such as `bad` in the user's `label` is no label, and has been dealt with.
    if cell(key) and (_is_label(cell(key)) or fields[key] != fields.get("label")):
        turn = dataclasses.replace(turn, label=labels.LABELS[labels.index(cell(key)[:20])])
    if turn.role == "speaker" and "text" not in fields:
        return turn
    levels = [level(name, labels.MAX_LEVEL) for name in labels.MECHANISMS]
    total = level("communication", labels.MAX_COMMUNICATION)
    if all(one is None for one in levels):
        return turn if total is None else dataclasses.replace(turn, communication=total)
    for name, one in zip(labels.MECHANISMS, levels, strict=True):
        if one is None and cell(f"{name}_rationale"):
            raise errors.UserError(f"`{fields[name]}` has a rationale and no level. Fill it in.")
    empathy = records.Empathy(*(
        records.Mechanism(one, quotes.read(turn.text, cell(f"{name}_rationale"), file.count))
        if one else records.Mechanism()
        for name, one in zip(labels.MECHANISMS, levels, strict=True)
    ))  # fmt: skip
    if total == sum(mechanism.level for mechanism in empathy):
        total = None
    elif total is not None and not cell(_GIVEN):
        file.count("values of `communication` replaced by the sum of their three levels")
        total = None
    return dataclasses.replace(turn, empathy=empathy, communication=total)


def _cell(row: Record, heading: str) -> str:
    text = "" if (value := row.values.get(heading)) is None else str(value).strip()
    if isinstance(value, str) and headings.plain(heading).endswith("rationale"):
        return text
    # A data frame writes the level 2 as 2.0, and an empty cell as a word.
    return "" if text in values.NULLS_OR_WORDS else re.sub(r"[.,]0+$", "", text)


def _is_label(value: Any) -> bool:
    return str(value).strip().lower() in labels.LABELS
