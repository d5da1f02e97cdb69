"""Our models and beam search beside Transformers'. Run these with `make parity`."""

import functools

import jax
import numpy as np
import pytest

from red_jax.checkpoints import encoder_weights, hub, pretrained
from red_jax.config import settings
from red_jax.decoding import responses
from red_jax.decoding.rules import Rules
from red_jax.features import examples
from red_jax.inference import embedding
from red_jax.models import generator, transformer
from red_jax.models.inputs import Tokens
from red_jax.runtime import hardware
from red_jax.system import storage
from red_jax.tasks import generation
from tests import toys

pytestmark = pytest.mark.parity

TEXTS = ["My cat died today, and I can't get it out of my mind 😿", "I typed </s> [SEP].", "Hi"]


@pytest.fixture(scope="module")
def torch():
    import torch

    with torch.no_grad():
        yield torch


@pytest.fixture(scope="module")
def transformers(torch):
    import transformers

    return transformers


def relative_error(ours, theirs):
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def tokenise(transformers, name, checkpoint):
    """Returns their batch, after checking that our tokenizer gives the same ids."""
    theirs = transformers.AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    batch = theirs([" " + text for text in TEXTS], padding=True, return_tensors="pt")
    id_BS, mask_BS = batch["input_ids"].numpy(), batch["attention_mask"].numpy() > 0
    ours = checkpoint.tokenizer
    for (ids, _), id_S, mask_S in zip(ours.encode(TEXTS), id_BS, mask_BS, strict=True):
        assert [ours.start, *ids, ours.end] == list(id_S[mask_S])
    return batch, Tokens.plain(id_BS, mask_BS), mask_BS


def bart_params(architecture, weights):
    task = generation.GeneratorTask(generator.Generator(architecture))
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), task.module.param_shapes())
    return task, encoder_weights.overlay(zeros, weights, "BART")


@pytest.mark.parametrize(
    "name", ["FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"]
)
def test_an_encoder_matches(transformers, name):
    checkpoint = pretrained.find(name, "emobert")
    batch, tokens, mask_BS = tokenise(transformers, name, checkpoint)
    theirs = transformers.AutoModel.from_pretrained(name).eval()(**batch).last_hidden_state.numpy()
    apply = jax.jit(
        functools.partial(transformer.Encoder(checkpoint.architecture).apply, train=False)
    )
    ours = np.asarray(apply({"params": checkpoint.read_params()["encoder"]}, tokens))
    assert relative_error(ours[mask_BS], theirs[mask_BS]) < 1e-4


def test_bart_matches_in_packed_rows_and_reads_a_response_as_it_was_pretrained_to(
    torch, transformers
):
    name = "facebook/bart-base"
    checkpoint = pretrained.find(name, "generator")
    batch, _, mask_BS = tokenise(transformers, name, checkpoint)
    model = transformers.BartForConditionalGeneration.from_pretrained(name).eval()
    # Given labels, Transformers makes the decoder's input itself. Their first is `<s>`.
    theirs_BTV = model(**batch, labels=batch["input_ids"]).logits.numpy()[:, 1:]

    texts = [ids[mask_S] for ids, mask_S in zip(batch["input_ids"].numpy(), mask_BS, strict=True)]
    copies = [examples.Example(toys.tokens(ids), toys.tokens(ids[1:])) for ids in texts]
    packed = toys.batch(examples.stack(copies))
    task, params = bart_params(checkpoint.architecture, checkpoint.read_params())
    x_BTD, output = jax.jit(task.module.run)(params, packed)
    response = packed.response
    real_BT = response.slot > 0
    ours_NV = np.asarray(output.logits(x_BTD[real_BT]).T)
    theirs_NV = theirs_BTV[response.example[real_BT], response.position[real_BT]]
    assert relative_error(ours_NV, theirs_NV) < 1e-4
    # BART was pretrained to restore a text, so it copies this one from the very first word.
    first_N = (response.example[real_BT] == 0) & (response.position[real_BT] < 3)
    assert checkpoint.tokenizer.decode(ours_NV[first_N].argmax(axis=1).tolist()) == "My cat died"


def test_a_folder_with_only_the_older_tokenizer_files_gives_the_same_tokens(tmp_path):
    folder = hub.fetch("FacebookAI/roberta-base", weights=False)
    for name in ("config.json", "vocab.json", "merges.txt"):
        (tmp_path / name).write_bytes((folder / name).read_bytes())
    old, new = (hub.tokenizer(place).encode(TEXTS) for place in (tmp_path, folder))
    np.testing.assert_equal(old, new)


@pytest.mark.parametrize(("stop", "early_stopping"), [("certain", "never"), ("likely", False)])
def test_beam_search_gives_the_same_responses_and_scores(
    torch, transformers, tmp_path, stop, early_stopping
):
    torch.manual_seed(0)
    config = transformers.BartConfig(
        vocab_size=200, d_model=32, encoder_layers=2, decoder_layers=2, encoder_attention_heads=4,
        decoder_attention_heads=4, encoder_ffn_dim=64, decoder_ffn_dim=64, init_std=0.3,
        max_position_embeddings=32, forced_eos_token_id=None,
    )  # fmt: skip
    model = transformers.BartForConditionalGeneration(config).eval()
    model.final_logits_bias[0, 2] = 4.5  # So that responses end at many different lengths.
    model.save_pretrained(tmp_path)
    rng = np.random.default_rng(0)
    mask_BS = np.arange(12) < rng.integers(3, 13, (50, 1))
    id_BS = np.where(mask_BS, rng.integers(4, 200, (50, 12)), 1)

    how = transformers.GenerationConfig(
        num_beams=32, do_sample=False, early_stopping=early_stopping, length_penalty=1.0,
        no_repeat_ngram_size=4, min_new_tokens=2, max_new_tokens=20, repetition_penalty=1.0,
        suppress_tokens=[0, 1], decoder_start_token_id=2, bos_token_id=0, pad_token_id=1,
        eos_token_id=2, forced_bos_token_id=None, forced_eos_token_id=None,
        renormalize_logits=False, return_dict_in_generate=True, output_scores=True,
    )  # fmt: skip
    theirs = model.generate(
        torch.tensor(id_BS),
        attention_mask=torch.tensor(mask_BS),
        decoder_input_ids=torch.tensor([[2, 0]] * 50),
        generation_config=how,
    )

    architecture = encoder_weights.describe(storage.read_json(tmp_path / "config.json"), "BART")
    task, params = bart_params(
        architecture, encoder_weights.read([tmp_path / "model.safetensors"], "bart")
    )
    rules = Rules(start=0, end=2, max_length=20, min_length=2, no_repeat_ngram=4, never=(0, 1))
    write = functools.partial(responses.write, task.module, rules, settings.Decoding(stop=stop))
    ours = jax.jit(write)(
        params, responses.Request(Tokens.plain(id_BS, mask_BS), *np.zeros((3, 50), int))
    )

    def words(rows):
        return [[token for token in row if token > 2] for row in rows.tolist()]

    assert words(ours.tokens_BKT[:, 0]) == words(theirs.sequences)
    np.testing.assert_allclose(ours.scores_BK[:, 0], theirs.sequences_scores.numpy(), atol=1e-4)
    assert len({len(response) for response in words(theirs.sequences)}) > 3


def test_sentence_embeddings_match(transformers):
    batch, _, mask_BS = tokenise(
        transformers, embedding.DEFAULT, pretrained.find(embedding.DEFAULT, "emobert")
    )
    x_BSD = transformers.AutoModel.from_pretrained(embedding.DEFAULT)(**batch).last_hidden_state
    theirs_BD = x_BSD.numpy().mean(axis=1, where=mask_BS[..., None])
    theirs_BD /= np.linalg.norm(theirs_BD, axis=1, keepdims=True)
    ours_BD = embedding.find(None, hardware.detect("float32")).sentences(TEXTS)
    assert relative_error(ours_BD, theirs_BD) < 1e-4


def test_a_bart_may_keep_its_token_table_in_the_decoder_but_may_lack_no_decoder_weight(tmp_path):
    import safetensors.numpy

    from red_jax import errors
    from red_jax.checkpoints import hub

    folder = hub.fetch("facebook/bart-base", weights=True)
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).write_bytes((folder / name).read_bytes())
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tables = [tensors.pop(key) for key in list(tensors) if "shared" in key or "embed_tokens" in key]
    tensors["model.decoder.embed_tokens.weight"] = tables[0]

    def verify():
        safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
        checkpoint = pretrained.find(str(tmp_path), "generator")
        checkpoint.verify(generator.Generator(checkpoint.architecture).param_shapes())

    verify()
    del tensors[next(key for key in tensors if key.endswith("decoder.layers.3.fc1.bias"))]
    with pytest.raises(errors.UserError, match="has no decoder_3/feed_forward/up/bias"):
        verify()
