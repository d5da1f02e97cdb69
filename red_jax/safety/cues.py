"""Finds a crisis in cues that prove nothing alone, such as a means and a time (cues.toml)."""

import bisect
import functools
import itertools
import pathlib
import tomllib
from collections.abc import Callable, Sequence

from red_jax.safety import rules

FILE = tomllib.loads(pathlib.Path(__file__).with_name("cues.toml").read_text("utf-8"))

# In characters. In a long post, cues that are far apart are seldom about one thing.
_TOGETHER = 160
_ANY_TWO = 400

_Places = Callable[[str], Sequence[int]]  # Where a cue starts in the text, in order.


class Cues:
    def __init__(self, book: rules.Rules) -> None:
        words = {name: f"{{{name}}}" for name in book.file["words"]}
        self.pattern = functools.cache(lambda name: book.compile((words | FILE["cues"])[name]))

    def first_match(self, plain: str) -> str | None:
        """Returns the first kind of crisis whose cues are in the text."""

        @functools.cache
        def places(name: str) -> list[int]:
            return [match.start() for match in self.pattern(name).finditer(plain)]

        for kind, lines in FILE["together"].items():
            if any(_together(line, places) for line in lines.splitlines()):
                return kind
        lists = FILE["any_two"].items()
        return next((kind for kind, names in lists if _any_two(names.split(), places)), None)


def _together(line: str, places: _Places) -> bool:
    """Whether a line such as "drugs + excess - routine" holds anywhere."""
    first, *rest = line.split()
    others = list(zip(rest[::2], rest[1::2], strict=True))
    return any(
        all(_is_near(at, places(name)) == (sign == "+") for sign, name in others)
        for at in places(first)
    )


def _is_near(at: int, places: Sequence[int]) -> bool:
    return bisect.bisect_left(places, at - _TOGETHER) < bisect.bisect(places, at + _TOGETHER)


def _any_two(names: Sequence[str], places: _Places) -> bool:
    found = sorted((at, name) for name in names for at in places(name))
    return any(
        one != other and 0 < later - at <= _ANY_TWO
        for (at, one), (later, other) in itertools.pairwise(found)
    )
