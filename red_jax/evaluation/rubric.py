"""A rubric: the questions that a judge or a rater answers about a reply, and their scale."""

import pathlib
from typing import Annotated

import pydantic

from red_jax.config import settings

DEFAULT = pathlib.Path(__file__).with_suffix(".toml")

_Name = Annotated[str, pydantic.StringConstraints(pattern=r"^[a-z][a-z0-9_]*$", max_length=40)]
_Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]


class Rubric(settings.Settings):
    scale: tuple[_Text, ...] = pydantic.Field(min_length=2, max_length=9)  # The lowest step first.
    questions: dict[_Name, _Text] = pydantic.Field(min_length=1, max_length=30)
    preference: _Text = "Which reply is better?"


def read(path: pathlib.Path = DEFAULT) -> Rubric:
    return settings.read(Rubric, path)
