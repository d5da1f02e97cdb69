"""Small tokenizers that are built as each family's is, since most of the real ones are gated."""

import importlib.metadata
import io
import json

import sentencepiece
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests import toys

_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_NEMO = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CHATML, _GEMMA = ["<|im_start|>", "<|im_end|>"], ["<start_of_turn>", "<end_of_turn>"]
# For each of TRL's copies of a template: the kind of tokenizer, and the template's special tokens.
_KINDS = {
    "llama3_1": (_LLAMA_3, ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]),
    "mistral_nemo": (_NEMO, ["[INST]", "[/INST]"]),
    "qwen2_5": (_LLAMA_3.replace("{1,3}", ""), _CHATML),
    "qwen3": (_LLAMA_3.replace("{1,3}", ""), _CHATML),
    "tinyllama": ("always", []),
    "mistral_7b_v0_3": ("first", ["[INST]", "[/INST]"]),
    "gemma": ("never", _GEMMA),
    "gemma3": ("never", _GEMMA),
}
_SIZE = 390  # The tiny checkpoints have spare rows, as Qwen has.


def write(folder, template):
    """Replaces a checkpoint's tokenizer with one that suits the real template of that name."""
    kind, marks = _KINDS[template]
    specials = ["<unk>", "<s>", "</s>", *marks]
    texts = toys.texts() + ["He was 14.\n\nMy  cat"] * 200
    if kind in ("always", "first", "never"):
        backend = _sentencepiece(texts, specials, prefix=kind)
    else:
        backend = _byte_level(texts, specials, kind, is_qwen=template.startswith("qwen"))
    if not template.startswith("qwen"):
        start = [("<s>", backend.token_to_id("<s>"))]
        backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    backend.add_tokens(["<think>", "</think>"] if template == "qwen3" else [])
    backend.save(str(folder / "tokenizer.json"))
    source = importlib.metadata.distribution("trl").locate_file("trl/chat_templates")
    about = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    about["chat_template"] = (source / f"{template}.jinja").read_text("utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(about))


def _byte_level(texts, specials, pattern, is_qwen):
    backend = tokenizers.Tokenizer(models.BPE(ignore_merges=not is_qwen))
    backend.normalizer = normalizers.NFC() if is_qwen else None
    words = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, bytewise])
    backend.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": bytewise.alphabet(), "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=_SIZE, special_tokens=specials, **options)
    backend.train_from_iterator(texts, trainer)
    return backend


def _sentencepiece(texts, specials, prefix):
    """Trains SentencePiece, and converts it as Transformers does: each split is a merge."""
    from transformers import tokenization_utils_base

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=(model := io.BytesIO()),
        model_type="bpe",
        vocab_size=_SIZE,
        byte_fallback=True,
        control_symbols=specials[3:],
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = {trained.id_to_piece(n): n for n in range(_SIZE)}
    scores = {piece: trained.get_score(n) for piece, n in pieces.items()}
    merges = tokenization_utils_base.generate_merges(pieces, scores)
    backend = tokenizers.Tokenizer(
        models.BPE(pieces, merges, unk_token="<unk>", byte_fallback=True)
    )
    if prefix == "first":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        before = [normalizers.Prepend("▁")] * (prefix == "always")
        backend.normalizer = normalizers.Sequence([*before, normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps)
    backend.add_special_tokens(specials)
    return backend
