"""The TFDS builder of RED, the Reddit Emotional Distress corpus."""

import contextlib
import pathlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import tensorflow_datasets as tfds

from red_jax import records
from red_jax.corpora import builder, dataset
from red_jax.system import progress, storage

from . import curation, grouping, inputs, local, messages, report
from .rules import CONFIGS, Rules

if TYPE_CHECKING:
    from .cluster import Cluster

REPORT = "report.json"

_DESCRIPTION = """\
Dialogues between people in distress and those who answer them, curated from Reddit's support
communities. Usernames and Reddit's ids are removed, but a search for the text can still find its
writer. For research only: do not publish it.
"""
_CITATION = """\
@misc{yeh_distress_support,
  title  = {Empathetic Response Generation for Distress Support},
  author = {Yeh, Chun-Hung and Welivita, Anuradha and Pu, Pearl},
}
"""


class Red(builder.DialogueBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds RED from `source`, a file, a folder or a glob, or else from TFDS's `manual_dir`."""

    # TFDS reuses a prepared dataset of the same version, so a change of the rules needs a new one.
    VERSION = tfds.core.Version("1.1.0")
    SUPPORTED_VERSIONS: ClassVar = [tfds.core.Version("1.0.0")]  # It can be read, but not built.
    RELEASE_NOTES: ClassVar = {
        "1.0.0": "The first version.",
        "1.1.0": "Leaves out records that were deleted later, and turns with a slur or an insult.",
    }
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=name, description=about) for name, about in CONFIGS.items()
    ]
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Put Reddit dumps of posts and comments, or the RED authors' files, in `manual_dir`.
    """

    def __init__(
        self,
        *,
        source: str | None = None,
        rules: Rules | None = None,
        engine: "local.Local | Cluster | None" = None,
        **options: Any,
    ) -> None:
        rules = rules or Rules()
        super().__init__(**{"config": rules.config, **options})
        self._source, self._engine = source, engine or local.Local()
        self._rules = rules.replace(config=self.builder_config.name)
        self.profane: list[tuple[float, str]] = []  # The score and text of each profane turn.

    def _info(self) -> builder.OfflineInfo:
        return self._describe(
            description=_DESCRIPTION,
            citation=_CITATION,
            homepage="https://github.com/yehchunhung/EPIMEED",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        folder, engine = pathlib.Path(self.data_dir), self._engine
        source = str(self._source or dl_manager.manual_dir)
        files, others = inputs.recognise(source, engine.list_files, engine.open_file)
        summary = report.Report(self._rules, files, others)
        with contextlib.closing(engine.run(files, self._rules, folder)) as outcomes:
            by_post = grouping.by_key(_keyed(outcomes, summary), folder)
            # Multi-party dialogues have a turn for each of several listeners, which reading joins.
            splits = dataset.spool(
                _without_leaks(by_post, summary), folder, separate_messages=False
            )
        if not splits:
            raise summary.why_empty()
        storage.write_json(folder / REPORT, summary.to_json())
        self.profane = sorted(summary.profane)
        return {
            name: self._generate_examples(
                progress.track(f"Writing {name}", summary.splits[name], "dialogues", split)
            )
            for name, split in splits.items()
        }


def _keyed(
    outcomes: Iterable[curation.Outcome], summary: report.Report
) -> Iterator[messages.Keyed]:
    for outcome in outcomes:
        summary.add(outcome)
        yield from outcome.curated


def _without_leaks(
    by_post: Iterable[list[bytes]], summary: report.Report
) -> Iterator[records.Dialogue]:
    """Yields the dialogues in an order that neither the input nor the engine can change.

    A post's text decides its split, unless the source has splits of its own. If those share a
    post, it stays only in the last of train, validation and test.
    """
    for group in by_post:
        same_post = [curation.unpack(packed) for packed in sorted(group)]
        split = max((one.dialogue.split for one in same_post), key=records.SPLITS.index)
        for one in same_post:
            if one.dialogue.split == split:
                summary.keep(one)
                yield one.dialogue
            else:
                summary.dropped["post also in a later split"] += one.size
