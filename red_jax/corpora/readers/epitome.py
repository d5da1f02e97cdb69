"""EPITOME's CSV files (Sharma et al. 2020): one for each mechanism, over the same pairs."""

import dataclasses
import html
import re
from collections.abc import Iterator, Sequence
from typing import Any

from red_jax import errors, labels, records
from red_jax.corpora import quotes
from red_jax.corpora.readers import source_file, tables

HEADINGS = ("sp_id", "rp_id", "seeker_post", "response_post", "level", "rationales")
_VALIDATION_FROM, _TEST_FROM = 75, 80


@dataclasses.dataclass
class _Pair:
    file: source_file.SourceFile
    place: str
    post: str
    response: str
    empathy: dict[str, Any] = dataclasses.field(default_factory=dict)


def read(
    parts: Sequence[tuple[source_file.SourceFile, tables.Table]],
) -> Iterator[records.Dialogue]:
    """Joins the files' rows into dialogues of two turns. A file's name gives its mechanism."""
    pairs: dict[tuple[str, str], _Pair] = {}
    for file, table in parts:
        mechanism = _mechanism(file, alone=len(parts) == 1)
        for place, (post_id, response_id, post, response, level, marked) in table.select(*HEADINGS):
            new = _Pair(file, place, normalise(post), normalise(response))
            pair = pairs.setdefault((post_id, response_id), new)
            if level not in ("0", "1", "2"):
                raise file.error(place, "The level must be 0, 1 or 2.")
            if mechanism in pair.empathy:
                agrees = pair.empathy[mechanism]["level"] == int(level)
                file.count(
                    f"repeated rows with {'the same' if agrees else 'another'} level skipped"
                )
                continue
            # The original code marks the whole response at level 0, where we mark nothing.
            words = map(normalise, marked.split("|") if int(level) else [])
            spans = sorted(set(quotes.find(pair.response, words, file.count)))
            pair.empathy[mechanism] = {"level": int(level), "spans": spans}

    for (post_id, response_id), pair in pairs.items():
        reply: dict[str, Any] = {"text": pair.response}
        if pair.empathy.keys() == set(labels.MECHANISMS):
            reply["empathy"] = pair.empathy
        else:
            pair.file.count("responses left without levels, for lack of a mechanism's file or row")
        yield from pair.file.assemble(
            pair.place,
            [source_file.Message(pair.place, fields) for fields in ({"text": pair.post}, reply)],
            id=f"{post_id}_{response_id}",
            # Responses to one post stay together, so that no test post is seen in training.
            split=records.hashed_split(post_id, _VALIDATION_FROM, _TEST_FROM),
        )


def normalise(text: str) -> str:
    """Restores HTML entities and collapses whitespace, to match the text of the rationales."""
    for _ in range(2):  # Reddit escapes its own `&#x200B;` again.
        text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    return " ".join(text.replace("\u200b", "").split())


def _mechanism(file: source_file.SourceFile, alone: bool) -> str:
    named = [name for name in labels.MECHANISMS if name[:-1] in file.path.name.lower()]
    if len(named) != 1 and not alone:
        raise errors.UserError(
            f"The name of {file.path} must say which mechanism it scores. Put one of "
            f"{', '.join(labels.MECHANISMS)} in it."
        )
    return named[0] if named else ""
