"""Describes a tokenizer.json to llama.cpp, which has its own code for each kind of tokenizer."""

import json
import re
from typing import Any, NoReturn

import gguf

from red_jax import errors
from red_jax.features.chat_tokenizer import ChatTokenizer

_SPACE = "\u2581"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
)
# llama.cpp's name for: whether a whole word in the vocabulary skips the merges, and the splits.
_PRE_TOKENIZERS = {
    (False, "words"): "gpt-2",
    (False, "digits", "words"): "smollm",
    (False, _WORDS.replace("DIGITS", r"\p{N}") + _SPACES): "qwen2",
    (False, _WORDS.replace("DIGITS", r"\p{N}{1,3}") + _SPACES): "smaug-bpe",
    (True, _WORDS.replace("DIGITS", r"\p{N}{1,3}") + _SPACES): "llama-bpe",
    (True, _TEKKEN + _SPACES): "tekken",
}
_CHAT = [
    {"role": "user", "content": "My cat, Tom,  was 14.\n\nI'm sad \U0001f63f"},
    {"role": "assistant", "content": "(sad, empathy 3)\nOh no."},
    {"role": "user", "content": "Yes."},
]


def add(writer: gguf.GGUFWriter, tokenizer: ChatTokenizer, rows: int) -> None:
    """Adds a token for each row of the embedding table, and the chat template."""
    stated, backend = json.loads(tokenizer.files[tokenizer.filename]), tokenizer.backend
    model, pieces = stated["model"], tokenizer.pieces()
    if model["type"] != "BPE":
        _refuse(f"its model is {model['type']}, and only BPE is written")
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    # A piece with SentencePiece's space is spelled otherwise in a text, so merges must reach it.
    added = {x["content"]: x["special"] for x in stated["added_tokens"]}
    added = {piece: special for piece, special in added.items() if special or _SPACE not in piece}
    has_bytes, kinds = model.get("byte_fallback", False), gguf.TokenType
    tokens, types = [f"[UNUSED {n}]" for n in range(rows)], [kinds.UNUSED] * rows
    for piece, n in pieces.items():
        if n < rows:  # Gemma 3 has a spare token for images.
            tokens[n], types[n] = piece, kinds.NORMAL
            if has_bytes and re.fullmatch("<0x[0-9A-F]{2}>", piece):
                types[n] = kinds.BYTE
            elif piece in added:
                types[n] = kinds.CONTROL if added[piece] else kinds.USER_DEFINED
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_tokenizer_model("llama" if has_bytes else "gpt2")
    if has_bytes:  # llama.cpp first joins the pair whose result has the highest score.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        writer.add_token_scores([-float(ranks.get(piece, len(merges))) for piece in tokens])
    else:
        writer.add_tokenizer_pre(_pre_tokenizer(stated))
        writer.add_token_merges([" ".join(pair) for pair in merges])

    def ids(text: str, prefix: str) -> list[int]:
        if text in added:
            return [pieces[text]]
        if has_bytes:
            return [x.id for x in backend.model.tokenize((prefix + text).replace(" ", _SPACE))]
        return backend.encode(text, add_special_tokens=False).ids

    # llama.cpp cuts a text at the added tokens, and puts a space before each stretch or none.
    marks = "|".join(map(re.escape, sorted(added, key=len, reverse=True)))
    texts = list(filter(None, re.split(f"({marks})", tokenizer.render(_CHAT))))
    ours = tokenizer.prompt(_CHAT)
    prefixes = [x for x in ("", " ") if [n for text in texts for n in ids(text, x)] == ours]
    if not prefixes:
        _refuse("it treats spaces or added tokens in a way that llama.cpp does not")
    writer.add_add_space_prefix(bool(prefixes[0]))
    writer.add_eos_token_id(tokenizer.end)
    writer.add_bos_token_id(pieces.get(tokenizer.named.get("bos_token", ""), tokenizer.end))
    if model.get("unk_token") in pieces:
        writer.add_unk_token_id(pieces[model["unk_token"]])
    writer.add_add_bos_token(bool(added_start(tokenizer)))
    writer.add_add_eos_token(False)
    writer.add_chat_template(tokenizer.source)


def added_start(tokenizer: ChatTokenizer) -> str:
    """Returns the token that llama.cpp is told to put before every text, if there is one."""
    start = tokenizer.named.get("bos_token", "")
    is_added = tokenizer.backend.encode("").tokens[:1] == [start]
    return start if is_added and tokenizer.render(_CHAT).startswith(start) else ""


def _pre_tokenizer(stated: dict[str, Any]) -> str:
    whole, splits = stated["pre_tokenizer"] or {"type": "none"}, []
    steps = whole.get("pretokenizers", [whole])
    for step in steps:
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            splits += ["words"] * step.get("use_regex", True)
        elif step["type"] == "Split" and step["behavior"] == "Isolated" and not step["invert"]:
            splits.append(step["pattern"].get("Regex"))
        else:
            splits.append("digits" if step.get("individual_digits") else "unknown")
    name = _PRE_TOKENIZERS.get((stated["model"].get("ignore_merges", False), *splits))
    if not name or steps[-1]["type"] != "ByteLevel":
        _refuse(f"its pre-tokenizer is none of {', '.join(_PRE_TOKENIZERS.values())}")
    # Qwen's NFC changes only a letter that is typed apart from its accent.
    if (normalizer := stated["normalizer"]) and normalizer["type"] != "NFC":
        _refuse(f"it has a {normalizer['type']} normalizer")
    return name


def _refuse(cause: str) -> NoReturn:
    raise errors.UserError(
        f"It cannot be exported as GGUF: llama.cpp would not follow its tokenizer, since {cause}. "
        "Use --format=transformers."
    )
