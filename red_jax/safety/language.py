"""Finds the part of a message that is not in English, the only language that the rules read."""

import functools
import pathlib
import re
import unicodedata

import py3langid

from red_jax.system import memo

# The common words of the project's invented texts. `experiments/crisis/train.py` writes them.
WORDS = pathlib.Path(__file__).with_name("english_words.txt")

# By how much another language must be likelier, in log-likelihood: usually, and if most of the
# words are not common English.
_MARGIN, _MARGIN_IF_UNKNOWN = 15.0, 1.0
# Nigerian Pidgin looks like chat in English, and `zxx` is text in no language, such as emoji.
_NOT_FOREIGN = ("en", "pcm", "zxx")
_CLAUSE = re.compile(r"[^.!?,;\n]+")


@memo.cached
def foreign_part(text: str) -> str:
    """Returns the whole text if it is in another language, and otherwise any such clauses."""
    # A word or two in another script is too short for the classifier.
    if not is_in_latin_script(text) or _is_foreign(text):
        return text
    return ",".join(filter(_is_foreign, dict.fromkeys(_CLAUSE.findall(text))))


def is_in_latin_script(text: str) -> bool:
    if text.isascii():
        return True
    is_latin = ["LATIN" in unicodedata.name(c, "") for c in text if c.isalpha()]
    return 2 * sum(is_latin) >= len(is_latin)


def words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


def _is_foreign(text: str) -> bool:
    """Alone, the classifier often takes short English for another language."""
    said = set(words(text))
    if not (unknown := said - _english()):
        return False
    scores = dict(py3langid.rank(text.lower()))
    margin = max(scores.values()) - max(scores[name] for name in _NOT_FOREIGN)
    return margin > (_MARGIN_IF_UNKNOWN if len(unknown) >= max(2, len(said) / 2) else _MARGIN)


@functools.cache
def _english() -> frozenset[str]:
    return frozenset(WORDS.read_text("utf-8").split())
