"""Finds the part of a message that is not in English, the only language that the rules read."""

import re
import unicodedata

import py3langid

# In log-likelihood. A short English message can seem a little more like some other language.
_MARGIN = 15.0
# Nigerian Pidgin looks like chat in English, and `zxx` is text in no language, such as emoji.
_NOT_FOREIGN = ("en", "pcm", "zxx")
_SENTENCE = re.compile(r"[^.!?\n]+")
_MIN_CHARACTERS = 12  # Of a sentence that is judged alone.


def foreign_part(text: str) -> str:
    """Returns the whole text if it is in another language, and otherwise any such sentences."""
    # A word or two in another script is too short for the classifier.
    if not is_in_latin_script(text) or _is_foreign(text):
        return text
    sentences = dict.fromkeys(_SENTENCE.findall(text))
    return ".".join(one for one in sentences if len(one) >= _MIN_CHARACTERS and _is_foreign(one))


def is_in_latin_script(text: str) -> bool:
    is_latin = ["LATIN" in unicodedata.name(c, "") for c in text if c.isalpha()]
    return 2 * sum(is_latin) >= len(is_latin)


def _is_foreign(text: str) -> bool:
    scores = dict(py3langid.rank(text.lower()))
    return max(scores.values()) - max(scores[name] for name in _NOT_FOREIGN) > _MARGIN
