"""The model card that goes with every saved model."""

import pathlib
from collections.abc import Mapping
from typing import Any

import red_jax
from red_jax.checkpoints import parts, saved_model
from red_jax.system import provenance
from red_jax.training import validation

SAFETY = pathlib.Path(red_jax.__file__).parent / "safety" / "card.md"
_TEMPLATE = """\
# A red_jax {task}, size `{size}`

**This is an AI model for research, and no substitute for care.** Even when screened, it can be
wrong or hurtful, and miss a crisis. Never show its output to a person in distress unless someone
has read it first.

Trained with red_jax {version}. Open it with `red_jax.load(FOLDER)`.
`model.json` has the config, the seeds, the libraries' versions and the devices.

| Part | Step | On its validation examples |
|---|---|---|
{figures}

## What it learned from

The licences of the data and of the starting weights apply to this model too. Labels that a corpus
lacked were model-labelled by the two labellers.

{origins}

{safety}"""


def write(saved: saved_model.SavedModel) -> str:
    """Returns the card of a model that has its provenance."""
    origins = provenance.without_local_paths(saved.provenance["parts"])
    commit = saved.provenance["commit"]
    changes = " and uncommitted changes" if saved.provenance["uncommitted_changes"] else ""
    reports = {kind: parts.read_report(saved.part(kind)) for kind in saved.parts}
    return _TEMPLATE.format(
        task=saved.config["task"],
        size=saved.config["size"],
        version=saved.provenance["red_jax"]
        + (f", at commit {commit[:12]}{changes}" if commit else ""),
        safety=SAFETY.read_text("utf-8"),
        figures="\n".join(
            f"| {kind} | {report['step']} | {validation.describe(report['validation'])} |"
            for kind, report in reports.items()
        ),
        origins="\n".join(f"- {kind}: {_describe(origin)}" for kind, origin in origins.items()),
    )


def _describe(origin: Mapping[str, Any]) -> str:
    if "corpus" not in origin:
        return "taken from a saved model that has no record of what it was trained on."
    start = f"`{origin['start']}`" if origin["start"] else "scratch"
    if "start_commit" in origin:
        start = f"`{origin['start'].partition('@')[0]}` at commit {origin['start_commit'][:12]}"
    if "embeddings" in origin:
        start = f"the token embeddings of `{origin['embeddings']}`"
    taken = "taken from another saved model, where it " if origin.get("borrowed") else ""
    text = f"{taken}started from {start}, and trained on {origin['licence']}"
    if "fingerprint" in (corpus := origin["corpus"]):
        size, fingerprint = corpus["dialogues"]["train"], corpus["fingerprint"][:12]
        text += f" That corpus has {size:,} training dialogues, and the fingerprint {fingerprint}."
    if "code" in origin:
        text += " Its loss used a function that is not part of red_jax; `model.json` names it."
    if "start_origin" in origin:
        text += f" Before that: {_describe(origin['start_origin'])}"
    return text
