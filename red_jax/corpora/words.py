"""Words and sentences, by Unicode's character properties."""

import itertools
import re
import unicodedata

import regex

# Chinese and Japanese put no spaces between words, so each of these characters counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
# Accents, vowel signs and joiners belong to the letter before them.
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}\p{{Join_Control}}]*"
PATTERN = rf"{_RUN}(?:['\u2019]{_RUN})*|{_UNSPACED}\p{{M}}*"  # For `regex.VERSION1`.

_WORD = regex.compile(PATTERN, regex.VERSION1)
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")  # The same, and several times as quick.
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}\u2026]+(?!\d)|\n")
# The reply screen's head and EPITOME's calibration are fitted to this rule, so it must not change.
_WRITTEN_END = regex.compile(r"[.!?][\"'\u201d)]?\s|\n")


def split(text: str) -> list[str]:
    """Returns the words in lower case. A contraction is one word, and punctuation is dropped."""
    plain = unicodedata.normalize("NFC", text.lower()).replace("\u2019", "'")
    return (_ASCII_WORD if plain.isascii() else _WORD).findall(plain)


def spans(text: str) -> list[tuple[int, int]]:
    """Returns where each word starts and ends."""
    return [word.span() for word in _WORD.finditer(text)]


def joined(text: str) -> str:
    """Returns the words with one space between them, so every library splits them alike."""
    return " ".join(split(text))


def sentences(text: str) -> list[str]:
    """Returns each sentence that has words, as `joined` gives it."""
    return list(filter(None, map(joined, _SENTENCE_END.split(text))))


def written_sentences(text: str) -> list[str]:
    """Cuts a text after each line, and each ".", "!" or "?" before a space. Nothing is dropped."""
    ends = (end.end() for end in _WRITTEN_END.finditer(text))
    return [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]
