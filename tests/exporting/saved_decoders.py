"""Saved decoders with random training, and what they compute, for the tests of exports."""

import json

import jax
import numpy as np
import orbax.checkpoint as ocp

from red_jax import labels
from red_jax.checkpoints import hub, parts, pretrained, saved_model
from red_jax.corpora import conversations
from red_jax.features.featuriser import Features
from red_jax.models import lora
from red_jax.models.inputs import Tokens
from tests import processes

FORMATS = processes.ROOT / "tests" / "formats"
CHAT = [
    {"role": "user", "content": "My cat,  Tom, died today 😿\n\nHe was 14."},
    {"role": "assistant", "content": "I'm so sorry."},
    {"role": "user", "content": "I miss him."},
]


def save(folder, start, rank=2, spread=0.1, controls=True, **limits):
    """Saves a model that started from `start`. Its trained weights are random."""
    checkpoint = pretrained.find(str(start), "generator")
    sizes = checkpoint.architecture.replace(
        lora_rank=rank, label_embedding=controls, communication_embedding=controls
    )
    limits = Features(**{"context_length": 400, "response_length": 12} | limits)
    spec = parts.Spec(kind="generator", architecture=sizes, features=limits)
    part, rng = parts.Part(spec, checkpoint.tokenizer), np.random.default_rng(0)
    part.save(folder / "generator", checkpoint.read_params)

    def noise(x):
        return np.float32(rng.normal(0, spread, x.shape))

    if rank:
        trained = {lora.NAME: jax.tree.map(noise, part.module().param_shapes()[lora.NAME])}
    else:
        trained = jax.tree.map(lambda x: np.asarray(x) + noise(x), checkpoint.read_params())
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "generator" / parts.WEIGHTS / "1" / "arrays", trained)
    origin = {"start": str(start)}
    if commit := hub.commit(str(start)):
        origin["start_commit"] = commit
    if checkpoint.is_saved_model:
        origin["start_origin"] = {}
    config = saved_model.find(FORMATS / "2" / "run").config
    facts = {"parts": {"generator": origin}}
    saved_model.SavedModel(folder, config, ("generator",), facts).write_manifest()
    return folder


def part_of(model):
    return parts.read(saved_model.find(model).part("generator"))


def prompt(model, chat=CHAT, controls=None):
    """Returns our tokens for a chat, followed by any controls, given as an intent and a level."""
    featuriser = part_of(model).featuriser()
    (context,) = featuriser.contexts(conversations.read([chat]))
    if not controls:
        return context.tokens["id"].tolist()
    intent = (featuriser.features.own_intents + labels.LABELS).index(controls[0])
    return featuriser.prompt(context.tokens, intent, controls[1]).context["id"].tolist()


def logits(model, ids):
    """Returns our logits after each token, with the adapters apart from the base."""
    part = part_of(model)
    params = parts.read_params(saved_model.find(model).part("generator"), part)

    def read(module):
        return module.output().logits(module(Tokens.plain(np.array([ids])))[0]).T

    apply = jax.jit(lambda params: part.module().apply({"params": params}, method=read))
    return np.asarray(apply(jax.tree.map(lambda x: np.asarray(x, np.float32), params)))


def edit(path, *keys, **changes):
    section = whole = json.loads(path.read_text())
    for key in keys:
        section = section[key]
    section.update(changes)
    path.write_text(json.dumps(whole))
