"""Replies files: what each system answered to the same prompts, as JSON lines or a table."""

import collections
import dataclasses
import logging
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from red_jax import errors
from red_jax.corpora import headings, jsonl, turns
from red_jax.corpora.readers import flat_files, source_file, values
from red_jax.evaluation.prompts import Prompt, normalise, with_dialogue_ids
from red_jax.system import storage, table_files

# Format 2 adds lists of references, 3 `roles`, and 4 `dialogue_id`, `situation` and prompts
# without a reference.
FORMAT = 4
_NEEDED = ("context", "reply")
FIELDS = ("id", "dialogue_id", "system", "situation", "roles", "reference", *_NEEDED)

_LOG = logging.getLogger(__name__)
_LAYOUT = (
    "A replies file needs `context` and `reply`. If they have other names, give "
    "those as in `evaluate --columns=reply=HEADING`."
)

Answers = Mapping[str, Sequence[tuple[Prompt, str]]]  # Each system's own prompts, with its replies.


@dataclasses.dataclass(frozen=True)
class Replies:
    """Each system's reply to every prompt, in the prompts' order. Their ids are distinct."""

    prompts: Sequence[Prompt]
    systems: Mapping[str, Sequence[str]]
    # By system, the ids of the prompts that it answered and that another system or a source lacks.
    unpaired: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def take(self, places: Sequence[int]) -> "Replies":
        systems = {name: [texts[n] for n in places] for name, texts in self.systems.items()}
        return Replies([self.prompts[n] for n in places], systems, self.unpaired)

    def warn_of_unpaired(self) -> None:
        for system, ids in self.unpaired.items():
            _LOG.warning(
                f"{system!r}: {len(ids):,} of its replies are left out, since another system or "
                f"the source lacks their prompts. The first has the id or number {ids[0]!r}."
            )


def read(*paths: str | pathlib.Path) -> Replies:
    """Reads the replies to the prompts that every system has answered."""
    paired = pair(read_answers(*paths))
    paired.warn_of_unpaired()
    return paired


def read_answers(*paths: str | pathlib.Path, columns: Mapping[str, str] | None = None) -> Answers:
    """An unnamed system takes the name of its file.

    `columns` gives other headings for `FIELDS`. A file that lacks one uses the field's own name.
    """
    answers, layout = {}, _Layout(columns or {})
    for path in paths:
        for system, rows in _read_file(pathlib.Path(path).expanduser(), layout).items():
            if system in answers:
                raise errors.UserError(
                    f"{path}: An earlier file has a system named {system!r} too. Rename one."
                )
            prompts, texts = zip(*rows, strict=True)
            answers[system] = list(zip(_with_distinct_ids(prompts), texts, strict=True))
    layout.check_all_found()
    return answers


def pair(answers: Answers, prompts: Sequence[Prompt] | None = None) -> Replies:
    """Keeps those of `prompts` that every system has answered.

    By default they are those of the first system that has the most of references, situations and
    dialogue ids. References and situations are compared only if every system has them.
    """
    asked = {name: [prompt for prompt, _ in rows] for name, rows in answers.items()}
    if prompts is None:
        prompts = with_dialogue_ids(max(asked.values(), key=_detail))
    details = map(_detail, (prompts, *asked.values()))
    by_reference, by_situation, _ = map(all, zip(*details, strict=True))
    places = {name: _numbered(own, by_reference, by_situation) for name, own in asked.items()}
    shared = {
        key: prompts[n]
        for key, n in _numbered(prompts, by_reference, by_situation).items()
        if all(key in own for own in places.values())
    }
    if not shared:
        sizes = ", ".join(f"{name!r} has {len(rows):,}" for name, rows in answers.items())
        raise errors.UserError(
            f"The systems were given different prompts, so they cannot be compared: {sizes}, and "
            "none is shared by all. Give every system the same situations, contexts and references."
        )
    systems, unpaired = {}, {}
    for name, rows in answers.items():
        systems[name] = [rows[places[name][key]][1] for key in shared]
        if ids := [rows[n][0].id for key, n in places[name].items() if key not in shared]:
            unpaired[name] = ids
    return Replies(list(shared.values()), systems, unpaired)


def write(path: pathlib.Path, replies: Replies) -> None:
    """Writes the table that the name ends in, or else JSON lines. With no systems, prompts."""
    # Among lists, a lone reference is a list too, so that no text is taken for one.
    lists = any(_listed(one.reference) != [*(one.references or [""])] for one in replies.prompts)

    def row(prompt: Prompt, **system: str) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "id": prompt.id,
            "dialogue_id": prompt.dialogue_id,
            **system,
            "situation": prompt.situation,
            "context": tuple(turn.text for turn in prompt.context),
            "roles": tuple(turn.role for turn in prompt.context),
            "reference": prompt.references if lists else prompt.reference,
        }

    rows = [
        row(prompt, system=system) | {"reply": reply}
        for system, texts in replies.systems.items()
        for prompt, reply in zip(replies.prompts, texts, strict=True)
    ] or list(map(row, replies.prompts))
    if table_files.is_table(path):
        table_files.write(path, rows)
    else:
        storage.write_text(path, "".join(f"{jsonl.one_line(one)}\n" for one in rows))


def _detail(prompts: Sequence[Prompt]) -> list[bool]:
    names = "reference", "situation", "dialogue_id"
    return [any(getattr(one, name) for one in prompts) for name in names]


def _numbered(
    prompts: Sequence[Prompt], by_reference: bool, by_situation: bool
) -> dict[tuple[tuple[str, ...], int], int]:
    """Returns each prompt's place, by its key and its count so far, so repeats pair in order."""
    copies: collections.Counter[tuple[str, ...]] = collections.Counter()
    places = {}
    for place, prompt in enumerate(prompts):
        situation = normalise(prompt.situation or "") if by_situation else ""
        key = situation, *prompt.key[: None if by_reference else 1]
        copies[key] += 1
        places[key, copies[key]] = place
    return places


@dataclasses.dataclass
class _Layout:
    """Finds the fields among a record's headings, and remembers the headings that it has met."""

    columns: Mapping[str, str]
    _met: dict[str, None] = dataclasses.field(default_factory=dict)

    def fields(self, names: Sequence[str], cells: Sequence[Any]) -> dict[str, Any]:
        self._met |= dict.fromkeys(names)
        plain, found = [headings.plain(name) for name in names], {}
        for field in ("format", *FIELDS):
            heading = self.columns.get(field, field)
            if heading != headings.IGNORE and headings.plain(heading) not in plain:
                heading = field
            if (count := plain.count(headings.plain(heading))) > 1:
                raise errors.UserError(f"Two columns are named `{heading}`. Rename the wrong one.")
            if count:
                found[field] = cells[plain.index(headings.plain(heading))]
        # Some other program's column may be named `format` too.
        if (version := str(found.get("format"))).isdecimal():
            storage.check_version("The file", int(version[:9]), FORMAT)
        if missing := [f"`{self.columns.get(one, one)}`" for one in _NEEDED if one not in found]:
            raise errors.UserError(f"Missing column: {', '.join(missing)}. {_LAYOUT}")
        return found

    def check_all_found(self) -> None:
        met = {headings.IGNORE, *map(headings.plain, self._met)}
        for field, heading in self.columns.items():
            if headings.plain(heading) not in met:
                raise headings.absent(field, heading, self._met)


def _read_file(path: pathlib.Path, layout: _Layout) -> dict[str, list[tuple[Prompt, str]]]:
    if not path.is_file():
        raise errors.UserError(f"There is no file named {str(path)!r}. Name a file of replies.")
    # The table reader finds a header by the columns that hold text.
    texts = {
        key: layout.columns.get(field, field)
        for key, field in {"prompt": "context", "text": "reference", "response": "reply"}.items()
    }
    file = source_file.SourceFile(path, texts, collections.Counter())
    answers: dict[str, list[tuple[Prompt, str]]] = collections.defaultdict(list)
    for place, header_place, names, cells in flat_files.read(file):
        with file.at(header_place):
            fields = layout.fields(names, cells)
        with file.at(place):
            system, prompt, reply = _parse(fields)
        if answers and ("" in answers) != (not system):
            raise file.error(place, "Some rows name a system and others do not. Name it in each.")
        answers[system].append((prompt, reply))
    if not answers:
        raise errors.UserError(f"{path} holds no replies. {_LAYOUT}")
    if repeats := sum(len(rows) - len({p for p, _ in rows}) for rows in answers.values()):
        _LOG.warning(
            f"{path}: {repeats:,} rows repeat a prompt that their system has answered, and count "
            "as prompts of their own. If they are another system's, say so in a `system` column."
        )
    return {system or path.stem: rows for system, rows in answers.items()}


def _parse(fields: Mapping[str, Any]) -> tuple[str, Prompt, str]:
    context = tuple(_text(turn, "context") for turn in _listed(fields["context"]))
    references = [*filter(None, (_text(x, "reference") for x in _listed(fields.get("reference"))))]
    if not (context and all(context)):
        raise errors.UserError("`context`, or one of its turns, is empty.")
    roles = []
    if fields.get("roles") and str(fields.get("format")) not in ("1", "2"):
        roles = [turns.role(_text(name, "roles")) for name in _listed(fields["roles"])]
        if len(roles) != len(context):
            raise errors.UserError("`roles` must list one role for each turn of `context`.")
    # Earlier formats left this name free, so a value that is no text is the user's own field.
    situation = given if isinstance(given := fields.get("situation"), str) else None
    prompt = Prompt.of(
        _text(fields.get("id"), "id"),
        context,
        references[0] if references else "",
        references[1:],
        roles=roles,
        situation=_text(situation, "situation") or None,
        dialogue_id=_text(fields.get("dialogue_id"), "dialogue_id"),
    )
    system = " ".join(_text(fields.get("system"), "system").split())
    return system, prompt, _text(fields["reply"], "reply")


def _listed(cell: Any) -> list[Any]:
    """In a table, several texts are a list in one cell, as JSON, Python or NumPy writes it."""
    texts = values.decoded(cell.strip()) if isinstance(cell, str) else cell
    # A data frame pads a short list with null.
    if isinstance(texts, list) and all(isinstance(text, str | None) for text in texts):
        return texts
    return cell if isinstance(cell, list) else [cell]


def _text(value: Any, field: str) -> str:
    if isinstance(value, list | dict):
        raise errors.UserError(f"`{field}` must be text, not a list or an object of other values.")
    # A data frame writes an empty cell as NaN, the one value that differs from itself.
    text = "" if value is None or value != value else str(value).strip()
    return text and jsonl.turn_from_json(text).text


def _with_distinct_ids(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Numbers the prompts from 1, unless the file gives each an id of its own."""
    if len({prompt.id for prompt in prompts} - {""}) == len(prompts):
        return list(prompts)
    return [dataclasses.replace(one, id=str(n)) for n, one in enumerate(prompts, start=1)]
