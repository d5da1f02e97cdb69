"""The corpus stage: reads any source once, checks all of it, and stores it as a TFDS dataset."""

import array
import collections
import dataclasses
import itertools
import pathlib
import shutil
from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from typing import Any

from red_jax import errors
from red_jax.config import settings
from red_jax.corpora import dataset, seen, sources, summary, text
from red_jax.pipeline import cache
from red_jax.records import Dialogue
from red_jax.runtime import hosts
from red_jax.system import storage

_INTENT = "intent: "


@dataclasses.dataclass(frozen=True)
class Corpus:
    source: str
    fingerprint: str
    folder: pathlib.Path
    counts: collections.Counter[str]  # Of dialogues and turns, by kind.
    pairs: bool = False  # Whether each dialogue ends with a chosen and a rejected reply.

    def dialogues(self) -> Iterator[Dialogue]:
        return dataset.read(self.folder / "dataset")

    def sample(self, size: int = 2000) -> Iterator[Dialogue]:
        """Yields an even spread of the training dialogues, which may be sorted by topic."""
        training = (dialogue for dialogue in self.dialogues() if dialogue.split == "train")
        return itertools.islice(training, 0, None, 1 + self.counts["train dialogues"] // size)

    @property
    def intents(self) -> tuple[str, ...]:
        """The names of the corpus's own intents, if it has any."""
        return tuple(sorted(k.removeprefix(_INTENT) for k in self.counts if k.startswith(_INTENT)))


def prepare(
    data: settings.Source, pairs: bool = False, key: Mapping[str, Any] | None = None
) -> Corpus:
    """Reads the source, unless the cache has it from this reader, or under another `key`."""

    def build(folder: pathlib.Path) -> None:
        found, prompts = summary.Summary(), array.array("Q")
        counts: collections.Counter[str] = collections.Counter()
        dialogues = sources.read(**data.reading(), summary=found, skip_oversized=True, pairs=pairs)
        shutil.rmtree(folder / "dataset", ignore_errors=True)
        dataset.write(_counted(dialogues, counts, prompts), folder / "dataset")
        if sources.fingerprint(**data.reading()) != fingerprint:
            raise errors.UserError(f"{data.source} changed while it was read. Run this again.")
        if not counts["train dialogues"] and (split := sources.held_out(data.source)):
            raise errors.UserError(
                f"{data.source} is named for the {split} split, so it is not trained on. Name the "
                "folder that has the training files too. If it is training data, rename it."
            )
        seen.write(folder, prompts)
        report = {"census": counts, "lines": found.lines(), "warnings": found.warnings()}
        storage.write_json(folder / "report.json", report)

    fingerprint = hosts.from_leader(lambda: sources.fingerprint(**data.reading()))
    key = key or {"source": fingerprint, "reader": sources.READER_VERSION}
    folder = cache.stage("corpus", {**key, **({"pairs": True} if pairs else {})}, build)
    report = storage.read_json(folder / "report.json")
    summary.log(report.get("lines", ()), report.get("warnings", ()), f"{data.source}: ")
    return Corpus(data.source, fingerprint, folder, collections.Counter(report["census"]), pairs)


def _counted(
    dialogues: Iterable[Dialogue], counts: collections.Counter[str], prompts: MutableSequence[int]
) -> Iterator[Dialogue]:
    """Counts what later stages check before any training, and hashes the training prompts."""
    for dialogue in dialogues:
        if dialogue.split == "train":
            prompts.extend(seen.prompts(dialogue.turns))
        counts["dialogues"] += 1
        counts[f"{dialogue.split} dialogues"] += 1
        counts["dialogues with a situation"] += dialogue.situation is not None
        for index, turn in enumerate(dialogue.turns):
            if turn.intent:
                counts[_INTENT + turn.intent] += 1
            counts["turns with a numeral placeholder"] += text.NUMERAL in turn.text
            if dialogue.split == "train":
                responds = turn.role == "listener"
                counts["turns with a label"] += turn.label is not None
                counts["listener turns with empathy levels"] += (
                    responds and turn.empathy is not None
                )
                counts["listener turns that answer a speaker"] += responds and index > 0
        yield dialogue
