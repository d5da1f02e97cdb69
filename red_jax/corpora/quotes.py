"""Turns a rationale's spans into the words that a table shows, and such words into spans."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence

from red_jax import records

_MIN_OVERLAP = 0.8  # The share of a rationale's words that an inexact match must cover.
_OFFSETS = re.compile(r"\[(\d{1,6}):(\d{1,6})\]$")


def write(text: str, spans: Iterable[Sequence[int]]) -> str:
    """Returns `sorry | you [25:28]`, with offsets only where the words alone would mislead."""
    parts, after = [], 0
    for start, end in spans:
        words = _shown(text[start:end])
        is_plain = words and not _OFFSETS.search(words) and _at(text, words, after) == (start, end)
        parts.append(words if is_plain else f"{words} [{start}:{end}]".strip())
        after = end
    return " | ".join(parts)


def read(text: str, cell: str, count: Callable[[str], None]) -> tuple[records.Span, ...]:
    """Undoes `write`. Offsets hold only while the text still has the same words there."""
    spans: list[records.Span] = []
    for words in filter(None, map(str.strip, cell.split("|"))):
        if given := _OFFSETS.search(words):
            words, start, end = words[: given.start()].strip(), int(given[1]), int(given[2])
            if start <= end <= len(text) and _shown(text[start:end]) == words:
                spans.append((start, end))
                continue
        spans += find(text, [words], count, spans[-1][1] if spans else 0)
    return tuple(spans)


def find(
    text: str, quotes: Iterable[str], count: Callable[[str], None], after: int = 0
) -> list[records.Span]:
    """Returns the span of each quote that the text has, exactly or nearly."""
    spans: list[records.Span] = []
    for quote in filter(None, quotes):
        if span := _at(text, quote, spans[-1][1] if spans else after):
            spans.append(span)
        elif span := _fuzzy_match(text, quote):
            count("rationales matched to nearly the same words")
            spans.append(span)
        else:
            count("rationales not found in their response skipped")
    return spans


def _shown(words: str) -> str:
    return words.replace("|", " ").strip()


def _at(text: str, quote: str, after: int) -> records.Span | None:
    """Rationales are listed in order, so a repeated phrase is looked for after the last one."""
    if (start := text.find(quote, after)) >= 0 or (start := text.find(quote)) >= 0:
        return start, start + len(quote)
    return None


def _fuzzy_match(response: str, quote: str) -> records.Span | None:
    """Returns the span of the response that has nearly all the quote's words, and few others."""
    words = list(re.finditer(r"\w+", response))
    wanted = re.findall(r"\w+", quote.lower())
    matcher = difflib.SequenceMatcher(None, [w[0].lower() for w in words], wanted, autojunk=False)
    blocks = matcher.get_matching_blocks()[:-1]
    if not blocks:
        return None
    first, last = blocks[0].a, blocks[-1].a + blocks[-1].size - 1
    if sum(block.size for block in blocks) < _MIN_OVERLAP * max(len(wanted), last - first + 1):
        return None
    return words[first].start(), words[last].end()
