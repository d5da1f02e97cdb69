"""Runs the generator on contexts, in batches of a few fixed shapes."""

import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from red_jax import errors, memory
from red_jax.checkpoints import parts
from red_jax.config import settings
from red_jax.corpora import text
from red_jax.decoding import responses, weights
from red_jax.decoding.rules import Hypotheses, Rules
from red_jax.features import examples, packing
from red_jax.inference.network import Network
from red_jax.models.base import LanguageModel
from red_jax.models.decoder import Decoder
from red_jax.models.inputs import Params, Tokens
from red_jax.runtime.sharding import FSDP, ROWS

_NOT_COMPILED = settings.Decoding().model_dump(
    include={"seed", "temperature", "top_p", "max_length", "rerank", "relevance", "encoder"}
)
_ROW_BLOCK = 128  # A multiple of every chunk in which a decoder reads its prompt.


class Candidate(NamedTuple):
    text: str
    score: float
    cut_off: bool = False  # Whether it reached the length limit before it ended.


@dataclasses.dataclass
class PromptCache:
    """The prompts that a decoder read last. Of the next ones, it then reads only what is new."""

    id_BS: np.ndarray | None = None  # -1 where the cache has no token.
    keys_and_values: Any = None


class TextGenerator:
    def __init__(self, network: Network) -> None:
        self.network = network
        full = packing.round_up(network.part.spec.features.context_length, network.hardware.align)
        # Padding is read at each step, and each length is compiled, so there are at most two.
        self.row_lengths = sorted({min(packing.round_up(full // 3, _ROW_BLOCK), full), full})
        self._program = functools.cache(self._compile)
        self._room: dict[tuple[settings.Decoding, int], int] = {}  # The longest that is compiled.
        self._running = threading.Lock()  # Two threads' collectives could wait for each other.

    def generate(
        self,
        prompts: Sequence[examples.Example],
        decoding: settings.Decoding,
        end: int | None = None,
        cache: PromptCache | None = None,
    ) -> list[list[Candidate]]:
        """Returns responses to each context, with its label and level, the best first.

        They stop at the token `end`, if it is given, in place of the usual one.
        """
        longest = self._longest(decoding, is_reply=end is None)
        end = self.network.part.tokenizer.end if end is None else end
        how = decoding.replace(**_NOT_COMPILED)
        room = self._room[how, end] = max(longest, self._room.get((how, end), 0))
        program = self._program(how.replace(max_length=room), end)
        # A decoder's last token is read by the first step of decoding.
        lead = int(self.network.part.is_decoder)
        candidates: dict[int, list[Candidate]] = {}
        for numbers, size in self._batches(prompts, decoding.replace(max_length=room)):
            batch = [prompts[n] for n in numbers + numbers[:1] * (size - len(numbers))]
            request = responses.Request(
                packing.one_to_a_row(examples.stack(batch), self._row_length(batch)),
                np.array([prompt.label for prompt in batch], np.int32),
                np.array([prompt.communication for prompt in batch], np.int32),
                # A sample follows from the seed and its own context, whatever else is in the batch.
                np.array([_seed(p.context[: -lead or None], decoding) for p in batch], np.uint32),
                settings_B3=np.array(
                    [[decoding.temperature, decoding.top_p, longest]] * size, "f4"
                ),
            )
            with self._running:
                if lead:
                    read = self._read(request.context, cache or PromptCache())
                    request = request._replace(cache=read)
                tokens_BKT, scores_BK = jax.device_get(program(self._params, request))
            written = map(self._detokenise, tokens_BKT[..., :longest], scores_BK)
            candidates.update(zip(numbers, written, strict=False))
        return [candidates[n] for n in range(len(prompts))]

    @property
    def takes_one_at_a_time(self) -> bool:
        """With a large model, a CPU loses more by reading a batch's padding than it gains."""
        return memory.is_large(self.network.module) and not self.network.hardware.static_shapes

    def largest_batch(self, decoding: settings.Decoding) -> int:
        """Returns the most prompts that one device takes at a time."""
        network, limits = self.network, self.network.part.spec.features
        if self.takes_one_at_a_time:
            return 1
        rows, written = network.hardware.search_rows, decoding.max_length or limits.response_length
        cached = limits.context_length + decoding.width * written
        room = memory.prompts_at_once(network.module, network.params, network.hardware, cached)
        return min(max(1, rows // decoding.width), rows // 32, room)

    def _batches(
        self, prompts: Sequence[examples.Example], decoding: settings.Decoding
    ) -> Iterator[tuple[list[int], int]]:
        """Yields the numbers of prompts of like length, and the size of the batch for them."""
        most, devices = self.largest_batch(decoding), self.network.hardware.devices
        waiting = sorted(range(len(prompts)), key=lambda n: len(prompts[n].context))
        while waiting:
            # A few fixed shapes: the largest that would be more than half full.
            shapes = (n for n in (most, min(most, 8)) if 2 * len(waiting) > n * devices)
            size = next(shapes, 1) * devices
            yield sorted(waiting[:size]), size  # In their own order, as a `PromptCache` has them.
            del waiting[:size]

    def _row_length(self, batch: Sequence[examples.Example]) -> int:
        longest = max(len(prompt.context) for prompt in batch)
        beyond = self.row_lengths[-1] + self.network.hardware.align  # For a decoder's controls.
        return next((length for length in self.row_lengths if length >= longest), beyond)

    def _longest(self, decoding: settings.Decoding, *, is_reply: bool) -> int:
        trained = self.network.part.spec.features.response_length
        longest = decoding.max_length or trained
        if is_reply and not decoding.min_length <= longest <= trained:
            raise errors.UserError(
                f"min_length ({decoding.min_length}) must not exceed max_length ({longest}), nor "
                f"that the {trained} tokens that this model was trained on."
            )
        return longest

    def _read(self, context: Tokens, cache: PromptCache) -> Any:
        """Brings the cache up to these prompts, and returns its keys and values."""
        if cache.id_BS is None or cache.id_BS.shape != context.id.shape:
            module, rows = cast(Decoder, self.network.module), self.network.hardware.sharding(ROWS)
            prompts, length = context.id.shape
            cache.id_BS = np.full(context.id.shape, -1)
            cache.keys_and_values = module.empty_cache(self._params, prompts, length, rows)
        known_B = np.cumprod(cache.id_BS == context.id, axis=1).sum(axis=1, dtype=np.int32)
        cache.keys_and_values = self._reader(
            self._params, (context, cache.keys_and_values, known_B)
        )
        is_read_BS = np.arange(context.id.shape[1]) < (context.slot > 0).sum(axis=1)[:, None] - 1
        cache.id_BS = np.where(is_read_BS, context.id, -1)
        return cache.keys_and_values

    @functools.cached_property
    def _reader(self) -> Callable[[Params, Any], Any]:
        module = self.network.module

        def read(params: Params, inputs: Any) -> Any:
            return module.apply({"params": params}, *inputs, method="read_prompts")

        return self.network.hardware.data_parallel(read, (module, "read_prompts"))

    @functools.cached_property
    def _params(self) -> Params:
        hardware, params = self.network.hardware, self.network.params
        is_divided = hardware.mesh.shape[FSDP] > 1
        if hardware.static_shapes or hardware.dtype != np.float32 or is_divided or hardware.int8:
            return params
        return hardware.replicate(weights.for_cpu(cast(LanguageModel, self.network.module), params))

    def _detokenise(self, tokens_KT: np.ndarray, scores_K: np.ndarray) -> list[Candidate]:
        tokenizer = self.network.part.tokenizer
        return [
            Candidate(
                tokenizer.decode(tokens_T[tokens_T != tokenizer.end].tolist()).strip(),
                score,
                cut_off=tokenizer.end not in tokens_T,
            )
            for tokens_T, score in zip(tokens_KT, scores_K.tolist(), strict=True)
            if score > -np.inf
        ]

    def _compile(
        self, decoding: settings.Decoding, end: int
    ) -> Callable[[Params, responses.Request], Hypotheses]:
        rules = Rules(
            self.network.part.tokenizer.start,
            end,
            self._longest(decoding, is_reply=False),
            decoding.min_length,
            decoding.no_repeat_ngram,
            suppressed_tokens(self.network.part),
        )
        generator = cast(LanguageModel, self.network.module)
        write = functools.partial(responses.write, generator, rules, decoding)
        return self.network.hardware.data_parallel(write, write.args)


def suppressed_tokens(part: parts.Part) -> tuple[int, ...]:
    """Returns the tokens that no response may have: special, unused or a numeral placeholder's."""
    tokenizer = part.tokenizer
    never = {*tokenizer.specials, *range(tokenizer.size, part.spec.architecture.vocabulary)}
    if part.spec.features.mask_numerals:
        marks = text.NUMERAL[0], text.NUMERAL[1:-1]
        never |= {n for piece, n in tokenizer.pieces().items() if _contains(piece, marks)}
    return tuple(sorted(never - {tokenizer.end}))


def _seed(context: np.ndarray, decoding: settings.Decoding) -> int:
    return zlib.crc32(context.tobytes(), decoding.seed)


def _contains(piece: str, marks: Sequence[str]) -> bool:
    """Whether a piece holds one of the marks. SentencePiece writes a byte as `<0x3C>`."""
    if piece.startswith("<0x"):
        piece = chr(int(piece[1:-1], 16))
    return any(mark in piece for mark in marks)
