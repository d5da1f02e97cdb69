"""Tells whether a message is in another language than English, the only one that the rules read."""

import unicodedata

import py3langid

# In log-likelihood. A short English message can seem a little more like some other language.
_MARGIN = 15.0
# Nigerian Pidgin looks like chat in English, and `zxx` is text in no language, such as emoji.
_NOT_FOREIGN = ("en", "pcm", "zxx")


def is_foreign(text: str) -> bool:
    # A word or two in another script is too short for the classifier.
    is_latin = ["LATIN" in unicodedata.name(c, "") for c in text if c.isalpha()]
    if 2 * sum(is_latin) < len(is_latin):
        return True
    scores = dict(py3langid.rank(text.lower()))
    return max(scores.values()) - max(scores[name] for name in _NOT_FOREIGN) > _MARGIN
