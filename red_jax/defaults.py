"""The configs that the files in `configs/` start from, one for each task and size."""

import typing

from ml_collections import ConfigDict

from red_jax import errors
from red_jax.config import settings
from red_jax.corpora import starter

_ROBERTA = "FacebookAI/roberta-base"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def emobert(size: str = "auto") -> ConfigDict:
    """The classifier that gives each turn one of the 41 labels."""
    config = _blank("emobert", size)
    _size_labeller(config, config.size)
    return config


def epitome(size: str = "auto") -> ConfigDict:
    """The bi-encoder that gives each response its levels and rationales."""
    config = _blank("epitome", size)
    _size_labeller(config, config.size)
    return config


def predictor(size: str = "auto") -> ConfigDict:
    """The intent predictor, with every switch off, and the labellers that it needs."""
    return _dialogue_model("predictor", size)


def generator(size: str = "auto") -> ConfigDict:
    """A plain encoder-decoder, with every switch off, and the stages before it."""
    config = _dialogue_model("generator", size)
    config.decoding.rerank = config.size == "cpu"
    if config.size == "paper":  # Its labellers start from RoBERTa, whose cosines are all near 1.
        config.decoding.encoder = _MINILM
    return config


def source(name: str, **columns: str) -> settings.Source:
    """A source that is named outside any config."""
    return settings.Source(source=name, columns=settings.Columns(**columns), split_by="opening")


def _blank(task: str, size: str) -> ConfigDict:
    if size == "auto":
        import jax  # Only here, since asking for the backend starts it.

        size = "cpu" if jax.default_backend() == "cpu" else "paper"
    sizes = typing.get_args(settings.Size)
    if size not in sizes:
        raise errors.UserError(f"Unknown size {size!r}. {errors.suggest(size, sizes)}")
    data = {"source": starter.V1 if size == "tiny" else "starter", "split_by": "opening"}
    run = settings.from_config({"task": task, "size": size, "data": data})
    return ConfigDict(run.model_dump()).lock()


def _dialogue_model(task: str, size: str) -> ConfigDict:
    config = _blank(task, size)
    # On a small corpus, most rows of an untied output layer would hardly be trained.
    config.model.tied_output = config.size != "paper"
    config.data.update(keep_both_ends=True, context_length=None, response_length=None)
    config.emobert.data.split_by = config.epitome.data.split_by = config.data.split_by
    if config.size == "tiny":
        _shrink(config)
    elif config.size == "cpu":
        config.model.update(width=180, hidden=480, embeddings_from=_MINILM)
        config.tokenizer.update(name=settings.SENTENCEPIECE, size=4000)
    elif config.size == "small":
        config.model.update(layers=2, heads=4, width=128, hidden=512)
        config.tokenizer.update(name=settings.SENTENCEPIECE, size=4000)
    _size_labeller(config.emobert, config.size)
    _size_labeller(config.epitome, config.size)
    return config


def _size_labeller(config: ConfigDict, size: str) -> None:
    if size == "tiny":
        _shrink(config)
    else:
        config.model.init_from = _ROBERTA if size == "paper" else _MINILM
    if "shared_response_encoder" in config.model:
        config.model.shared_response_encoder = size != "paper"


def _shrink(config: ConfigDict) -> None:
    config.model.update(layers=1, heads=2, width=64, hidden=128)
    config.tokenizer.update(name=settings.SENTENCEPIECE, size=1000)
