"""The corpus stage: reads any source once, checks all of it, and stores it as a TFDS dataset."""

import array
import collections
import dataclasses
import functools
import logging
import pathlib
import shutil
from collections.abc import Collection, Iterable, Iterator, MutableSequence

from red_jax import errors
from red_jax.config import settings
from red_jax.corpora import dataset, seen, sources, summary, text
from red_jax.pipeline import cache
from red_jax.records import Dialogue
from red_jax.runtime import hosts
from red_jax.system import storage

_LOG = logging.getLogger(__name__)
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

    @property
    def intents(self) -> tuple[str, ...]:
        """The names of the corpus's own intents, if it has any."""
        return tuple(sorted(k.removeprefix(_INTENT) for k in self.counts if k.startswith(_INTENT)))


def prepare(data: settings.Source, begun_on: Collection[str] = (), pairs: bool = False) -> Corpus:
    """Reads the source, unless this reader has done so before.

    `begun_on` holds the fingerprints of a work folder's corpora. If an earlier reader gave one of
    them for these same files, the run goes on with the dialogues that it stored.
    """

    def identify(reader: int = sources.READER_VERSION) -> str:
        return sources.fingerprint(**data.reading(), reader=reader)

    def build(folder: pathlib.Path) -> None:
        found, prompts = summary.Summary(), array.array("Q")
        counts: collections.Counter[str] = collections.Counter()
        dialogues = sources.read(**data.reading(), summary=found, skip_oversized=True, pairs=pairs)
        shutil.rmtree(folder / "dataset", ignore_errors=True)
        dataset.write(_counted(dialogues, counts, prompts), folder / "dataset")
        if identify() != now:
            raise errors.UserError(f"{data.source} changed while it was read. Run this again.")
        if not counts["train dialogues"] and (split := sources.held_out(data.source)):
            raise errors.UserError(
                f"{data.source} is named for the {split} split, so it is not trained on. Name the "
                "folder that has the training files too. If it is training data, rename it."
            )
        seen.write(folder, prompts)
        report = {"census": counts, "lines": found.lines(), "warnings": found.warnings()}
        storage.write_json(folder / "report.json", report)

    fingerprint = now = hosts.from_leader(identify)
    inputs: dict[str, str | int] = {"source": now, "reader": sources.READER_VERSION}
    for reader in range(1, sources.READER_VERSION) if begun_on and now not in begun_on else ():
        if (earlier := hosts.from_leader(functools.partial(identify, reader))) in begun_on:
            fingerprint = earlier
            stored: dict[str, str | int] = {"source": earlier}
            stored |= {"reader": reader} if reader > 1 else {}
            outcome = "the cache no longer has its dialogues. They are reread, and may differ"
            if cache.is_done("corpus", stored):
                inputs = stored
                outcome = "it goes on with the dialogues that it read. A new --workdir rereads them"
            _LOG.warning("An earlier release read %s for this run, and %s.", data.source, outcome)

    folder = cache.stage("corpus", inputs | ({"pairs": True} if pairs else {}), build)
    report = storage.read_json(folder / "report.json")
    lines, warnings = (
        [f"{data.source}: {line}" for line in report.get(key, ())] for key in ("lines", "warnings")
    )
    summary.log(lines, warnings)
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
