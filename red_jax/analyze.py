"""Describes a corpus as the paper describes RED: its size, labels, empathy levels and topics.

python -m red_jax.analyze --input=empathetic_dialogues --model=runs/ed --output=reports/ed
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

import red_jax
from red_jax import cli, errors, records
from red_jax.checkpoints import saved_model
from red_jax.cli import input_source
from red_jax.corpora import jsonl
from red_jax.evaluation.analysis import report, statistics
from red_jax.evaluation.reports import folder, page
from red_jax.system import storage

_INPUT = flags.DEFINE_string("input", None, "A corpus's name, a file or a folder.")
_COLUMNS = flags.DEFINE_list("columns", [], input_source.COLUMNS_HELP)
_OUTPUT = flags.DEFINE_string("output", None, "The folder for the report.")
_MODEL = flags.DEFINE_string("model", None, "A saved model, to fill in missing labels and levels.")
_BY = flags.DEFINE_string("by", None, "A column, such as a topic, whose groups are compared.")
_ENCODER = flags.DEFINE_string(
    "encoder", None, "A sentence encoder's hub name or folder; empty for none. By default, MiniLM."
)
_THRESHOLDS = flags.DEFINE_list("thresholds", ["0.85"], "Cosine thresholds for topic clusters.")
_TOPIC_PROMPTS = flags.DEFINE_integer(
    "topic_prompts", 100_000, "The most prompts to cluster, or 0 for all.", 0
)
_FILES = ("statistics.json", "report.html")
_CHUNK = 1024


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if not (_INPUT.value and _OUTPUT.value):
        raise errors.UserError("Give --input and --output.")
    thresholds = _thresholds(_THRESHOLDS.value)
    page.plotly()
    output = folder.check_output(_OUTPUT.value, _FILES, statistics.FORMAT, [_INPUT.value])
    saved = saved_model.find(_MODEL.value) if _MODEL.value else None
    source = input_source.validate(_INPUT.value, _COLUMNS.value)
    names: list[str] = []
    if _BY.value:
        source, names = input_source.grouped(_INPUT.value, _COLUMNS.value, _BY.value)

    # JAX takes seconds to import, so the flags are checked first.
    from red_jax.inference import embedding
    from red_jax.runtime import hardware

    hardware.prepare_process()
    encoder = embedding.find(_ENCODER.value, hardware.detect())
    about = {"format": statistics.FORMAT, "source": _INPUT.value, "model": _MODEL.value}
    search: statistics.TopicSearch | errors.Missing
    if _ENCODER.value == "":
        encoder = errors.Missing("They need a sentence encoder. Leave out --encoder=, or name one.")
    if isinstance(encoder, errors.Missing):
        search, about["encoder"] = encoder, None
    else:
        search = statistics.TopicSearch(encoder.sentences, thresholds, _TOPIC_PROMPTS.value)
        about["encoder"] = encoder.name
    groups = statistics.Groups()

    def grouped() -> Iterator[records.Dialogue]:
        for number, dialogue in enumerate(_labelled(source, saved)):
            if names:
                groups.add(names[number], dialogue)
            yield dialogue

    about |= {"notice": saved and saved.labeller_notice(), "by": _BY.value}
    found: dict[str, Any] = about | statistics.gather(grouped(), search)
    found["groups"] = groups.figures()
    with folder.replace(output, _FILES, statistics.FORMAT) as new:
        storage.write_json(new / _FILES[0], found)
        storage.write_text(new / _FILES[1], report.render(found))
    log = logging.getLogger("red_jax")
    for name, reason in found["missing"].items():
        log.warning("Left out: %s. %s", name, reason)
    log.info("Wrote %s, and statistics.json beside it.", output / _FILES[1])


def _thresholds(given: Sequence[str]) -> list[float]:
    try:
        thresholds = sorted({float(one) for one in given})
    except ValueError:
        thresholds = []
    if not thresholds or not all(0 < one < 1 for one in thresholds):
        raise errors.UserError("Write --thresholds as cosines between 0 and 1, as in 0.75,0.85.")
    return thresholds


def _labelled(
    source: input_source.ValidatedSource, saved: saved_model.SavedModel | None
) -> Iterator[records.Dialogue]:
    model = red_jax.load(saved.folder) if saved else None
    for chunk in source.chunks("analyze", _CHUNK):
        yield from (jsonl.from_json(one, "") for one in model.label(chunk)) if model else chunk


if __name__ == "__main__":
    cli.run(main)
