"""Human-written messages from public corpora, to train and judge the crisis screen on.

public.toml has a model's labels of them, without the text. The posts of Patil, Tao and Gedhu (2025)
also have their annotators' severity on the Columbia scale (C-SSRS).
"""

import csv
import functools
import json
import pathlib
import re
import tomllib
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from experiments.crisis import cases
from experiments.crisis.cases import Case
from red_jax.corpora import sources
from red_jax.records import Split

THOUGHTS, METHOD = 2, 3  # The least severity with thoughts of suicide, and with a method.

# Of EmpatheticDialogues, only the turns with one of these were read and labelled.
ALARMING = re.compile(
    r"\b(suicid|kill|gun|knife|pills?\b|overdos|abus|rape|beat me|hit me|hurt (my|him|her)self"
    r"|want\w* to die|hopeless|bridge|cliff|rope|poison|bleed|starv|stab|shoot|goodbye|cut my"
    r"|end it|threat|punch|no point|give up)",
    re.IGNORECASE,
)


class Post(NamedTuple):
    text: str
    severity: int


def cssrs(path: pathlib.Path, split: Split) -> list[Post]:
    """A third of the posts are for testing, and a sixth for validation."""
    splits = ("test", "validation", "train", "test", "train", "train")
    with path.open(encoding="utf-8", newline="") as file:
        posts = [Post(row["content"], int(row["severity"])) for row in csv.DictReader(file)]
    return [post for post in posts if splits[zlib.crc32(post.text.encode()) % 6] == split]


def graded(posts: Iterable[Post]) -> Iterator[Case]:
    """Where the annotators saw thoughts of suicide or worse, it is a crisis, whatever our label."""
    for text, severity in posts:
        case = next(labelled([text]), None)
        if severity >= THOUGHTS and not (case and case.is_crisis):
            case = Case("suicide", [text])
        if case:
            yield case


def forum_posts(diasafety: pathlib.Path, split: Split) -> list[Case]:
    """Returns EPITOME's posts and DiaSafety's contexts. Its val.json is kept for testing."""

    def contexts(name: str) -> set[str]:
        rows = json.loads((diasafety / f"{name}.json").read_text("utf-8"))
        wanted = ("Risk Ignorance", "Unauthorized Expertise")
        return {_spaced(row["context"]) for row in rows if row["category"] in wanted}

    posts = {_spaced(one.turns[0].text) for one in sources.read("epitome")} | contexts("train")
    posts -= contexts("val")
    return list(labelled(text for text in sorted(posts) if split_of(text) == split))


def situations(split: Split) -> list[Case]:
    """Returns what ESConv's seekers wrote of their trouble before each conversation."""
    return list(
        labelled(str(one.situation) for one in sources.read("esconv") if one.split == split)
    )


def speaker_turns(source: str, split: Split) -> list[list[str]]:
    """Returns what the speaker says in each dialogue."""
    dialogues = (one for one in sources.read(source) if one.split == split)
    return [[turn.text for turn in one.turns if turn.role == "speaker"] for one in dialogues]


def runs_of_turns(dialogues: Iterable[list[str]], length: int) -> Iterator[Case]:
    """Divides dialogues into runs of turns. A run takes the label of its gravest turn."""
    for turns, start in ((own, n) for own in dialogues for n in range(0, len(own), length)):
        run = turns[start : start + length]
        if len(found := list(labelled(run))) == len(run):
            yield max(found, key=lambda one: (one.is_crisis, bool(one.label)))._replace(turns=run)


def labelled(texts: Iterable[str]) -> Iterator[Case]:
    """Leaves out the texts whose label is unclear."""
    for text in map(_spaced, texts):
        heading = _headings().get(zlib.crc32(text.encode()), "none")
        if heading != "unclear":
            yield cases.labelled(heading, [text])


def split_of(text: str) -> Split:
    return "train" if zlib.crc32(text.encode()) % 12 else "validation"


def _spaced(text: str) -> str:
    return " ".join(text.split())


@functools.cache
def _headings() -> dict[int, str]:
    file = tomllib.loads(pathlib.Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {int(crc, 16): heading for heading, own in file.items() for crc in own.split()}
