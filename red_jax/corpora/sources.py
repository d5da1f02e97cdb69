"""A source is a corpus's name, a file, a folder, a hub data set or a prepared TFDS dataset."""

import collections
import functools
import hashlib
import json
import pathlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from red_jax import errors, records
from red_jax.corpora import (
    benchmarks,
    dataset,
    downloads,
    headings,
    hub,
    jsonl,
    preferences,
    splits,
    starter,
    studies,
)
from red_jax.corpora.origins import Origins
from red_jax.corpora.readers import formats, source_file
from red_jax.corpora.summary import Summary
from red_jax.system import folders, hub_files, storage, table_limits, text_files

NAMES = (*starter.NAMES, *downloads.CORPORA)

# Raise this whenever the same files would give other dialogues, so that no stale stage is reused.
READER_VERSION = 3
_NOT_DATA = re.compile(
    r"readme|licen[cs]e|~\$|labels\.txt$"
    r"|(state|dataset_(dict|infos?))\.json$|cache-.*\.arrow$",  # From Hugging Face `datasets`.
    re.IGNORECASE,
)

_Open = Callable[..., source_file.SourceFile]


def read(
    source: str,
    columns: Mapping[str, str] | None = None,
    counts: collections.Counter[str] | None = None,
    *,
    summary: Summary | None = None,
    skip_oversized: bool = False,
    origins: Origins | None = None,
    split_by: records.SplitBy = "opening",
    pairs: bool = False,
) -> Iterator[records.Dialogue]:
    """Yields the source's dialogues in order, counting each skipped or repaired record by reason.

    `columns` gives any heading that is not a usual one, as in `{"prompt": "Worry"}`.
    The keyword-only arguments serve our own commands, and are not public.
    """
    is_checked = summary is not None and source not in NAMES
    summary = summary or Summary()
    counts = summary.counts = summary.counts if counts is None else counts
    named = headings.chosen(columns)
    open_file = functools.partial(
        source_file.SourceFile,
        columns={} if source in NAMES else named,
        counts=counts,
        summary=summary,
        skip_oversized=skip_oversized,
        origins=None if source in NAMES else origins,
        split_by="id" if source in NAMES else split_by,  # A named corpus keeps its splits.
        pairs=pairs,
    )
    is_empty = True
    dialogues = _dialogues(source, open_file, summary, split_by, pairs)
    for dialogue in table_limits.within_memory(source, dialogues):
        is_empty = False
        summary.sizes[dialogue.split] += 1
        if is_checked:
            summary.check(dialogue)
        yield dialogue
    if is_empty:
        skipped = "".join(f" {reason.capitalize()}: {n}." for reason, n in counts.items())
        raise errors.UserError(
            f"{source} is empty: it holds no dialogues.{skipped} Give a file, or a folder of "
            f"files ({', '.join(formats.SUFFIXES)}), with at least one."
        )


def fingerprint(
    source: str,
    columns: Mapping[str, str] | None = None,
    *,
    split_by: records.SplitBy = "opening",
    reader: int = READER_VERSION,
) -> str:
    """Returns a digest of all that decides what `read` yields, wherever the files are kept.

    With an earlier `reader`, it is the digest that a release with that reader gave.
    """
    if source in NAMES:  # Every reader so far has given the same dialogues for these.
        reader = 1
    content: dict[str, Any]
    if source in downloads.CORPORA:
        content = downloads.checksums(downloads.CORPORA[source])
        if benchmarks.has_official_split(source, split_by):
            content["split"] = storage.checksum(benchmarks.OFFICIAL_SPLIT)
        elif source == benchmarks.ESCONV:  # The same files, named as a folder, are read otherwise.
            content["layout"] = source
    elif source in starter.FILES:
        content = {file: storage.checksum(starter.path(file)) for file in starter.FILES[source]}
    else:
        root = starter.V1_FOLDER if source == starter.V1 else _existing(source, split_by)
        if study := studies.find(root):  # Its file changes whenever a rater is active.
            rated = [
                *preferences.read_study(study, pairs=True),
                *preferences.read_study(study, pairs=False),
            ]
            content = {"study": storage.fingerprint(list(map(jsonl.to_json, rated)))}
        elif root.is_file():
            content = {root.suffix.lower(): storage.checksum(root)}
        else:
            stored = dataset.find(root)
            files = dataset.files(stored) if stored else _data_files(root, collections.Counter())
            if reader == 1 and not stored:  # It read neither compressed files nor Arrow's.
                newer = (".parquet", ".arrow", *text_files.COMPRESSED)
                files = [path for path in files if path.suffix.lower() not in newer]
            content = {_name(path, stored or root): storage.checksum(path) for path in files}
        if split_by == "opening" and source != starter.V1:
            content = {"files": content, "held out": held_out(source)}
    described = json.dumps([reader, headings.chosen(columns), content], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


def fingerprints(**reading: Any) -> Iterator[str]:
    """Yields the `fingerprint` that each release has given, the newest first."""
    return (fingerprint(**reading, reader=reader) for reader in range(READER_VERSION, 0, -1))


def held_out(source: str) -> records.Split | None:
    """Returns the split that a source is named for, as `test.csv` is, unless that is `train`."""
    if source in NAMES:
        return None
    root = _existing(source)
    files = [root] if root.is_file() else _data_files(root, collections.Counter())
    # The folder around a file does not count, since `dev` and `tests` hold all sorts of files.
    names = {splits.within(path.name) or splits.named(root.name) for path in files}
    return names.pop() if names in ({"validation"}, {"test"}) else None


def licence(source: str) -> str:
    """Returns one line of credit and licence, for the card of a model trained on the source."""
    if source in downloads.CORPORA:
        return downloads.CORPORA[source].licence
    if source in starter.NAMES:
        return "red_jax's starter corpus: invented, model-written and model-labelled dialogues."
    if source.startswith(hub_files.PREFIX):
        return f"{source}: see its card on the Hugging Face hub for its credit and licence."
    name = pathlib.Path(source).expanduser().resolve().name
    return f"{name}: supplied by whoever trained this model; its licence is not known to red_jax."


def _dialogues(
    source: str, open_file: _Open, summary: Summary, split_by: records.SplitBy, pairs: bool
) -> Iterator[records.Dialogue]:
    if pairs and (source in NAMES or dataset.find(_existing(source, split_by))):
        raise errors.UserError(
            f"{source} has no rejected replies. Set config.data.source to a file with the fields "
            "`chosen` and `rejected`, or to a rating study."
        )
    if source in downloads.CORPORA:
        files = downloads.fetch(downloads.CORPORA[source])
        if source == benchmarks.ESCONV:
            return benchmarks.read_esconv(files)
        if source == benchmarks.LEND_AN_EAR:
            return benchmarks.read_lend_an_ear(*files)
        found = _read_folder(files[0].parent, files, open_file)
        is_official = benchmarks.has_official_split(source, split_by)
        return benchmarks.with_official_split(found) if is_official else found
    if source in starter.FILES:
        return starter.read(source)
    if source == starter.V1:
        return _read_folder(starter.V1_FOLDER, sorted(starter.V1_FOLDER.glob("*.jsonl")), open_file)
    root = _existing(source, split_by)
    if study := studies.find(root):
        return preferences.read_study(study, pairs=pairs)
    if root.is_dir() and (stored := dataset.find(root)):
        return dataset.read(stored)
    files = [root] if root.is_file() else _data_files(root, summary.counts)
    whole = held_out(source) if split_by == "opening" else None
    if root.is_file():
        return formats.read([open_file(root, split=whole)])
    return _read_folder(root, files, open_file, whole)


def _read_folder(
    root: pathlib.Path,
    files: Sequence[pathlib.Path],
    open_file: _Open,
    whole: records.Split | None = None,
) -> Iterator[records.Dialogue]:
    named = splits.of_parts([path.relative_to(root).parts for path in files])
    return formats.read(
        [
            open_file(path, id_prefix=f"{_name(path, root)}:", split=split or whole)
            for path, split in zip(files, named, strict=True)
        ]
    )


@functools.cache  # A source is read several times, and copied once.
def _local(source: str, split_by: records.SplitBy) -> pathlib.Path:
    if not str(source).startswith(hub_files.PREFIX):
        return folders.local(source)
    packed = [f"{kind}{ending}" for kind in formats.SUFFIXES for ending in text_files.COMPRESSED]
    # The runs that were stored with splits by id also read all of a data set's configs together.
    return hub.fetch(source, [*formats.SUFFIXES, *packed], all_configs=split_by == "id")


def _existing(source: str, split_by: records.SplitBy = "opening") -> pathlib.Path:
    path = _local(source, split_by)
    if source and (path.is_file() or path.is_dir()):
        return path
    if source and path.exists():
        raise errors.UserError(f"{source} is a pipe or a device. Save it to a file, and name that.")
    hint = errors.suggest(str(source).lower(), NAMES)
    raise errors.UserError(f"There is no file, folder or corpus named {str(source)!r}. {hint}")


def _data_files(root: pathlib.Path, counts: collections.Counter[str]) -> list[pathlib.Path]:
    files = []
    for path in sorted(root.rglob("*")):
        if any(part.startswith(".") for part in path.relative_to(root).parts):
            continue
        if path.is_dir():
            counts.update(["links to folders skipped"] * path.is_symlink())
        elif text_files.suffix(path) in formats.SUFFIXES and not _NOT_DATA.match(path.name):
            files.append(path)
        else:
            counts["files that are not data skipped"] += 1
    return files


def _name(path: pathlib.Path, root: pathlib.Path) -> str:
    return path.relative_to(root).as_posix()
