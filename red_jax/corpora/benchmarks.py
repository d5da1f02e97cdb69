"""ESConv, EmpatheticDialogues and Lend-an-Ear, read as the published work on them reads them."""

import csv
import dataclasses
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence

from red_jax import errors, records
from red_jax.corpora import jsonl, splits
from red_jax.system import text_files

ESCONV, OFFICIAL = "esconv", "empathetic_dialogues_official"
LEND_AN_EAR = "lend_an_ear"
# The ids of the published validation and test dialogues. All others are training data.
OFFICIAL_SPLIT = pathlib.Path(__file__).with_name("official_split.tsv")


def read_esconv(files: Sequence[pathlib.Path]) -> Iterator[records.Dialogue]:
    """Makes a turn of each message, with the supporter's strategy as its intent."""
    for path in files:
        for number, line in text_files.lines(path):
            with errors.located(f"{path}, line {number}"):
                given = jsonl.loads(line)
                try:
                    said = [
                        {
                            "role": m["speaker"],
                            "text": m["text"].strip(),
                            "intent": m.get("strategy"),
                        }
                        for m in given["dialog"]
                    ]
                    about = {"situation": given["situation"].strip(), "turns": said}
                except (AttributeError, KeyError, TypeError):
                    raise errors.UserError("It is not ESConv's layout. Fetch it again.") from None
                about |= {"red_jax_format": 2, "split": splits.named(path.stem)}
                yield jsonl.from_json(about, f"{path.stem}:{number}")


def read_lend_an_ear(path: pathlib.Path) -> Iterator[records.Dialogue]:
    """People play the supporter, and a language model the seeker. It is all for testing."""
    for row in csv.DictReader(text_files.all_lines(path)):
        with errors.located(str(path)):
            if not (name := row.get("conversation_id")) or not (
                text := row.get("full_conversation")
            ):
                raise errors.UserError("It is not Lend-an-Ear's layout. Fetch it again.")
            _, *parts = re.split(r"(?m)^(Seeker|Supporter):", text)
            said = zip(parts[::2], parts[1::2], strict=True)
            turns = [{"role": role.lower(), "text": own.strip()} for role, own in said]
            yield jsonl.from_json({"split": "test", "turns": turns}, name)


def has_official_split(source: str, split_by: records.SplitBy) -> bool:
    """Models that were stored with a split of EmpatheticDialogues by id are still tested on it."""
    return source == OFFICIAL or (source == "empathetic_dialogues" and split_by != "id")


def with_official_split(dialogues: Iterable[records.Dialogue]) -> Iterator[records.Dialogue]:
    """Puts each of EmpatheticDialogues' dialogues in the split that its authors published."""
    held_out = dict(map(str.split, OFFICIAL_SPLIT.read_text("utf-8").splitlines()))
    for dialogue in dialogues:
        split = splits.named(held_out.get(dialogue.id, "")) or "train"
        yield dataclasses.replace(dialogue, split=split)
