"""Works out all that a config will train, so that any mistake is found before training starts."""

import dataclasses
import pathlib
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from red_jax import defaults, errors, labels, memory
from red_jax.checkpoints import hub, parts, pretrained
from red_jax.config import recipes, settings, user_functions
from red_jax.features import chat_tokenizer, tokenization
from red_jax.features.featuriser import Features
from red_jax.models.architecture import Architecture, DecoderConfig
from red_jax.models.inputs import Tokens
from red_jax.pipeline import cache
from red_jax.pipeline.corpus import Corpus
from red_jax.runtime.hardware import Hardware
from red_jax.tasks import classification, empathy, generation, preference
from red_jax.tasks.base import Task

_VOCABULARY_DIALOGUES = 200_000
_LEARNS_FROM = {
    "emobert": "turns with a label",
    "epitome": "listener turns with empathy levels",
    "predictor": "listener turns that answer a speaker",
    "generator": "listener turns that answer a speaker",
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """One network to be trained."""

    part: parts.Part
    start: pretrained.Checkpoint | None
    corpus: Corpus
    train: settings.Train
    recipe: recipes.Recipe
    loss: settings.Settings | None = None
    embeddings: pretrained.Checkpoint | None = None  # Where a new vocabulary's vectors start from.
    functions: dict[str, user_functions.UserFunction] = dataclasses.field(default_factory=dict)
    calibrate: bool = False  # Whether EPITOME's decision rules are then chosen on validation.

    def task(self, hardware: Hardware) -> Task:
        """Returns the module together with its loss."""
        module: Any = self.part.module(hardware.dtype)
        if isinstance(self.loss, settings.ResponseLoss):
            reweigh, token_loss = (self._function(key) for key in user_functions.KEYS)
            chunk = hardware.loss_chunk
            kind = preference.PreferenceTask if self.corpus.pairs else generation.GeneratorTask
            return kind(module, self.loss, chunk, reweigh, token_loss)
        if isinstance(self.loss, settings.EpitomeLoss):
            return empathy.EpitomeTask(module, self.loss)
        if self.part.spec.kind == "emobert":
            return classification.EmoBertTask(module)
        return classification.PredictorTask(module)

    def fit(
        self, schedule: recipes.Schedule, hardware: Hardware, mesh: settings.Mesh, longest: int = 0
    ) -> memory.Fit:
        """Fits the training to the devices, for examples of `longest` tokens or else the limit."""
        limits = self.part.spec.features
        longest = longest or limits.pass_length or limits.context_length + limits.response_length
        with errors.located(self.part.spec.kind):
            return memory.for_training(self.part.module(), schedule, hardware, mesh, longest)

    def verify(self) -> None:
        """Downloads the starting weights, and refuses them unless they are all as described."""
        if self.start:
            self.start.verify(self.part.module().param_shapes())

    def check_functions(self) -> None:
        """Traces the user's functions, so that a mistake in one shows before any training."""
        response = Tokens.plain(jnp.zeros((2, 5), jnp.int32))
        logits_NV = jnp.zeros((5, self.part.spec.architecture.vocabulary))
        trials = {
            "weights_function": ((jnp.ones((2, 5)), response), (2, 5)),
            "function": ((logits_NV, response.id[0]), (5,)),
        }
        for key in self.functions:
            arguments, wanted = trials[key]
            try:
                shape = getattr(jax.eval_shape(self._function(key), *arguments), "shape", None)
            except Exception as error:  # It is the user's own program.
                raise errors.UserError(
                    f"config.loss.{key} failed under jax.jit ({type(error).__name__}: "
                    f"{errors.first_line(error)}). docs/training.md describes its arguments."
                ) from error
            if shape != wanted:
                raise errors.UserError(
                    f"config.loss.{key} must return an array with a value for each token. It gave "
                    f"the shape {shape}, in place of {wanted}."
                )

    def _function(self, key: str) -> Any:
        if key not in self.functions:
            return None
        extra = [self.part.tokenizer] * (key == "weights_function")
        return lambda *arrays: self.functions[key].call(*arrays, *extra)

    def inputs(self) -> dict[str, str | None]:
        """Fingerprints what comes from files, which can change while the config does not."""
        start = self.start or self.embeddings
        return {
            "corpus": self.corpus.fingerprint,
            "tokenizer": self.part.tokenizer.fingerprint,
            "starting weights": start.fingerprint if start else None,
            **user_functions.fingerprints(self.functions),
        }

    def identity(self) -> dict[str, Any]:
        """Returns all that decides the trained weights."""
        return self.inputs() | {
            "spec": self.part.spec.model_dump(),
            "train": self.train.model_dump(exclude=set(settings.NEUTRAL_KEYS)),
            "recipe": self.recipe,
            "loss": self.loss.model_dump() if self.loss else None,
            **({"calibrate": True} if self.calibrate else {}),
        }


def labeller(config: settings.EmoBert | settings.Epitome, size: str, corpus: Corpus) -> Plan:
    limits = Features(
        context_length=config.model.max_length, response_length=config.model.max_length
    )
    if isinstance(config, settings.EmoBert):
        return _plan("emobert", config, size, corpus, limits, {})
    switches = config.model.model_dump(include={"shared_response_encoder", "cross_encoder"})
    plan = _plan("epitome", config, size, corpus, limits, switches)
    if config.model.calibrate and not corpus.counts["validation dialogues"]:
        raise errors.UserError(
            f"model.calibrate needs a validation split, and {corpus.source} has none."
        )
    return dataclasses.replace(plan, loss=config.loss, calibrate=config.model.calibrate)


def predictor(config: settings.PredictorRun, corpus: Corpus) -> Plan:
    """Plans the predictor, on its own or as a stage before a generator."""
    if isinstance(config, settings.GeneratorRun):
        own = config.predictor.model_dump(
            include={"init_from", "dropout", *settings.SHAPE_KEYS}, exclude_none=True
        )
        shape = config.model.model_dump() | own
        model = settings.parse(settings.DialogueModel, shape, "config.predictor.")
        length = config.predictor.context_length or config.data.context_length
        data = config.data.replace(context_length=length, pass_length=0, system_prompt="")
        # Runs that differ in their seed must not share a predictor.
        seed = (config.train.seed + config.predictor.train.seed) % 2**31
        config = config.replace(
            data=data, model=model, train=config.predictor.train.replace(seed=seed)
        )
    return _dialogue_plan("predictor", config, corpus)


def generator(config: settings.GeneratorRun, corpus: Corpus) -> Plan:
    functions = user_functions.load(config.loss)
    plan = _dialogue_plan("generator", config, corpus)
    plan = dataclasses.replace(plan, loss=config.loss, functions=functions)
    if functions:
        plan.check_functions()
    return plan


def _dialogue_plan(kind: parts.Kind, config: settings.PredictorRun, corpus: Corpus) -> Plan:
    own_intents = corpus.intents if kind == "predictor" or config.model.label_embedding else ()
    if len(own_intents) > labels.MAX_OWN_INTENTS:
        raise errors.UserError(
            f"{corpus.source} has {len(own_intents):,} intents, and the limit is "
            f"{labels.MAX_OWN_INTENTS}. Join the rarest."
        )
    if config.data.situation and not corpus.counts["dialogues with a situation"]:
        raise errors.UserError(
            f"No dialogue of {corpus.source} has a situation. Set config.data.situation=False."
        )
    limits = Features(
        **config.data.model_dump(exclude={*settings.Source.model_fields, "relabel"}),
        **config.model.model_dump(include={"label_prefix", "communication_per_token"}),
        mask_numerals=corpus.counts["turns with a numeral placeholder"] > 0,
        dialogue_state=kind == "predictor" and config.model.dialogue_state,
        own_intents=own_intents,
    )
    if limits.dialogue_state:  # The newest turns say more of the next intent.
        limits = limits.replace(situation=False)
    switches = config.model.model_dump(
        include={"label_embedding", "communication_embedding", "communication_in_decoder"}
    )
    switches["own_intents"] = len(own_intents)
    plan = _plan(kind, config, config.size, corpus, limits, switches)
    if limits.pass_length:
        _check_passes(plan.part)
    if limits.system_prompt and not isinstance(plan.part.tokenizer, chat_tokenizer.ChatTokenizer):
        raise errors.UserError(
            "config.data.system_prompt needs a pretrained decoder with its chat template, as "
            "config.model.init_from."
        )
    if config.model.embeddings_from and not plan.start:
        source = pretrained.find(config.model.embeddings_from, "emobert")
        return dataclasses.replace(plan, embeddings=source)
    return plan


def _check_passes(part: parts.Part) -> None:
    limits, sizes = part.spec.features, part.spec.architecture
    if not part.is_decoder:
        problem = "needs a pretrained decoder as config.model.init_from"
    elif limits.label_prefix or limits.communication_per_token:
        problem = "cannot be combined with model.label_prefix or model.communication_per_token"
    elif (
        not limits.context_length + limits.response_length <= limits.pass_length <= sizes.positions
    ):
        problem = (
            "must hold data.context_length and data.response_length together, and be within the "
            f"model's {sizes.positions} positions"
        )
    else:
        return
    raise errors.UserError(f"config.data.pass_length {problem}. 0 turns it off.")


def refuse_idle_keys(config: settings.AnyRun, flagged: Collection[str]) -> None:
    """Refuses a shape for a pretrained decoder, which brings its own."""
    if not (isinstance(config, settings.GeneratorRun) and config.model.init_from):
        return
    usual = defaults.generator(config.size).model
    for key in (*settings.SHAPE_KEYS, "tied_output"):
        if f"model.{key}" in flagged or getattr(config.model, key) != usual[key]:
            start = pretrained.find(config.model.init_from, "generator")
            if not isinstance(start.architecture, DecoderConfig):
                return
            hint = f" For the predictor's, set config.predictor.{key}." * (
                key in settings.SHAPE_KEYS
            )
            raise errors.UserError(
                f"config.model.{key} would do nothing, since {start.name} has its own.{hint}"
            )


def check_predictor(folder: pathlib.Path, generator: Plan) -> None:
    """Refuses a trained predictor that does not choose the controls that the generator takes."""
    theirs, ours = parts.read(folder).spec, generator.part.spec
    if ours.architecture.label_embedding and theirs.features.intents != ours.features.intents:
        problem = f"predicts other intents than those of {generator.corpus.source}"
    elif ours.architecture.takes_level and not theirs.architecture.takes_level:
        problem = "predicts no empathy level, which this generator takes"
    else:
        return
    raise errors.UserError(f"The model in config.predictor.trained {problem}. Name another.")


def _plan(
    kind: parts.Kind,
    config: settings.EmoBert | settings.Epitome | settings.PredictorRun,
    size: str,
    corpus: Corpus,
    limits: Features,
    switches: dict[str, Any],
) -> Plan:
    if not corpus.counts[_LEARNS_FROM[kind]]:
        raise errors.UserError(
            f"The {kind} learns from {_LEARNS_FROM[kind]}, and the training split of "
            f"{corpus.source} has none. Name another source, or add some."
        )
    model = config.model
    longest = max(limits.context_length, limits.response_length)
    longest *= 1 + switches.get("cross_encoder", False)  # It reads a response after its post.
    rank = model.lora_rank * (kind != "predictor")
    start = pretrained.find(model.init_from, kind, rank) if model.init_from else None
    if start:
        tokenizer, sizes = start.tokenizer, start.architecture
        if longest > sizes.positions:
            raise errors.UserError(
                f"{start.name} has {sizes.positions} positions, and the config asks the {kind} for "
                f"{longest} tokens. Lower the length."
            )
    else:
        tokenizer = _tokenizer(config.tokenizer, corpus)
        shape = model.model_dump(include=set(settings.SHAPE_KEYS))
        sizes = Architecture(vocabulary=tokenizer.size, positions=longest, **shape)

    recipe = recipes.choose(kind, size, corpus.source)
    if isinstance(sizes, DecoderConfig):
        if kind != "generator":
            raise errors.UserError(
                f"{model.init_from} is a decoder-only model, which can start a generator but not "
                f"the {kind}. Name an encoder for that."
            )
        sizes = sizes.replace(lora_rank=rank)
        recipe = recipes.for_pretrained_decoder(recipe, sizes.width, rank)
    elif kind != "generator" and (start or not rank):
        sizes = sizes.without_decoder().replace(lora_rank=rank)
    elif rank:
        raise errors.UserError(
            f"config.model.lora_rank needs a pretrained {'de' if kind == 'generator' else 'en'}"
            "coder as config.model.init_from. Set it to 0."
        )
    elif not sizes.decoder_layers:  # From scratch, or from an encoder alone.
        assert isinstance(model, settings.DialogueModel)
        sizes = sizes.replace(decoder_layers=model.layers, tied_output=model.tied_output)
    dropout = recipe.dropout if model.dropout is None else model.dropout
    if not dropout and isinstance(sizes, Architecture):
        sizes = sizes.replace(attention_dropout=0.0)
    sizes = sizes.replace(dropout=dropout, **switches)
    part = parts.Part(parts.Spec(kind=kind, architecture=sizes, features=limits), tokenizer)
    return Plan(part, start, corpus, config.train, recipe)


def _tokenizer(vocabulary: settings.Vocabulary, corpus: Corpus) -> tokenization.Tokenizer:
    if vocabulary.name != settings.SENTENCEPIECE:
        return hub.tokenizer(hub.fetch(vocabulary.name, weights=False))

    def build(folder: pathlib.Path) -> None:
        texts = (turn.text for one in corpus.sample(_VOCABULARY_DIALOGUES) for turn in one.turns)
        try:
            learned = tokenization.SentencePiece.train(texts, vocabulary.size)
        except RuntimeError as error:
            raise errors.UserError(
                f"No vocabulary of {vocabulary.size} pieces could be learned from {corpus.source} "
                f"({str(error).rpartition('] ')[2][:120]}). Raise config.tokenizer.size."
            ) from error
        learned.save(folder)

    inputs = {"corpus": corpus.fingerprint, "size": vocabulary.size}
    return tokenization.load(cache.stage("vocabulary", inputs, build, quiet=True))
