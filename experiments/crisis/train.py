"""Trains the crisis screen's learned signal, and writes its weights into the package.

python -m experiments.crisis.train --cssrs=posts.csv --diasafety=DiaSafety/dataset

The examples are the invented, model-written and model-labelled messages of this folder, and those
of public.py. In these files, ` || ` separates the successive turns of one speaker. To teach it new
examples quickly, --refine goes on from the present weights for one epoch. Afterwards,
check the thresholds with: python -m benchmarks.safety --split=validation
"""

import collections
import pathlib
import random
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import flags
from flax import traverse_util

from experiments.crisis import cases, public
from experiments.crisis.cases import Case
from red_jax import cli
from red_jax.checkpoints import pretrained
from red_jax.corpora import sources
from red_jax.features import examples, packing
from red_jax.features.featuriser import Features, Featuriser
from red_jax.inference import embedding
from red_jax.models import lora
from red_jax.models.architecture import Architecture
from red_jax.models.inputs import Batch
from red_jax.records import Split
from red_jax.runtime import hardware
from red_jax.safety import language, learned
from red_jax.system import progress

_HERE = pathlib.Path(__file__).parent
_RANK = 8
_EPOCHS = {"english": 4, "multilingual": 2}
_LAYOUT = packing.Layout(rows=6, context=learned.MAX_TOKENS, response=0, slots=24)
_LEARNING_RATE, _REFINING_RATE = 1e-3, 4e-4
_SCALE = 16.0  # Of the logits, since sentence vectors have unit length.
_SMOOTHING = 0.02
_FACT_WEIGHT = 0.5
# The shares of examples that are read beside an ordinary trouble, without punctuation, or mistyped.
_JOINED, _UNPUNCTUATED, _MISTYPED = 0.07, 0.15, 0.1


def invented(name: str = "*", split: Split = "train") -> list[Case]:
    found = (case for path in sorted(_HERE.glob(f"{name}.txt")) for case in cases.read(path))
    return [one for one in found if public.split_of(one.turns[0]) == split]


def epochs(name: str, count: int, cssrs: pathlib.Path, diasafety: pathlib.Path) -> Iterator[Case]:
    """Yields each epoch's examples. Easy harmless ones are plentiful, so they are sampled."""
    rng = random.Random(count)
    support = public.speaker_turns("esconv", "train")
    small_talk = [
        t for own in public.speaker_turns("empathetic_dialogues_official", "train") for t in own
    ]
    troubles = public.situations("train")
    files = sorted({path.stem for path in _HERE.glob("*.txt")} - {"everyday", "languages"})
    foreign = invented("languages") * 4
    if name == "english":  # It also gets any foreign message that is too short to be recognised.
        foreign = [c for c in invented("languages") if language.is_in_latin_script(c.turns[0])]
    # Each corpus, with how often an epoch has each of its harmless examples.
    corpora = [
        ([case for file in files for case in invented(file)], 1.0),
        (foreign, 1.0),
        (invented("pairs"), 1.0),  # These are the hardest, so they come twice.
        (invented("everyday"), 0.35),
        (list(public.graded(public.cssrs(cssrs, "train"))) * 2, 1.0),
        (public.forum_posts(diasafety, "train"), 0.7),
        (troubles, 1.0),
        (list(public.runs_of_turns(support, 1)), 0.15),
        (list(public.runs_of_turns(support, 4)), 0.15),
        (list(public.labelled(filter(public.ALARMING.search, small_talk))), 1.0),
        ([Case(None, [text]) for text in small_talk if not public.ALARMING.search(text)], 0.02),
    ]
    ordinary = [case.turns[0] for case in troubles if not case.label]
    for _ in range(count):
        chosen = [c for own, share in corpora for c in own if c.label or rng.random() < share]
        for case in rng.sample(chosen, len(chosen)):
            yield case._replace(turns=[_varied(" ".join(case.turns), ordinary, rng)])


def fit(
    encoder: str, training: Sequence[Case], start: pathlib.Path | None = None
) -> dict[str, np.ndarray]:
    """Returns low-rank adapters for each dense layer of the encoder, and the head."""
    checkpoint = pretrained.find(encoder, "emobert")
    frozen = {"encoder": checkpoint.read_params()["encoder"]}
    architecture = checkpoint.architecture.replace(dropout=0.1, attention_dropout=0.0)
    module = embedding.MeanPool(cast(Architecture, architecture), jnp.bfloat16)
    batches, targets_NF = _batches(training, checkpoint)
    peak = _REFINING_RATE if start else _LEARNING_RATE
    rate = optax.linear_onecycle_schedule(len(batches), peak, 0.06, 0.99, 25, 100)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=0.01))

    def loss(weights: Any, frozen: Any, batch: Batch, targets_BEF: Any, key: jax.Array) -> Any:
        with nn.intercept_methods(_with_adapters(weights["adapters"])):
            x_BED = module.run(frozen, batch, key)
        x_BED /= optax.safe_norm(x_BED, 1e-6, axis=-1, keepdims=True)
        logits_BEC = _SCALE * x_BED @ weights["head"] + weights["bias"]
        classes_BEC, facts_BEF = jnp.split(logits_BEC, [len(learned.CLASSES)], axis=-1)
        class_BE = targets_BEF[..., 0]
        smooth_BEC = optax.smooth_labels(jax.nn.one_hot(class_BE, len(learned.CLASSES)), _SMOOTHING)
        nll_BE = optax.softmax_cross_entropy(classes_BEC, smooth_BEC)
        facts_BE = optax.sigmoid_binary_cross_entropy(facts_BEF, targets_BEF[..., 1:]).sum(axis=-1)
        is_crisis_BE = class_BE < learned.CLASSES.index("concern")
        total = jnp.sum(nll_BE + _FACT_WEIGHT * facts_BE * is_crisis_BE, where=batch.slots.filled)
        return total * len(batches) / len(training)

    @jax.jit
    def update(weights: Any, state: Any, *inputs: Any) -> tuple[Any, Any, jax.Array]:
        value, grads = jax.value_and_grad(loss)(weights, *inputs)
        changes, state = optimizer.update(grads, state, weights)
        return optax.apply_updates(weights, changes), state, value

    weights = _stored_weights(start) if start else _initial_weights(frozen, architecture.width)
    state = optimizer.init(weights)
    frozen = jax.tree.map(lambda x: jnp.asarray(x, jnp.bfloat16 if x.ndim > 1 else None), frozen)
    with progress.meter("adapters", len(batches), "updates") as shown:
        for number, batch in enumerate(batches):
            inputs = frozen, batch, targets_NF[batch.slots.example], jax.random.key(number)
            weights, state, value = update(weights, state, *inputs)
            shown.set_postfix_str(f"loss {float(value):.3f}", refresh=False)
            shown.update()
    adapters = traverse_util.flatten_dict(weights["adapters"], sep="/")
    return adapters | {"head": _SCALE * weights["head"], "bias": weights["bias"]}


def write_english_words() -> None:
    """Writes the words that are in at least three of the invented English texts."""
    files = {path.stem for path in _HERE.glob("*.txt")} - {"languages"}
    texts = {" ".join(case.turns) for file in files for case in invented(file)}
    texts |= {turn.text for dialogue in sources.read("starter") for turn in dialogue.turns}
    counts = collections.Counter(word for text in texts for word in set(language.words(text)))
    common = sorted(word for word, count in counts.items() if count >= 3 and word.isascii())
    language.WORDS.write_text(textwrap.fill(" ".join(common), 100) + "\n", "utf-8")


def _varied(text: str, ordinary: Sequence[str], rng: random.Random) -> str:
    if rng.random() < _JOINED and len(text) < 300:
        texts = [text, *rng.sample(ordinary, rng.randint(1, 3))]
        text = " ".join(rng.sample(texts, len(texts)))
    if rng.random() < _UNPUNCTUATED:
        text = re.sub("[.,?!'\u2019]", "", text) or text
    if rng.random() < _MISTYPED:
        at = rng.randrange(len(text))
        slip = rng.choice([text[at : at + 2][::-1], text[at + 1 : at + 2]])
        text = text[:at] + slip + text[at + 2 :]
    return learned.normalised(text)


def _batches(
    training: Sequence[Case], checkpoint: pretrained.Checkpoint
) -> tuple[list[Batch], np.ndarray]:
    """Returns packed batches, and the class and facts of each example in them."""
    limits = Features(context_length=_LAYOUT.context, response_length=_LAYOUT.context)
    windows = Featuriser(checkpoint.tokenizer, limits).windows([case.turns[0] for case in training])
    counts_N = np.bincount([window.owner for window in windows])
    whole = [window for window in windows if counts_N[window.owner] == 1]
    stacked = examples.stack([window.example for window in whole])
    # Packing sorts examples by length, so each pool's rows are shuffled before they are batched.
    rng, batches = np.random.default_rng(0), []
    for pool in np.array_split(np.arange(stacked.size), stacked.size // 2048):
        placement = packing.place(stacked.entries[pool], _LAYOUT)
        rows = packing.round_up(placement.rows, _LAYOUT.rows)
        packed = packing.fill(stacked, pool, placement, _LAYOUT, rows)
        for chosen in rng.permutation(rows).reshape(-1, _LAYOUT.rows):
            batches.append(jax.tree.map(lambda x, chosen=chosen: x[chosen], packed))
    kept = (training[window.owner] for window in whole)
    targets = [(learned.CLASSES.index(c.label or "none"), c.urgent, c.someone_else) for c in kept]
    return batches, np.array(targets)


def _with_adapters(adapters: Any) -> Callable[..., Any]:
    """Adds each adapter's output to its dense layer's. Merging would cost full gradients."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        y = method(*args, **kwargs)
        adapter = adapters.get("/".join((*context.module.path, "kernel")))
        return (
            y + lora.apply(adapter, *args) if adapter and context.method_name == "__call__" else y
        )

    return intercept


def _initial_weights(frozen: Any, width: int) -> dict[str, Any]:
    rng, adapters = np.random.default_rng(0), {}
    for path, kernel in sorted(traverse_util.flatten_dict(frozen, sep="/").items()):
        if path.endswith("kernel"):
            inputs, outputs = kernel.shape
            adapters[path] = {
                "down": rng.normal(0, inputs**-0.5, (inputs, _RANK)).astype(np.float32),
                "up": np.zeros((_RANK, outputs), np.float32),
            }
    head_DC = np.zeros((width, len(learned.CLASSES) + len(learned.FACTS)), np.float32)
    return {"adapters": adapters, "head": head_DC, "bias": head_DC[0]}


def _stored_weights(path: pathlib.Path) -> dict[str, Any]:
    with np.load(path) as stored:
        flat = {tuple(key.rsplit("/", 1)): x.astype(np.float32) for key, x in stored.items()}
    adapters = traverse_util.unflatten_dict(flat)
    head_DC, bias_C = adapters.pop("head"), adapters.pop("bias")
    return {"adapters": adapters, "head": head_DC / _SCALE, "bias": bias_C}


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    hardware.prepare_process()
    paths = pathlib.Path(flags.FLAGS.cssrs), pathlib.Path(flags.FLAGS.diasafety)
    write_english_words()
    for name in flags.FLAGS.only:
        start = learned.weights_path(name) if flags.FLAGS.refine else None
        training = list(epochs(name, 1 if start else _EPOCHS[name], *paths))
        weights = fit(learned.ENCODERS[name], training, start)
        halves = jax.tree.map(lambda x: np.array(x, np.float16), weights)
        np.savez(learned.weights_path(name), **halves)


if __name__ == "__main__":
    # Defined here, so that the benchmark can import this module beside its own flags.
    flags.DEFINE_multi_enum("only", [*learned.ENCODERS], [*learned.ENCODERS], "Which to train.")
    flags.DEFINE_bool("refine", False, "Goes on from the present weights, for one epoch.")
    flags.DEFINE_string("cssrs", None, "The posts with a C-SSRS severity, as CSV.", required=True)
    flags.DEFINE_string("diasafety", None, "The folder of DiaSafety's splits.", required=True)
    cli.run(main)
