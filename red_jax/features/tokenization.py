"""Tokenizers behind one interface. Typed special tokens such as `</s>` stay text."""

import abc
import hashlib
import io
import itertools
import pathlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import sentencepiece
import tokenizers

_SPACE_MARK = "\u2581"  # SentencePiece's stand-in for a space.
_TEXTS_FOR_A_THREAD = 256


class Encoding(NamedTuple):
    """A text's tokens, and the characters that each one covers (perhaps none, perhaps shared)."""

    ids: np.ndarray
    offsets_N2: np.ndarray


class Tokenizer(abc.ABC):
    """Encodes each text with a leading space, so that a turn's first word is like any other."""

    filename: str
    size: int
    start: int
    end: int
    specials: frozenset[int]
    _lead = " "

    def __init__(self, serialised: bytes) -> None:
        self._serialised = serialised
        self.fingerprint = hashlib.sha256(serialised).hexdigest()

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """Returns the tokens of each text, without start or end tokens."""
        if not texts:
            return []
        ids, offsets_T2 = self._encode([self._lead + text for text in texts])
        ends = list(itertools.accumulate(map(len, ids)))
        ids_T = np.fromiter(itertools.chain.from_iterable(ids), np.int32, ends[-1])
        offsets_T2 = np.maximum(offsets_T2 - len(self._lead), 0)
        return [Encoding(ids_T[a:b], offsets_T2[a:b]) for a, b in itertools.pairwise([0, *ends])]

    def save(self, folder: pathlib.Path) -> None:
        (folder / self.filename).write_bytes(self._serialised)

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of the tokens, less the leading space."""

    @abc.abstractmethod
    def pieces(self) -> dict[str, int]:
        """Returns the id of each piece of the vocabulary."""

    @abc.abstractmethod
    def _encode(self, texts: list[str]) -> tuple[list[list[int]], np.ndarray]:
        """Returns each text's ids, and the offsets of all their tokens in one array."""


class PretrainedTokenizer(Tokenizer):
    """The `tokenizer.json` of a RoBERTa, BART or BERT checkpoint."""

    filename = "tokenizer.json"
    _lead_tokens = 0  # Those that are dropped from the start of each text.

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        self.backend = tokenizers.Tokenizer.from_buffer(serialised)
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True
        self.size = self.backend.get_vocab_size()
        self.start, self.end = self._ends()
        added = self.backend.get_added_tokens_decoder()
        self.specials = frozenset(index for index, token in added.items() if token.special)

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(list(ids)).removeprefix(" ")

    def pieces(self) -> dict[str, int]:
        return self.backend.get_vocab()

    def _ends(self) -> Sequence[int]:
        return self.backend.encode("").ids

    def _encode(self, texts: list[str]) -> tuple[list[list[int]], np.ndarray]:
        found = self.backend.encode_batch(texts, add_special_tokens=False)
        spans = itertools.chain.from_iterable(one.offsets[self._lead_tokens :] for one in found)
        offsets_T2 = np.fromiter(itertools.chain.from_iterable(spans), np.int64).reshape(-1, 2)
        return [one.ids[self._lead_tokens :] for one in found], offsets_T2


class SentencePiece(Tokenizer):
    """A vocabulary learned from the corpus. It is lossless: unseen characters become bytes."""

    filename = "sentencepiece.model"

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        self.backend = backend = sentencepiece.SentencePieceProcessor(model_proto=serialised)
        self.size = backend.get_piece_size()
        self.start, self.end = backend.bos_id(), backend.eos_id()
        self.specials = frozenset((self.start, self.end, backend.pad_id(), backend.unk_id()))
        self._bytes_V = np.array([
            1 if backend.is_byte(index) else len(piece.replace(_SPACE_MARK, " ").encode())
            for piece, index in self.pieces().items()
        ])  # fmt: skip
        self._typed_mark = [backend.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()]

    @classmethod
    def train(cls, texts: Iterable[str], size: int) -> "SentencePiece":
        """Learns a vocabulary of at most `size` pieces."""
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" " + text[:1000] for text in texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode([int(index) for index in ids]).removeprefix(" ")

    def pieces(self) -> dict[str, int]:
        return {self.backend.id_to_piece(index): index for index in range(self.size)}

    def _encode(self, texts: list[str]) -> tuple[list[list[int]], np.ndarray]:
        ids = self.backend.encode(texts, num_threads=1 + len(texts) // _TEXTS_FOR_A_THREAD)
        for n, text in enumerate(texts):
            if _SPACE_MARK in text:  # It would come back as a space, so it is spelled in bytes.
                ids[n], *others = map(self.backend.encode, text.split(_SPACE_MARK))
                ids[n] += [id for part in others for id in self._typed_mark + part]
        utf8 = np.frombuffer("".join(texts).encode(), np.uint8)
        character_of_byte = np.cumsum(utf8 & 0xC0 != 0x80) - 1
        bytes_T = self._bytes_V[np.fromiter(itertools.chain.from_iterable(ids), np.int32)]
        ends_T = np.cumsum(bytes_T)
        edges = character_of_byte[ends_T - bytes_T], character_of_byte[ends_T - 1] + 1
        before_T = np.cumsum([0, *map(len, texts[:-1])]).repeat(list(map(len, ids)))
        return ids, np.stack(edges, axis=1) - before_T[:, None]


def load(folder: pathlib.Path) -> Tokenizer:
    """Returns the tokenizer that was saved in a folder."""
    if (learned := folder / SentencePiece.filename).exists():
        return SentencePiece(learned.read_bytes())
    return PretrainedTokenizer((folder / PretrainedTokenizer.filename).read_bytes())
