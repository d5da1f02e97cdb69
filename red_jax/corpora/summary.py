"""What one reading of a source used, skipped and found doubtful, for the user to check."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping

from red_jax import records
from red_jax.corpora import headings
from red_jax.system import streams

_LOG = logging.getLogger(__name__)
_HTML = re.compile(r"</(p|div|span|a|b|i|em|strong|li)>|<(p|br ?/?)>|&(nbsp|amp|quot|gt|lt|#\d+);")
_SHOWN = 40  # Of names in one line, and of a name's characters.
_SHORTEST_PROMPT = 30  # In characters. Unrelated dialogues share a "Hello, how are you?".


@dataclasses.dataclass
class Summary:
    """The readers fill it in. Its dictionaries without values are ordered sets."""

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    sizes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    encodings: dict[str, None] = dataclasses.field(default_factory=dict)
    mappings: dict[str, None] = dataclasses.field(default_factory=dict)
    unused: dict[str, None] = dataclasses.field(default_factory=dict)
    verdicts: dict[str, None] = dataclasses.field(default_factory=dict)
    doubts: dict[str, None] = dataclasses.field(default_factory=dict)
    for_training: bool = True
    _found: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    _first_split: dict[int, str] = dataclasses.field(default_factory=dict)  # By a text's hash.

    def use(self, fields: Mapping[str, str], unused: Iterable[str]) -> None:
        """Notes which of a file's fields became each of ours, and which became none."""
        self.mappings[", ".join(f"{ours}={name.strip()}" for ours, name in fields.items())] = None
        self.unused |= dict.fromkeys(name.strip() or "(no heading)" for name in unused)

    def check(self, dialogue: records.Dialogue) -> None:
        """Looks for the signs of a misread file, and of test data that is training data too."""
        said = dialogue.turns
        self._found["targets"] += any(turn.role == "listener" or turn.label for turn in said)
        self._found["html"] += any(_HTML.search(turn.text) for turn in said)
        texts = [records.plain(turn.text) for turn in said]
        is_repeat = self._is_in_another_split(hash(tuple(texts)), dialogue.split)
        self._found["dialogues"] += is_repeat
        if said[0].role == "speaker" and len(texts[0]) >= _SHORTEST_PROMPT:
            is_shared = self._is_in_another_split(hash(texts[0]), dialogue.split)
            self._found["prompts"] += is_shared and not is_repeat

    def lines(self) -> list[str]:
        """Returns the counts by split, the mapping, and what was skipped and why."""
        sizes = streams.describe({split: self.sizes[split] for split in records.SPLITS})
        lines = [f"Dialogues by split: {sizes}"]
        lines += [f"Text encoding: {name.removesuffix('-SIG')}" for name in self.encodings]
        lines += [f"Fields used: {mapping}" for mapping in list(self.mappings)[:_SHOWN] if mapping]
        unused = [name for name in self.unused if name not in self.verdicts]
        for title, names in (("that judge replies", [*self.verdicts]), ("not used", unused)):
            if names:
                more = f", and {len(names) - _SHOWN:,} more" * (len(names) > _SHOWN)
                shown = ", ".join(repr(name[:_SHOWN]) for name in names[:_SHOWN])
                lines.append(f"Fields {title}: {shown}{more}")
        counts = self.counts.most_common()
        return lines + [f"{reason[0].upper()}{reason[1:]}: {n:,}" for reason, n in counts if n]

    def warnings(self) -> list[str]:
        found, warnings = self._found, list(self.doubts)
        if self.for_training and "targets" in found and not found["targets"]:
            warnings.append(
                "No replies were found, so every dialogue is a lone prompt. If a field holds the "
                f"replies, {headings.HOW_TO_NAME.format(key='response')}. If one holds whole "
                "dialogues, or says which rows make one, name it as `dialogue`."
            )
        if found["dialogues"]:
            warnings.append(
                f"The same dialogue is in two splits, {found['dialogues']:,} time(s), which "
                "inflates test scores. Remove the copies."
            )
        if found["prompts"]:
            warnings.append(
                f"The same opening message is in two splits, {found['prompts']:,} time(s), with "
                "other replies. Give the dialogues that share one the same id or the same split."
            )
        if found["html"]:
            warnings.append(
                f"The text of {found['html']:,} dialogue(s) has HTML tags or entities. They are "
                "kept, and a model would learn to write them. Remove them first."
            )
        return warnings

    def log(self) -> None:
        log(self.lines(), self.warnings())

    def _is_in_another_split(self, key: int, split: str) -> bool:
        return self._first_split.setdefault(key, split) != split


def log(lines: Iterable[str], warnings: Iterable[str], prefix: str = "") -> None:
    """Prints a summary, which may have been stored."""
    for line in lines:
        _LOG.info("%s%s", prefix, line)
    for warning in warnings:
        _LOG.warning("%s%s", prefix, warning)
