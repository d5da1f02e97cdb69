"""A chat model as it comes, with a system prompt in place of training."""

import dataclasses
import pathlib

from red_jax import errors
from red_jax.checkpoints import hub, parts, pretrained, saved_model
from red_jax.config import settings
from red_jax.features.chat_tokenizer import ChatTokenizer
from red_jax.features.featuriser import Features
from red_jax.inference.network import Network
from red_jax.runtime.hardware import Hardware

SYSTEM_PROMPT = (
    "You are a warm, attentive listener. Someone is telling you about something in their life. "
    "Reply in two or three short sentences: show that you have understood what happened and how it "
    "feels, and then ask one gentle question. Give no advice unless they ask for it, make no "
    "lists, and do not talk about yourself."
)
_CONTEXT, _RESPONSE = 1024, 160
DECODING = settings.Decoding(method="sample", temperature=0.4)


def load(name: str, hardware: Hardware) -> tuple[saved_model.SavedModel, Network]:
    """Returns the generator, and a record that stands for a saved model with no other part."""
    start = pretrained.find(name, "generator")
    tokenizer, sizes = start.tokenizer, start.architecture
    if not (isinstance(tokenizer, ChatTokenizer) and tokenizer.is_for_chat):
        raise errors.UserError(
            f"{name} is not a red_jax model, nor a chat model with a template. Name its Instruct "
            "version, or train from it with config.model.init_from."
        )
    if tokenizer.render([{"role": "user", "content": "Hi"}]).rstrip().endswith("<think>"):
        raise errors.UserError(f"{name} always reasons before it replies. Name one that need not.")
    limits = Features(
        context_length=min(_CONTEXT, sizes.positions - _RESPONSE),
        response_length=_RESPONSE,
        keep_both_ends=True,
        situation=True,
        system_prompt=SYSTEM_PROMPT,
    )
    part = parts.Part(parts.Spec(kind="generator", architecture=sizes, features=limits), tokenizer)
    config = {"task": "generator", "decoding": DECODING.model_dump()}
    origin = {"parts": {"generator": {"start": name, "start_commit": hub.commit(name)}}}
    saved = saved_model.SavedModel(pathlib.Path(name), config, ("generator",), origin)
    return saved, Network.place(part, start.read_params(), hardware)


def with_prompt(generator: Network, system_prompt: str) -> Network:
    part = generator.part
    if not isinstance(part.tokenizer, ChatTokenizer):
        raise errors.UserError(
            "Only a pretrained decoder with its chat template has a system prompt."
        )
    spec = part.spec.replace(features=part.spec.features.replace(system_prompt=system_prompt))
    return dataclasses.replace(generator, part=dataclasses.replace(part, spec=spec))
