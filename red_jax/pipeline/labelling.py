"""The labelling stage: fills in what each turn lacks, a shard at a time, so that it can resume."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from red_jax.checkpoints import parts
from red_jax.corpora import jsonl
from red_jax.features.featuriser import Ranker
from red_jax.inference import labellers
from red_jax.inference.network import Network
from red_jax.pipeline import cache
from red_jax.pipeline import corpus as corpus_lib
from red_jax.records import Dialogue, Empathy
from red_jax.runtime import hosts
from red_jax.runtime.hardware import Hardware
from red_jax.system import folders, progress, storage, streams

_SHARD = 1024


@dataclasses.dataclass(frozen=True)
class Dialogues:
    """Dialogues that a network can learn from, and a fingerprint of where they came from."""

    fingerprint: str
    read: Callable[[], Iterator[Dialogue]]
    rank: Ranker | None = None


@dataclasses.dataclass(frozen=True)
class Labellers:
    """The two trained labellers. Each is loaded when first needed, which may be never."""

    folder: pathlib.Path
    hardware: Hardware

    def fingerprint(self) -> str:
        return storage.fingerprint(
            [parts.fingerprint(self.folder / kind) for kind in ("emobert", "epitome")]
        )

    @functools.cached_property
    def _emobert(self) -> labellers.EmoBert:
        return labellers.EmoBert(Network.load(self.folder / "emobert", self.hardware))

    @functools.cached_property
    def _epitome(self) -> labellers.Epitome:
        return labellers.Epitome(Network.load(self.folder / "epitome", self.hardware))

    def classify(self, texts: Sequence[str]) -> list[str]:
        return self._emobert(texts)

    def rank(self, texts: Sequence[str]) -> list[list[str]]:
        return self._emobert.rank(texts)

    def judge(self, posts: Sequence[str], responses: Sequence[str]) -> list[Empathy]:
        return self._epitome(posts, responses)


def label(corpus: corpus_lib.Corpus, models: Labellers, *, again: bool) -> Dialogues:
    def build(folder: folders.Folder) -> None:
        loaded = dataclasses.replace(models)  # A copy, so that their weights are freed after.

        def fill(shard: tuple[int, list[Dialogue]]) -> str:
            filled = labellers.label(shard[1], loaded.classify, loaded.judge, again=again)
            return "".join(jsonl.dumps(dialogue) + "\n" for dialogue in filled)

        done = hosts.from_leader(lambda: [int(path.stem) for path in folder.path.glob("*.jsonl")])
        shards = enumerate(streams.chunks(corpus.dialogues(), _SHARD))
        waiting = (shard for shard in shards if shard[0] not in done)
        total = corpus.counts["dialogues"]
        start = min(total, _SHARD * len(done))
        with progress.meter("labelling", total, "dialogues", initial=start) as shown:
            for (number, dialogues), lines in hosts.map_across_hosts(fill, waiting):
                if hosts.is_leader():
                    storage.write_text(folder.path / f"{number:06}.jsonl", lines)
                    folder.push()
                shown.update(len(dialogues))

    inputs = {"corpus": corpus.fingerprint, "labellers": models.fingerprint(), "again": again}
    inputs |= {"pairs": True} if corpus.pairs else {}
    # A run from a release whose key had no precision keeps the labels that it began with.
    if not cache.is_done("labelling", inputs):
        inputs["precision"] = np.dtype(models.hardware.dtype).name
    folder = cache.joint_stage("labelling", inputs, build)

    def read() -> Iterator[Dialogue]:
        for shard in sorted(folder.glob("*.jsonl")):
            yield from jsonl.read(shard)

    return Dialogues(storage.fingerprint(inputs), read, models.rank)
