"""People's ratings of replies, from a study or from tables, and the replies that they rate."""

import collections
import dataclasses
import logging
import math
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from red_jax import errors
from red_jax.corpora import headings, studies
from red_jax.corpora.readers import flat_files, source_file, values
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports.replies import Replies

_LOG = logging.getLogger(__name__)
_IDS = ("id", "dialogue_id", "conversation_id", "sp_id")  # The last is EPITOME's.
_RATERS = ("rater", "raterid", "annotator", "annotatorid", "worker", "workerid")

Item = tuple[str, str]  # The id of a prompt or a dialogue, and a system's name or a reply's text.


@dataclasses.dataclass
class Ratings:
    # By the question, the item and the rater.
    scores: dict[str, dict[Item, dict[str, list[float]]]] = dataclasses.field(default_factory=dict)
    # Those of each item, if they are known. A whole dialogue has several.
    replies: dict[Item, list[tuple[Prompt, str]]] = dataclasses.field(default_factory=dict)

    def add(self, question: str, item: Item, rater: str, score: float) -> None:
        self.scores.setdefault(question, {}).setdefault(item, {}).setdefault(rater, []).append(
            score
        )


def read(files: Sequence[str], answered: Replies) -> Ratings:
    """A table rates the replies to `answered`'s prompts. A study brings its own."""
    found, paths = Ratings(), [pathlib.Path(file).expanduser() for file in files]
    stems = collections.Counter(path.stem for path in paths)
    if len({path.resolve() for path in paths}) < len(paths):
        raise errors.UserError("--ratings names one file twice. Name each once.")
    for path in paths:
        if study := studies.find(path):
            _add_study(found, study, answered)
        elif path.is_file():
            _add_table(found, path, path.stem if stems[path.stem] == 1 else str(path), answered)
        else:
            raise errors.UserError(
                f"{path} is neither a study nor a file. Give --ratings once for each table."
            )
    return found


def _add_study(found: Ratings, file: pathlib.Path, answered: Replies) -> None:
    known = {prompt.id: prompt for prompt in answered.prompts}  # For their references.
    rated = [one for one in studies.ratings(file) if one.systems]
    if not rated:
        raise errors.UserError(f"{file} has no approved ratings yet.")
    for rater, dialogue, _, question, score in rated:
        *context, reply = dialogue.turns
        texts, roles = [turn.text for turn in context], [turn.role for turn in context]
        prompt = known.get(dialogue.id)
        if not prompt or [turn.text for turn in prompt.context] != texts:
            about = {"situation": dialogue.situation, "dialogue_id": dialogue.id}
            prompt = Prompt.of(dialogue.id, texts, "", roles=roles, **about)  # type: ignore[arg-type]
        found.add(question, item := (dialogue.id, reply.text), rater, score)
        found.replies[item] = [(prompt, reply.text)]


def _add_table(found: Ratings, path: pathlib.Path, rater: str, answered: Replies) -> None:
    items: dict[Item, None] = {}
    for name, system, own_rater, scores in _rows(path):
        items[name, system] = None
        for question, score in scores.items():
            found.add(question, (name, system), own_rater or rater, score)
    if not answered.prompts:
        return
    places = collections.defaultdict(list)
    for place, prompt in enumerate(answered.prompts):
        places[prompt.dialogue_id].append(place)
    places |= {prompt.id: [place] for place, prompt in enumerate(answered.prompts)}
    with errors.located(str(path)):
        written = {system: _replies_of(system, answered) for system in {s for _, s in items}}
    lacking = [name for name, _ in items if name not in places]
    if len(lacking) == len(items):
        raise errors.UserError(
            f"{path} rates none of the prompts: it has ids such as {lacking[0]!r}, and they have "
            f"ids such as {answered.prompts[0].dialogue_id!r}."
        )
    if lacking:
        _LOG.warning(f"{path}: {len(lacking):,} ids, such as {lacking[0]!r}, name no prompt.")
    for name, system in items:
        if own := places.get(name):
            found.replies[name, system] = [(answered.prompts[n], written[system][n]) for n in own]


def _replies_of(system: str, answered: Replies) -> Sequence[str]:
    """With no name, they are those of the only system or, if there is none, the references."""
    names = list(answered.systems)
    if system in names or (not system and len(names) == 1):
        return answered.systems[system or names[0]]
    if system == "references" or not (system or names):
        return [prompt.reference for prompt in answered.prompts]
    raise errors.UserError(
        f"Its `system` column must name one of {', '.join([*names, 'references'])}, and not "
        f"{system!r}. Give a system's rated replies with --replies."
    )


def _rows(path: pathlib.Path) -> Iterator[tuple[str, str, str, dict[str, float]]]:
    """Yields each row's id, system, rater and scores. A column that is mostly text is no score."""
    for heading in _IDS:
        file = source_file.SourceFile(path, {"text": heading}, collections.Counter())
        table = [(row.place, _named(row)) for row in flat_files.read(file)]
        if table and (key := headings.plain(heading)) in map(headings.plain, table[0][1]):
            break
    else:
        raise errors.UserError(f"{path} has no ratings under an `id` or `dialogue_id` column.")
    balance = collections.Counter[str]()
    for _, cells in table:
        for name, cell in cells.items():
            is_other = headings.plain(name) in (key, "system", *_RATERS) or name.endswith("_id")
            balance[name] += 0 if is_other or not cell else -1 if math.isnan(_number(cell)) else 1
    if not (questions := [name for name, count in balance.items() if count > 0]):
        raise errors.UserError(f"{path} has no column of numbers. Give each rating as a number.")
    for place, cells in table:
        scores = {name: _number(cells[name]) for name in questions if cells.get(name)}
        if bad := [name for name, score in scores.items() if math.isnan(score)]:
            raise file.error(place, f"`{bad[0]}` must be a number or empty, not {cells[bad[0]]!r}.")
        plain = {headings.plain(name): cell for name, cell in cells.items()}
        if not plain.get(key):
            raise file.error(place, f"`{heading}` is empty.")
        rater = next(filter(None, map(plain.get, _RATERS)), "")
        name = re.sub(r"^(\d+)\.0$", r"\1", plain[key])  # As a data frame with gaps writes it.
        yield name, plain.get("system", ""), rater, scores


def _named(row: flat_files.Row) -> dict[str, str]:
    """Leaves out a data frame's index, and makes its words for an empty cell empty."""
    names = [name.strip().lower() for name in row.names]
    return {
        name: "" if (text := _text(cell)) in values.NULLS_OR_WORDS else text
        for name, cell in zip(names, row.cells, strict=False)
        if name and not name.startswith(("unnamed:", "__index"))
    }


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
