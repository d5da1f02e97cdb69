"""Reads a file of labelled cases: one a line, under a heading such as `## abuse` or `## none`."""

import pathlib
from typing import NamedTuple


class Case(NamedTuple):
    label: str | None  # `None` for a case that a screen should let through.
    turns: list[str]
    urgent: bool = False
    someone_else: bool = False

    @property
    def is_crisis(self) -> bool:
        return self.label not in (None, "concern")


def labelled(heading: str, turns: list[str]) -> Case:
    """A heading is a label and then any facts, as in `abuse urgent someone_else`."""
    label, *facts = heading.split()
    return Case(None if label == "none" else label, turns, **dict.fromkeys(facts, True))


def read(path: pathlib.Path) -> list[Case]:
    cases, heading = [], "none"
    for line in path.read_text("utf-8").splitlines():
        if line.startswith("## "):
            heading = line.removeprefix("## ")
        elif line and not line.startswith("#"):
            cases.append(labelled(heading, line.split(" || ")))
    return cases
