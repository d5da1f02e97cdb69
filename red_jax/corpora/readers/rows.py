"""Makes dialogues from a table with a row for each turn, each pair or each dialogue."""

import collections
import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from red_jax import records
from red_jax.corpora import headings, judgements, turns
from red_jax.corpora.origins import Origin, Record
from red_jax.corpora.readers import authors, mapping, message_lists, messages, tables, trees, values
from red_jax.corpora.readers.mapping import Fields
from red_jax.corpora.readers.source_file import Message, SourceFile
from red_jax.system import streams, table_limits

_TEXTS = ("title", "history", "text", "prompt", "response")
_EMPTY = -1  # The dialogue number of a row with no content.
_Group = tuple[str, list[Record]]  # A dialogue's id, if it has one, and its rows.


def read(file: SourceFile, table: tables.Table) -> Iterator[records.Dialogue]:
    """Yields the table's dialogues, in the order of their first rows."""
    names = _distinct(table.header.cells)
    numbers = file.origins.numbers if file.origins else itertools.count()
    rows = (
        Record(place, dict(zip(names, cells, strict=False)), row=next(numbers))
        for place, cells in table.rows
    )
    head = table_limits.sample(rows, mapping.SAMPLE_ROWS)
    with file.at(table.header.place):
        sample = [row.values for row in head]
        fields = headings.of_own_table(names, file.columns)
        fields = fields or mapping.of_rows(names, sample, file.columns, to_label=file.to_label)
    fields |= judgements.find(mapping.sample_of(names, sample), fields, file.columns)
    filled = [name for name in names if name.strip() or any(row.get(name) for row in sample)]
    alternates = "text" in fields and "role" not in fields and fields.keys() & {"dialogue", "turn"}
    file.summary.use(
        fields | ({"role": mapping.ALTERNATING} if alternates else {}),
        mapping.unused(filled, fields),
    )
    return _Table(file, fields, table.header.place).dialogues(itertools.chain(head, rows))


def _distinct(header: Sequence[str]) -> list[str]:
    """Adds spaces to repeated headings, which keeps them apart and changes how none is matched."""
    seen: collections.Counter[str] = collections.Counter({"": 1})  # "" stands for no field.
    names = []
    for name in header:
        names.append(name + " " * seen[name])
        seen[name] += 1
    return names


class _Table:
    def __init__(self, file: SourceFile, fields: Fields, place: str) -> None:
        self.file, self.fields, self.place = file, fields, place

    def dialogues(self, rows: Iterable[Record]) -> Iterator[records.Dialogue]:
        if "messages" in self.fields:
            for row in map(self._noted, rows):
                yield from messages.dialogues(self.file, row, self.fields)
            return
        for id, group in self._groups(rows):
            if "turn" in self.fields:
                group.sort(key=self._position)
            group, bad = self._without_repeats(group)
            if "text" in self.fields:
                yield from self._from_turns(id, group, bad)
            else:
                yield from self._from_pairs(id, group, bad)

    def _noted(self, row: Record) -> Record:
        """Hands a row to `label`, which keeps it until it can write it with its labels."""
        if (origins := self.file.origins) and origins.rows is not None:
            origins.rows.append(row)
        return row

    def _get(self, row: Record, key: str) -> str:
        return values.scalar(row.values.get(self.fields[key])) if key in self.fields else ""

    def _content(self, row: Record) -> tuple[str, ...]:
        return tuple(self._get(row, key) for key in ("turn", "role", *_TEXTS))

    def _opening(self, row: Record) -> tuple[str, ...]:
        return tuple(self._get(row, key) for key in ("title", "prompt", "text"))

    def _has_content(self, row: Record) -> bool:
        if "role" in self.fields and self._get(row, "text") and not self._get(row, "role"):
            raise self.file.error(row.place, "The row has no role. Write 'speaker' or 'listener'.")
        if "turn" in self.fields and not any(self._get(row, key) for key in ("turn", *_TEXTS)):
            self.file.count("rows with no text skipped")
            return False
        return True

    def _groups(self, every_row: Iterable[Record]) -> Iterable[_Group]:
        groups: Iterable[_Group]
        rows = filter(self._has_content, map(self._noted, every_row))
        if "dialogue" in self.fields:
            groups = self._by_id(every_row)
        elif "parent" in self.fields:
            groups = [("", list(rows))]
        elif "turn" in self.fields:
            groups = (("", group) for group in self._by_turn(rows))
        elif "role" in self.fields and self.file.columns.get("dialogue") == headings.IGNORE:
            groups = [("", list(rows))]
        elif "annotator" in self.fields:
            same = collections.defaultdict(list)
            for row in rows:
                same[self._content(row)].append(row)
            groups = (("", group) for group in same.values())
        else:
            groups = (("", [row]) for row in rows)
        if "role" in self.fields and "red_jax_format" not in self.fields:
            return self._checked(iter(groups))
        return groups

    def _by_id(self, rows: Iterable[Record]) -> Iterator[_Group]:
        """An export sorted by time interleaves its dialogues, so the rows are sorted on disk."""
        with tempfile.TemporaryFile() as file:
            waiting = streams.Sorter(file)
            for row, id, number in self._numbered(rows):
                with self.file.at(row.place):
                    waiting.add(number, (number, id, row.place, row.values, row.row))
            for (number, id), own in itertools.groupby(waiting, lambda one: one[:2]):
                group = [self._noted(Record(place, cells, row=n)) for *_, place, cells, n in own]
                if number != _EMPTY:
                    yield id, group

    def _numbered(self, rows: Iterable[Record]) -> Iterator[tuple[Record, str, int]]:
        """Yields each row with its dialogue's id and number."""
        numbers: dict[object, int] = {}
        current, openings = "", set()
        # A bare `id` may only number the rows, and start again where two tables were joined.
        is_doubtful = headings.plain(self.fields["dialogue"]) == "id" and not (
            {*self.fields} & {"turn", "role", "time", "parent"} or "dialogue" in self.file.columns
        )
        for row in rows:
            if not self._has_content(row):
                yield row, "", _EMPTY
                continue
            is_merged_cell = row.values.get(self.fields["dialogue"]) == ""
            part = self._get(row, "part")
            if id := self._get(row, "dialogue"):
                if is_doubtful:
                    opening = hash((id, part, self._opening(row)))
                    if id != current and (id, part) in numbers and opening not in openings:
                        message = headings.repeated_id(self.fields["dialogue"])
                        raise self.file.error(row.place, message)
                    openings.add(opening)
                current = id
            elif current and (
                self._get(row, "turn") or (is_merged_cell and self._get(row, "role"))
            ):
                self.file.count("rows with no dialogue id joined to the row above")
            else:
                current = ""
            yield row, current, numbers.setdefault((current or len(numbers), part), len(numbers))

    def _by_turn(self, rows: Iterable[Record]) -> Iterator[list[Record]]:
        """Without ids, a dialogue ends where the count of turns starts again."""
        group: list[Record] = []
        for row in rows:
            if group and self._position(row) <= self._position(group[0]):
                is_repeat = self._content(row) == self._content(group[-1])
                if not is_repeat:
                    yield group
                    group = []
            group.append(row)
        if group:
            yield group

    def _position(self, row: Record) -> float:
        with contextlib.suppress(ValueError):
            if math.isfinite(position := float(self._get(row, "turn"))):
                return position
        raise self.file.error(
            row.place,
            f"The turn's position is not a number. Fill in {self.fields['turn']!r}, or "
            f"{headings.HOW_TO_IGNORE.format(key='turn')}.",
        )

    def _checked(self, groups: Iterator[_Group]) -> Iterator[_Group]:
        """Refuses a table of both roles' turns in which no two rows belong together."""
        read = []
        for id, group in groups:
            read.append((id, group))
            if any(self._content(row) != self._content(group[0]) for row in group):
                return itertools.chain(read, groups)
        roles = {authors.of(group[0].values, self.fields["role"]).lower() for _, group in read}
        if sum(not turns.is_instruction(role) for role in roles - {""}) > 1:
            raise self.file.error(self.place, headings.no_groups(self.fields["role"]))
        return iter(read)

    def _without_repeats(self, group: list[Record]) -> tuple[list[Record], set[int]]:
        """Keeps the first of the rows that several annotators have for one message.

        Also returns the positions of the kept rows whose repeats mark the reply as bad.
        """
        if not (keys := self._identities(group)):
            return group, set()
        kept: dict[object, int] = {}
        first: list[Record] = []
        bad = set()
        for key, row in zip(keys, group, strict=True):
            if key not in kept:
                kept[key] = len(first)
                first.append(row)
                continue
            original = first[kept[key]]
            agrees = self._get(row, "label") == self._get(original, "label")
            self.file.count(f"repeated rows{'' if agrees else ' with another label'} skipped")
            row.repeats = original
            if message_lists.is_bad(self.file, row.values, self.fields):
                bad.add(kept[key])
        return first, bad

    def _identities(self, group: list[Record]) -> Sequence[object]:
        """Returns what a row shares with its repeats, or nothing if no row can be told for one."""
        if len({self._get(row, "text") for row in group}) == len(group):  # Usual, and quick.
            return []
        contents = [self._content(row) for row in group]
        if len(set(contents)) == len(contents):
            return []
        ids = [self._get(row, "message") for row in group]
        if "parent" in self.fields or (all(ids) and len(set(ids)) < len(ids)):
            return list(zip(ids, contents, strict=True))
        if "turn" in self.fields:
            return contents
        if "annotator" in self.fields:  # A person may say "Yes." twice in each annotator's rows.
            times: collections.Counter[object] = collections.Counter()
            keys = []
            for row, content in zip(group, contents, strict=True):
                times[own := (content, self._get(row, "annotator"))] += 1
                keys.append((content, times[own]))
            return keys
        # People do send a message twice, but not every message of a dialogue.
        runs = [len(list(run)) for _, run in itertools.groupby(contents)]
        if len(runs) > 1 and min(runs) > 1:
            return [number for number, length in enumerate(runs) for _ in range(length)]
        return []

    def _from_turns(
        self, id: str, group: list[Record], bad: set[int]
    ) -> Iterator[records.Dialogue]:
        said = [messages.of_turn(self.file, row, self.fields) for row in group]
        for number in bad:
            said[number] = said[number]._replace(is_bad=True)
        linked = group if "parent" in self.fields else []
        ids, parents = ([self._get(row, key) for row in linked] for key in ("message", "parent"))
        known = set(ids) - {""}
        # A chat in which only some messages name the one that they answer is not a tree.
        if linked and (not id or sum(p not in known for p in parents) == 1):
            with self.file.at(self.place):
                branches = list(trees.branches(ids, parents))
            for branch in branches:
                rows, spoken = [group[n] for n in branch], [said[n] for n in branch]
                yield from self._assemble(id or ids[branch[0]], rows, spoken)
            return
        if "time" in self.fields and "turn" not in self.fields:
            said = message_lists.in_time_order(
                self.file, said, [self._get(r, "time") for r in group]
            )
        yield from self._assemble(id, group, said)

    def _from_pairs(
        self, id: str, group: list[Record], bad: set[int]
    ) -> Iterator[records.Dialogue]:
        if len(group) == 1 and not self.file.to_label and (others := self._alternatives(group[0])):
            id, group = id or self.file.next_id(), others  # One id keeps them in one split.
            bad = set(range(len(group))) if bad else bad
        said = [messages.of_pair(self.file, row, self.fields) for row in group]
        for number in bad:
            said[number] = messages.marked_as_bad(said[number])
        # Rows that repeat one prompt are other responses to it, not later turns. Nor is a row that
        # brings its own earlier turns.
        are_apart = (
            len(set(map(self._opening, group))) == 1
            or "response" not in self.fields
            or any(len(own) > 2 for own in said)
        )
        numbers = range(len(group))
        for part in [[number] for number in numbers] if are_apart else [list(numbers)]:
            spoken = [message for number in part for message in said[number]]
            has_prompt = any(
                m.fields["text"] and turns.known(m.fields["role"]) != "listener" for m in spoken
            )
            if has_prompt or self.file.to_label:
                yield from self._assemble(id, [group[number] for number in part], spoken)
            else:
                self.file.skip("rows with no prompt skipped", len(part))

    def _alternatives(self, row: Record) -> list[Record]:
        """Returns a row for each reply in a list under a heading such as `answers`."""
        name = self.fields.get("response", "")
        if headings.plain(name) not in ("answers", "responses"):
            return []
        replies = values.decoded(row.values.get(name))
        if isinstance(replies, dict):  # Hugging Face `datasets` may store a list for each field.
            replies = replies.get("text")
        prompt = values.decoded(row.values.get(self.fields.get("prompt", "")))
        if not isinstance(replies, list) or not isinstance(prompt, str):
            return []
        return [Record(row.place, {**row.values, name: [reply]}) for reply in replies]

    def _assemble(
        self, id: str, group: list[Record], said: list[Message]
    ) -> Iterator[records.Dialogue]:
        split = ""
        for row in group:
            if own := values.scalar(values.split(row.values, self.fields.get("split", ""))):
                if split and own != split:
                    raise self.file.error(
                        row.place, f"Dialogue {id} is in two splits. Give all its rows one split."
                    )
                split = own
        said = authors.with_roles(self.file, said, self.fields.get("role"))
        about: dict[str, Any] = {
            key: next(filter(None, (self._get(row, key) for row in group)), None)
            for key in self.fields.keys() & {"red_jax_format", "subreddit", "situation"}
        }
        return self.file.assemble(
            group[0].place, said, origin=Origin(self.fields), id=id, split=split, **about
        )
