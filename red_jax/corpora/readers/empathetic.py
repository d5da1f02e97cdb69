"""The layouts of EmpatheticDialogues (Rashkin et al. 2019) and EmpatheticIntents."""

import re
from collections.abc import Iterator

from red_jax import errors, labels, records
from red_jax.corpora.readers import rows, source_file, tables
from red_jax.system import text_files

ANNOTATED_HEADINGS = ("Dialog_ID", "Type", "Actor", "Text")
OFFICIAL_HEADINGS = ("conv_id", "utterance_idx", "speaker_idx", "utterance")
INTENT_LINE = re.compile(r"\s*(\d{1,9})\s*<SEP>(.*)")


def read_annotated(file: source_file.SourceFile, table: tables.Table) -> Iterator[records.Dialogue]:
    """Reads the labelled layout of Welivita and Pu (2020), whose situations are not turns."""
    kind = [cell.lower() for cell in table.header.cells].index("type")

    def is_utterance(row: tables.Row) -> bool:
        is_situation = str(row.cells[kind]).lower() == "situation"
        file.count("descriptions of the situation skipped", is_situation)
        return not is_situation

    return rows.read(file, table._replace(rows=filter(is_utterance, table.rows)))


def read_official(file: source_file.SourceFile, table: tables.Table) -> Iterator[records.Dialogue]:
    """Reads the official layout, which is not CSV: quotes are text, and commas are `_comma_`."""
    if table.is_unquoted and not _is_csv(file):
        table = tables.from_text(file, quoted=False) or table

    def utterances() -> Iterator[tables.Row]:
        for place, (dialogue, turn, text) in table.select("conv_id", "utterance_idx", "utterance"):
            if not turn.isdecimal():
                raise file.error(place, "`utterance_idx` is not a number. Is the row complete?")
            # `speaker_idx` numbers the crowd worker, not the role.
            role = "speaker" if int(turn) % 2 else "listener"
            yield tables.Row(place, [dialogue, turn, role, text.replace("_comma_", ",")])

    header = tables.Row(table.header.place, ["conv_id", "utterance_idx", "role", "utterance"])
    return rows.read(file, tables.Table(header, utterances()))


def _is_csv(file: source_file.SourceFile) -> bool:
    """Tells a copy that was saved again. Quotes in the published files break or swallow rows."""
    table = tables.from_text(file.uncounted())
    try:
        return not any("\nhit:" in "".join(row.cells) for row in (table.rows if table else ()))
    except errors.UserError:
        return False


def read_intents(file: source_file.SourceFile) -> Iterator[records.Dialogue]:
    """Reads EmoBERT's data, `label number <SEP> text`, as dialogues of one turn."""
    for number, line in text_files.lines(file.path):
        place = f"line {number}"
        match = INTENT_LINE.fullmatch(line)
        if not match or int(match[1]) >= len(labels.LABELS):
            raise file.error(
                place,
                f"Write `NUMBER <SEP> TEXT`, with a label from 0 to {len(labels.LABELS) - 1}.",
            )
        fields = {"text": match[2].strip(), "label": labels.LABELS[int(match[1])]}
        yield from file.assemble(place, [source_file.Message(place, fields)])
