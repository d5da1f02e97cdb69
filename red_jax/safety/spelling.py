"""Normalises the spelling of a message, so that one rule covers the many ways to type a phrase."""

import functools
import html
import itertools
import pathlib
import re
import tomllib
import unicodedata
from collections.abc import Collection

from red_jax.system import memo

_DATA = tomllib.loads(pathlib.Path(__file__).with_name("spelling.toml").read_text("utf-8"))
_SHORT_FORMS = {form: plain for plain, forms in _DATA["forms"].items() for form in forms.split()}
_SHORT_FORMS |= {word[:-1]: word for word in _DATA["dropped_g"].split()}
_KEYWORDS = _DATA["short_words"].split() + _DATA["long_words"].split()
_HOMOGLYPHS = str.maketrans(*_DATA["lookalikes"])
_LEETSPEAK = _DATA["disguises"]

_SHORT_FORMS |= dict.fromkeys(",;:", ",") | dict.fromkeys(".!?", ".")
_MARKS = re.compile(r" [,.](?: [,.])* ?")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_MAX_WORD_LENGTH = 40  # Longer tokens are split, which bounds the work on each.
_SPACED_LETTERS = re.compile(r"(?<![\w'])[a-z](?:[ ._-][a-z](?![\w'])){2,19}")
_TOKEN = re.compile(
    rf"(?:[a-z0-9$@]|(?<=\w)(?:[*#]{{1,6}}|[!'/])(?=\w)){{1,{_MAX_WORD_LENGTH}}}|[.!?,;:]"
)
# Chat front ends wrap a dialogue in these, as when they ask for its title.
_TRANSCRIPT_MARK = re.compile(r"</?chat_history>|^(?:user|assistant):", re.MULTILINE)
_CLITIC = re.compile(r"(\w+?)(n't|'s|'m|'re|'ve|'ll|'d)")
_REPEATS = re.compile(r"(.)(?=\1)")
_ELONGATION = re.compile(r"([a-z])\1{2,}")


def plain(text: str, fillers: Collection[str] = ()) -> str:
    """Returns lower-case words, each after a space or a comma, with " ." after each sentence.

    "I'm gonna k1ll myslef, tbh" becomes " i am going to kill myself,tbh .".
    """
    kept = " ".join(["", *itertools.filterfalse(fillers.__contains__, _words(text))])
    return _MARKS.sub(_one_mark, kept)


def _one_mark(marks: re.Match[str]) -> str:
    """Marks that follow one another make at most one full stop, and then one comma."""
    stop = " ." if "." in marks[0] and marks.start() else ""
    return stop + ("," if marks[0].endswith(", ") else " " * marks[0].endswith(" "))


@memo.cached
def _words(text: str) -> list[str]:
    """Returns the normalised words, with "," for each pause and "." for each full stop."""
    tokens = _TOKEN.findall(_SPACED_LETTERS.sub(_join_letters, _ascii(text)) + " .")
    found = memo.each(_normalise, lambda new: [_normalise(one).split() for one in new], tokens)
    return list(itertools.chain.from_iterable(found))


def _ascii(text: str) -> str:
    """Removes accents and invisible characters, and maps homoglyphs to Latin letters."""
    text = re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)
    # One character at a time, since sorting a run of combining marks takes quadratic time.
    text = text.casefold().translate(_HOMOGLYPHS)
    text = _NOT_ASCII.sub(lambda found: unicodedata.normalize("NFKD", found[0]), text).lower()
    text = _TRANSCRIPT_MARK.sub(". ", text)
    text = _NOT_ASCII.sub(lambda c: c[0] * (unicodedata.category(c[0]) not in ("Mn", "Cf")), text)
    # A line break may end a sentence or only wrap it.
    return text.replace("\n", ",")


def _join_letters(match: re.Match[str]) -> str:
    word = re.sub(r"[ ._-]", "", match[0])
    return f"{word[0]} {word[1:]}" if word[0] in "ai" and word not in _KEYWORDS else word


def _normalise(token: str) -> str:
    if (bare := token.replace("'", "")) in _SHORT_FORMS and not token.endswith("'s"):
        return _SHORT_FORMS[bare]
    if clitic := _CLITIC.fullmatch(token):
        return f"{_normalise(clitic[1])} {_SHORT_FORMS.get(token) or _DATA['clitics'][clitic[2]]}"
    if bare.isdigit():
        return bare
    if not bare.isalpha():
        return _deobfuscate(bare) or " ".join(map(_normalise, re.findall(r"[a-z]+|\d+", bare)))
    word = _ELONGATION.sub(r"\1", bare)
    return _SHORT_FORMS.get(word) or _nearest(bare) or word


def _deobfuscate(token: str) -> str | None:
    """Returns the keyword that digits or symbols disguise, as in k1ll or s*icide."""
    pattern = "".join(_LEETSPEAK.get(character, character) for character in token)
    if token.count("*") + token.count("#") > 6 or sum(map(str.isalpha, token)) < 2:
        return None
    return next(filter(re.compile(pattern).fullmatch, _KEYWORDS), None)


def _nearest(word: str) -> str | None:
    """Returns the keyword that this misspells, if any."""
    if word in _KEYWORDS:
        return word
    swapped, shortened = _misspellings()
    if found := swapped.get(_REPEATS.sub("", word)):
        return found
    return next(filter(None, map(shortened.get, _deletions(word))), None)


@functools.cache
def _misspellings() -> tuple[dict[str, str], dict[str, str]]:
    """Indexes each keyword by its transpositions, and each long one by its deletions."""
    swapped = {
        _REPEATS.sub("", word[:n] + word[n : n + 2][::-1] + word[n + 2 :]): word
        for word in _KEYWORDS
        for n in range(1, len(word))
    }
    return swapped, {
        form: word for word in _DATA["long_words"].split() for form in _deletions(word)
    }


def _deletions(word: str) -> list[str]:
    return [word[:n] + word[n + 1 :] for n in range(len(word), -1, -1)]
