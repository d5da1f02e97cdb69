"""The batch and schedule that each task gets, where its config leaves them unset."""

import math
from typing import Any, Literal, NamedTuple

from red_jax.config import settings
from red_jax.corpora import starter


class Recipe(NamedTuple):
    batch_size: int  # For this and `epochs`, 0 goes by the size of the corpus.
    learning_rate: float
    epochs: int
    min_steps: int = 0  # A small corpus gets more epochs, until there are this many updates.
    warmup: float = 0.1
    final_rate: float = 0.1
    keep: Literal["best", "last"] = "best"
    patience: int = 3
    validation_examples: int = 0
    checkpoint_every: int = 100
    swap_words: float = 0.0
    dropout: float = 0.1
    encoder_rate: float = 1.0
    step_limit: int = 0  # If not 0, the schedule is shortened to this, unless `epochs` is set.


_CONSTANT_RATE: dict[str, Any] = {"warmup": 0.0, "final_rate": 1.0, "checkpoint_every": 1000}
# The second key is a size or, above `tiny` size, one of the starter corpora. "starter_v1" is too
# small to generalise from, so its generator swaps words of the context in order not to learn each
# prompt by heart. The limits on "starter" keep a whole run within 15 minutes on two CPU cores.
_RECIPES = {
    ("emobert", "paper"): Recipe(32, 2e-5, epochs=5, checkpoint_every=1000),
    ("emobert", "cpu"): Recipe(64, 3e-4, epochs=3, min_steps=300),
    ("emobert", "starter_v1"): Recipe(16, 3e-4, epochs=3),
    ("emobert", "tiny"): Recipe(32, 2e-3, epochs=6),
    ("epitome", "paper"): Recipe(32, 2e-5, epochs=4, warmup=0.0, checkpoint_every=1000),
    ("epitome", "cpu"): Recipe(16, 1e-4, epochs=3),
    ("epitome", "starter_v1"): Recipe(16, 3e-4, epochs=2),
    ("epitome", "tiny"): Recipe(16, 5e-3, epochs=5),
    ("predictor", "paper"): Recipe(256, 5e-5, epochs=10, **_CONSTANT_RATE),
    ("predictor", "cpu"): Recipe(64, 3e-4, epochs=1, min_steps=300, validation_examples=2000),
    ("predictor", "starter_v1"): Recipe(16, 3e-4, epochs=4),
    ("predictor", "tiny"): Recipe(32, 2e-3, epochs=1, min_steps=100, validation_examples=1000),
    ("generator", "paper"): Recipe(512, 5e-5, epochs=50, **_CONSTANT_RATE),
    ("generator", "cpu"): Recipe(64, 7e-4, epochs=1, min_steps=600, validation_examples=2000),
    ("generator", "starter_v1"): Recipe(
        16, 1e-3, epochs=14, warmup=0.06, swap_words=0.3, dropout=0.0
    ),
    ("generator", "tiny"): Recipe(32, 5e-3, epochs=1, min_steps=400, validation_examples=1000),
}
_ONE_PASS: dict[str, Any] = {
    "epochs": 1, "dropout": 0.0, "validation_examples": 200, "checkpoint_every": 500
}  # fmt: skip
_RECIPES |= {
    ("emobert", "starter"): Recipe(32, 3e-4, **_ONE_PASS),
    ("epitome", "starter"): Recipe(16, 3e-4, **_ONE_PASS),
    ("predictor", "starter"): Recipe(32, 2e-3, step_limit=60, **_ONE_PASS, encoder_rate=0.05),
    # At the full rate, a post-norm encoder soon gives every token of every context the same vector.
    ("generator", "starter"): Recipe(
        32, 1.5e-3, final_rate=0.02, step_limit=750, **_ONE_PASS, encoder_rate=0.05
    )._replace(epochs=2),
    # A network this small tolerates a higher rate, and has little time to overfit.
    ("emobert", "small"): _RECIPES["emobert", "cpu"],
    ("epitome", "small"): _RECIPES["epitome", "cpu"],
    ("predictor", "small"): _RECIPES["predictor", "cpu"]._replace(learning_rate=1e-3, dropout=0.0),
    ("generator", "small"): _RECIPES["generator", "cpu"]._replace(
        learning_rate=2.5e-3, epochs=4, warmup=0.06, final_rate=0.02, dropout=0.0
    ),
}
# On "starter", the `paper` size need not finish within minutes on a CPU.
_WITH_AN_ACCELERATOR: dict[str, dict[str, Any]] = {
    "emobert": {"epochs": 3},
    "epitome": {},
    "predictor": {"step_limit": 400, "learning_rate": 1e-3},
    "generator": {"step_limit": 1770, "epochs": 4},
}
_MAX_STEPS_BETWEEN_VALIDATIONS = 500


class Schedule(settings.Train):
    """Training settings in which every value is set."""

    batch_size: int
    learning_rate: float
    epochs: int
    warmup: float
    final_rate: float
    keep: Literal["best", "last"]
    patience: int
    checkpoint_every: int
    swap_words: float
    encoder_rate: float
    validate_every: int
    validation_examples: int
    max_steps: int
    schedule_steps: int


def choose(task: str, size: str, source: str) -> Recipe:
    """Returns the recipe for a task at a size, on a source."""
    if source not in starter.NAMES:
        return _RECIPES[task, size]
    corpus = source if source == starter.V1 else "starter"
    recipe = _RECIPES[task, "tiny" if size == "tiny" else corpus]
    if size == "paper" and corpus == "starter":
        recipe = recipe._replace(**_WITH_AN_ACCELERATOR[task])
    if task == "generator":
        # On so little text, validation loss is lowest before replies are fluent.
        return recipe._replace(keep="last")
    if size == "paper" and task in ("emobert", "epitome"):
        return recipe._replace(learning_rate=5e-5)  # RoBERTa diverges at MiniLM's rate.
    return recipe


def for_pretrained_decoder(recipe: Recipe, width: int, lora_rank: int) -> Recipe:
    """Returns the recipe for fine-tuning a decoder, in place of a generator's for that source."""
    own = Recipe(
        batch_size=0,
        # The best rate falls in proportion to the width (Yang et al. 2021). These suit 576.
        learning_rate=float(f"{(1.5e-3 if lora_rank else 5e-5) * min(1, 576 / width):.2g}"),
        epochs=0,
        warmup=0.05,
        keep=recipe.keep,
        validation_examples=200,
        checkpoint_every=50,
        dropout=0.0,
    )
    if recipe.step_limit:  # A part of the starter corpus, which keeps a first run short.
        return own._replace(batch_size=12, step_limit=64, validation_examples=24)
    return own


def for_preferences(width: int, lora_rank: int) -> Recipe:
    """Returns the recipe for DPO, which soon spoils a model at the rate of its first training."""
    own = for_pretrained_decoder(Recipe(0, 0, 0), width, lora_rank)
    return own._replace(learning_rate=float(f"{own.learning_rate / 10:.2g}"), warmup=0.1)


def complete(train: settings.Train, recipe: Recipe, examples: int) -> Schedule:
    """Fills what `train` leaves unset, for a corpus of so many training examples."""
    # So 400 examples get 3 epochs in batches of 8, and 80,000 get one in batches of 128.
    recipe = recipe._replace(
        batch_size=recipe.batch_size or min(max(2 ** round(math.log2(examples) / 2 - 1), 4), 128),
        epochs=recipe.epochs or (3 if examples < 5000 else 2 if examples < 20_000 else 1),
    )
    values = recipe._asdict() | train.model_dump(exclude_none=True)
    del values["min_steps"], values["dropout"], values["step_limit"]
    epoch = examples / values["batch_size"]
    if train.epochs is None:
        values["epochs"] = max(recipe.epochs, math.ceil(recipe.min_steps / epoch))
    steps = math.ceil(values["epochs"] * epoch)
    if recipe.step_limit and train.epochs is None:
        steps = min(steps, recipe.step_limit)
    values.setdefault(
        "validate_every", min(max(math.ceil(epoch), 10), _MAX_STEPS_BETWEEN_VALIDATIONS)
    )
    # `max_steps` only moves the end. It leaves the learning rate alone, so that stopping early
    # and carrying on gives the same weights as one run.
    values.setdefault("schedule_steps", steps)
    values.setdefault("max_steps", steps)
    return Schedule(**values)
