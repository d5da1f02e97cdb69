"""Tokenizers behind one interface. Typed special tokens such as `</s>` stay text."""

import abc
import hashlib
import io
import pathlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import sentencepiece
import tokenizers

_SPACE_MARK = "\u2581"  # SentencePiece's stand-in for a space.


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
        return [
            Encoding(
                np.array(ids, np.int32),
                np.maximum(np.array(offsets, np.int64).reshape(-1, 2) - len(self._lead), 0),
            )
            for ids, offsets in self._encode([self._lead + text for text in texts])
        ]

    def save(self, folder: pathlib.Path) -> None:
        (folder / self.filename).write_bytes(self._serialised)

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of the tokens, less the leading space."""

    @abc.abstractmethod
    def pieces(self) -> dict[str, int]:
        """Returns the id of each piece of the vocabulary."""

    @abc.abstractmethod
    def _encode(self, texts: list[str]) -> Iterable[tuple[list[int], object]]: ...


class PretrainedTokenizer(Tokenizer):
    """The `tokenizer.json` of a RoBERTa, BART or BERT checkpoint."""

    filename = "tokenizer.json"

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

    def _encode(self, texts: list[str]) -> Iterable[tuple[list[int], object]]:
        encodings = self.backend.encode_batch(texts, add_special_tokens=False)
        return ((encoding.ids, encoding.offsets) for encoding in encodings)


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

    def _encode(self, texts: list[str]) -> Iterable[tuple[list[int], object]]:
        for text in texts:
            # A typed space mark would come back as a space, so it is spelled in bytes.
            first, *others = text.split(_SPACE_MARK)
            ids = self.backend.encode(first)
            for part in others:
                ids += self._typed_mark + self.backend.encode(part)
            utf8 = np.frombuffer(text.encode(), np.uint8)
            character_of_byte = np.cumsum(utf8 & 0xC0 != 0x80) - 1
            ends = np.cumsum(self._bytes_V[ids])
            starts = ends - self._bytes_V[ids]
            yield ids, np.stack([character_of_byte[starts], character_of_byte[ends - 1] + 1], 1)


def load(folder: pathlib.Path) -> Tokenizer:
    """Returns the tokenizer that was saved in a folder."""
    if (learned := folder / SentencePiece.filename).exists():
        return SentencePiece(learned.read_bytes())
    return PretrainedTokenizer((folder / PretrainedTokenizer.filename).read_bytes())
