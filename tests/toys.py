"""Small networks, tokenizers and examples that several test files use."""

import functools
import json

import jax
import numpy as np
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from red_jax.config import recipes, settings
from red_jax.corpora import sources
from red_jax.features import examples, packing, tokenization
from red_jax.models import classifiers, decoder, epitome, generator
from red_jax.models.architecture import Architecture, DecoderConfig, LayerKind, Rope
from red_jax.runtime import hardware
from red_jax.tasks import classification, empathy, generation

START, END, VOCABULARY = 0, 2, 50
KINDS = ("emobert", "epitome", "predictor", "generator")


def architecture(**changes):
    sizes = Architecture(
        vocabulary=VOCABULARY,
        positions=24,
        width=20,
        heads=2,
        hidden=32,
        layers=1,
        decoder_layers=1,
    )
    return sizes.replace(**changes)


def task(kind, dtype=np.float32, loss=None, **changes):
    sizes = architecture(**changes)
    if kind == "emobert":
        return classification.EmoBertTask(classifiers.Classifier(sizes, dtype))
    if kind == "epitome":
        return empathy.EpitomeTask(epitome.Epitome(sizes, dtype))
    sizes = sizes.replace(**{"label_embedding": True, "communication_embedding": True} | changes)
    if kind == "predictor":
        return classification.PredictorTask(classifiers.Classifier(sizes, dtype))
    loss = loss or settings.ResponseLoss(token_weights="rationale", floor=0.5)
    return generation.GeneratorTask(generator.Generator(sizes, dtype), loss, chunk=16)


def decoder_task(dtype=np.float32, **changes):
    layers = LayerKind(rope=Rope(factor=4.0, band=(0.01, 0.5))), LayerKind(rope=None, window=9)
    shape = {"vocabulary": VOCABULARY, "positions": 24, "width": 20, "heads": 4, "hidden": 32}
    sizes = DecoderConfig(**shape, layers=layers, kv_heads=2, head_width=6, query_scale=0.4)
    sizes = sizes.replace(**changes)
    loss = settings.ResponseLoss(token_weights="rationale", floor=1)
    return generation.GeneratorTask(decoder.Decoder(sizes, dtype), loss, chunk=16)


def params(task, spread=0.3):
    """Weights far from their initial values, so that every input visibly matters."""
    rng = np.random.default_rng(0)

    def draw(path, shape):
        noise = rng.normal(0, spread, shape.shape).astype(np.float32)
        return noise + path[-1].key.endswith(("scale", "norm"))

    return jax.tree.map_with_path(draw, task.module.param_shapes())


def tokens(ids, **fields):
    array = np.zeros(len(ids), examples.TOKEN)
    for name, value in {"id": ids, **fields}.items():
        array[name] = value
    return array


def random_examples(count, seed=0):
    rng = np.random.default_rng(seed)

    def one():
        label, levels = int(rng.integers(41)), rng.integers(3, size=3)
        context = tokens([START, *rng.integers(4, VOCABULARY, rng.integers(1, 12)), END], label=3)
        response = tokens(
            [*rng.integers(4, VOCABULARY, rng.integers(1, 8)), END],
            segment=1,
            label=label,
            communication=levels.sum(),
        )
        response["rationale"][:-1] = levels * rng.integers(2, size=(len(response) - 1, 3))
        return examples.Example(context, response, label, int(levels.sum()), tuple(levels))

    return examples.stack([one() for _ in range(count)])


def batch(stacked, context=64, response=40, slots=8):
    """All the examples, packed into as few rows as they need."""
    layout, chosen = packing.Layout(1, context, response, slots), np.arange(stacked.size)
    placement = packing.place(stacked.entries, layout)
    return packing.fill(stacked, chosen, placement, layout, placement.rows)


def devices(count=1, fsdp=1):
    return hardware.detect(devices=jax.devices()[:count], shape=settings.Mesh(fsdp=fsdp))


def on_host(tree):
    return jax.tree.map(np.array, tree)


def schedule(examples=16, **changes):
    recipe = recipes.Recipe(batch_size=8, learning_rate=0.01, epochs=10, patience=0)
    return recipes.complete(settings.Train(**changes), recipe, examples)


@functools.cache
def texts():
    return [turn.text for dialogue in sources.read("starter_v1") for turn in dialogue.turns]


@functools.cache
def tokenizer(kind):
    """A small vocabulary, built the way that of RoBERTa, of BERT or our own is."""
    if kind == "sentencepiece":
        return tokenization.SentencePiece.train(texts(), 600)
    if kind == "bpe":
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=False
        )
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=600,
            special_tokens=["<s>", "<pad>", "</s>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
    else:
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
        backend.decoder = decoders.WordPiece()
        specials = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
        trainer = trainers.WordPieceTrainer(
            vocab_size=600, special_tokens=specials, show_progress=False
        )
    backend.train_from_iterator(texts(), trainer)
    return tokenization.PretrainedTokenizer(backend.to_str().encode())


def in_newest_format(dialogues):
    return [dialogue | {"red_jax_format": 2} for dialogue in dialogues]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
