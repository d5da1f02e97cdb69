"""Reads a file of rules. A rule is a regular expression over `spelling.plain` text, in which:

    a b       matches the two words, with or without a comma between them
    {name}    matches any phrase of the list `name` under [words]
    a ~ b     allows up to 3 words of the same sentence between; `~~` allows 8
    a !(b|c)  matches "a" unless "b" or "c" comes next
    ^ and $   match the start and the end of a clause

No rule may repeat without a bound, so each takes time in proportion to the text.
"""

import functools
import pathlib
import re
import tomllib
from collections.abc import Iterable

from red_jax.safety import spelling
from red_jax.system import memo

_SYNTAX = {
    " ~~ ": r"(?: \w++){0,8} ",
    " ~ ": r"(?: \w++){0,3} ",
    "^": r"(?:(?<=\A.)|(?<=,)|(?<=\..))",
    "$": r"(?=,|\s\.| (?:{clause_end})\b)",
}
_UNLESS = re.compile(r" !(\{\w+\}|\((?:[^()]|\([^()]*\))*\))")
_CAPTURE = re.compile(r"\((?!\?)")  # Hundreds of capturing groups would make matching slow.
_LIST = re.compile(r"\{([a-z_]+)\}")


class Rules:
    """A file's lists of rules, compiled when they are first used."""

    def __init__(self, name: str) -> None:
        self.file = tomllib.loads(pathlib.Path(__file__).with_name(name).read_text("utf-8"))
        self._fillers = frozenset(self.file["fillers"].split())
        self._compiled = functools.cache(self.compile)
        self.read = memo.cached(self._read)

    def table(self, name: str) -> dict[str, re.Pattern[str]]:
        """Returns a pattern for each list in one of the file's tables."""
        return {key: self._compiled(rules) for key, rules in self.file[name].items()}

    def _read(self, text: str) -> str:
        """Returns the normalised text, with each harmless phrase replaced by a placeholder."""
        return self._compiled(self.file["harmless"]).sub(" _", self.plain(text))

    def plain(self, text: str) -> str:
        return spelling.plain(text, self._fillers)

    def first_match(self, plain: str) -> str | None:
        """Returns the name of the first list with a rule that matches."""
        return next(
            (name for name, rule in self.table("rules").items() if rule.search(plain)), None
        )

    def compile(self, rules: str) -> re.Pattern[str]:
        """Returns one pattern for the rules, which come one to a line, with # for comments."""
        pattern = rf" ({self._expand(_lines(rules))})\b".replace(" ", "[ ,]")
        return re.compile(_CAPTURE.sub("(?:", pattern))

    def _expand(self, rules: Iterable[str]) -> str:
        pattern = _UNLESS.sub(r"(?!\\s\1\\b)", "|".join(rules))
        for short, long in _SYNTAX.items():
            pattern = pattern.replace(short, long)
        return _LIST.sub(lambda name: f"(?:{self._words(name[1])})", pattern)

    def _words(self, name: str) -> str:
        phrases = re.sub(r"(?<!,)\n", "", self.file["words"][name]).split(",")
        return self._expand(phrase.strip() for phrase in phrases)


def _lines(rules: str) -> list[str]:
    """An indented line continues the one before."""
    lines = re.sub(r"\n +", "", rules).splitlines()
    return [line for line in lines if line and not line.startswith("#")]
