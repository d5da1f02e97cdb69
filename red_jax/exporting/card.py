"""The model card of an exported decoder."""

import re

import red_jax
from red_jax import labels
from red_jax.checkpoints import parts, saved_model
from red_jax.corpora import sources
from red_jax.exporting import prompts
from red_jax.system import provenance

MANIFEST = "red_jax.json"  # Under its own name, it would make the folder look like a saved model.
_TEMPLATE = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [red_jax]
---

# A red_jax generator of empathetic replies

**This is an AI model for research, and no substitute for care.** It can be wrong or hurtful. Never
show its output to a person in distress unless someone has read it first.

**red_jax's crisis screen and reply screen are not included.** These weights answer a message about
suicide, self-harm or abuse like any other, and offer no helpline. Nothing checks what they write.
The screens run when red_jax itself loads the saved model that this folder came from.

## Use

```python
from transformers import pipeline

chat = pipeline("text-generation", FOLDER)
messages = [{{"role": "user", "content": "My cat died today."}}]
print(chat(messages)[0]["generated_text"][-1]["content"])
```

{controls}

System messages are left out of the prompt. The model was trained on prompts of up to {length}
tokens, and the template does not cut a longer one. Only the generator is here, so nothing predicts
the controls or reranks the replies, and they differ from red_jax's own.

Exported by red_jax {version} from step {step}, in float32, with any LoRA adapters merged.
`{manifest}` is the saved model's `model.json`: its config, and any record of how it was trained.

{origins}
"""
_CONTROLS = """\
The chat template takes these arguments. Give them to `apply_chat_template`, or to the pipeline as
`tokenizer_encode_kwargs={...}`.
"""
_WITHOUT_CARD = """\
## What it learned from

The licences of the data and of the starting weights apply to this model too. Labels that the corpus
lacked were model-labelled.

It started from `{start}`, and was trained on {corpus}"""


def write(saved: saved_model.SavedModel, part: parts.Part) -> str:
    """Returns the card, with what the saved model says of its data, licences and provenance."""
    sizes, controls = part.spec.architecture, []
    if sizes.label_embedding:
        controls.append(
            f"- `intent`, by default `{prompts.DEFAULT_INTENT}`: one of "
            f"{', '.join(labels.INTENTS)}, or an emotion such as `sad`."
        )
    if sizes.takes_level:
        controls.append(
            f"- `empathy_level`, by default {prompts.DEFAULT_LEVEL}: from 0 to "
            f"{labels.MAX_COMMUNICATION}."
        )
    return _TEMPLATE.format(
        controls="\n".join([_CONTROLS, *controls]) if controls else "It takes no controls.",
        length=part.spec.features.context_length,
        version=red_jax.__version__,
        step=parts.best_step(saved.part("generator")).name,
        manifest=MANIFEST,
        origins=provenance.without_local_paths(_origins(saved)),
    )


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
