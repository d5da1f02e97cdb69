"""The model card of an exported decoder. Its text is in `card.jinja`."""

import json
import pathlib
import re

import jinja2

import red_jax
from red_jax import labels
from red_jax.checkpoints import parts, saved_model
from red_jax.corpora import sources, text
from red_jax.exporting import safetensors_files
from red_jax.exporting.source import Source
from red_jax.features.chat_format import USUAL_LEVEL, usual_intent
from red_jax.features.chat_tokenizer import Message
from red_jax.records import Turn
from red_jax.system import provenance

_SAID, _SITUATION = "My cat died today.", "Situation: I have lost a pet."
_LABELS = ("sad", "devastated", "lonely")
_WITHOUT_CARD = """\
## What it learned from

The licences of the data and of the starting weights apply to this model too. Labels that the corpus
lacked were model-labelled.

It started from `{start}`, and was trained on {corpus}"""


def write(source: Source, format: str) -> str:
    """Returns the card, with what the saved model says of its data, licences and provenance."""
    featuriser, intent = source.featuriser(), usual_intent(source.part.spec.features.intents)
    template = pathlib.Path(__file__).with_name("card.jinja").read_text("utf-8")
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        source=source,
        format=format,
        base=safetensors_files.base(source) if format == "peft" else None,
        features=featuriser.features,
        messages=_example(source),
        intent=intent,
        level=USUAL_LEVEL,
        line=featuriser.controls_text(intent, USUAL_LEVEL),
        labels=labels,
        numeral=text.NUMERAL,
        quoted=lambda value: json.dumps(value, ensure_ascii=False),
        version=red_jax.__version__,
        step=parts.best_step(source.saved.part("generator")).name,
        manifest=saved_model.EXPORTED,
        origins=provenance.without_local_paths(_origins(source.saved)),
    )


def _example(source: Source) -> list[Message]:
    featuriser = source.featuriser()
    ranked = list(dict.fromkeys([*_LABELS, *labels.LABELS]))
    prefix = " ".join(ranked[: featuriser.features.label_prefix])
    situation = [_SITUATION] * featuriser.features.situation
    if source.is_format_2:
        first, *later = *situation, _SAID
        return [{"role": "user", "content": one} for one in (prefix + first, *later)]
    return featuriser.messages([Turn("speaker", _SAID)], [prefix] * bool(prefix) + situation)


def _origins(saved: saved_model.SavedModel) -> str:
    """Copies the saved card's sections, but for the one on the screens."""
    path = saved.folder / saved_model.CARD
    if saved.folder.name == saved_model.BEST and not path.exists():  # In a work folder.
        path = saved.folder.with_name(saved_model.FINAL) / saved_model.CARD
    card = path.read_text("utf-8") if path.exists() else ""  # An unfinished run has none.
    sections = re.split(r"^(?=## )", card, flags=re.MULTILINE)[1:]
    if kept := "".join(one for one in sections if not one.startswith("## Safety")):
        return kept.strip()
    corpus = sources.licence(saved.config["data"]["source"])
    return _WITHOUT_CARD.format(start=saved.config["model"]["init_from"], corpus=corpus)
