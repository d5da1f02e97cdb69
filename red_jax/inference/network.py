"""A module with its parameters on the devices, and the packing of its inputs into batches."""

import dataclasses
import functools
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from red_jax import memory
from red_jax.checkpoints import parts
from red_jax.features import examples as examples_lib
from red_jax.features import packing
from red_jax.features.examples import Example
from red_jax.models import lora
from red_jax.models.base import Model
from red_jax.models.inputs import Batch, Params
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import sharding
from red_jax.runtime.hardware import Hardware
from red_jax.system import streams

T = TypeVar("T")

# The texts that the device reads while the host tokenises as many more. Fewer short ones would not
# fill an accelerator's microbatch.
_GROUP = 1024
# JAX queues at most 32 programs for a device. If one thread took them all, the others would wait.
_IN_FLIGHT = 12  # Of each group, and a thread has up to two groups under way.
_TOKENS_PER_SLOT = 4
_SHORT_ROW = 64  # Holds a usual chat message.
_MAX_RATIO = 1.5  # Of a row's context to its response.
_WORTH_PACKING_TIGHTLY = 256  # The width from which padding costs more than avoiding it.


@dataclasses.dataclass(frozen=True)
class Network:
    part: parts.Part
    params: Params
    hardware: Hardware

    @classmethod
    def load(
        cls,
        folder: pathlib.Path,
        hardware: Hardware,
        read_step: Callable[[Params], Params] | None = None,
    ) -> "Network":
        part = parts.read(folder)
        return cls.place(part, parts.read_params(folder, part, read_step), hardware)

    @classmethod
    def place(cls, part: parts.Part, params: Params, hardware: Hardware) -> "Network":
        """Puts weights on the devices. A decoder's are divided among them if it needs that."""
        if not part.is_decoder:
            return cls(part, hardware.replicate(params), hardware)
        limits, module = part.spec.features, part.module()
        length = limits.context_length + limits.response_length
        if memory.is_large(module):
            hardware_lib.return_freed_memory()
        if hardware.int8:  # Each device then holds the whole model.
            return cls(part, hardware.replicate({lora.BASE: lora.in_int8(params)}), hardware)
        own = memory.for_inference(module, params, hardware, length)
        return cls(part, sharding.boxed(sharding.shard(params, own), params, own), own)

    @functools.cached_property
    def module(self) -> Model:
        return self.part.module(self.hardware.dtype)

    @property
    def response_room(self) -> int:
        """The tokens of response that a row holds."""
        longest = packing.round_up(self.part.spec.features.response_length, self.hardware.align)
        return 2 * longest * self.module.reads_response

    def run(
        self, examples: Sequence[Example], prepare: Callable[[Batch], Batch] = lambda batch: batch
    ) -> Iterator[tuple[Batch, Any]]:
        """Starts the examples on the device, and returns their packed microbatches and outputs."""
        batches = self._microbatches(examples_lib.stack(examples)) if examples else ()
        running: list[tuple[Batch, Any]] = []
        for batch in map(prepare, batches):
            if len(running) >= _IN_FLIGHT:
                jax.block_until_ready(running[-_IN_FLIGHT][1])
            running.append((batch, self._apply(self.params, batch)))
        return ((batch, jax.device_get(output)) for batch, output in running)

    def log_probabilities(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Returns `[N, C]` for each head of a classifier."""
        groups = in_groups(lambda some: functools.partial(_in_order, self.run(some)), examples)
        return [log_softmax(np.concatenate(head)) for head in zip(*groups, strict=True)]

    def read_whole(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Reads texts in windows. Yields groups of them: each one's text, and their outputs."""

        def start(numbers: Sequence[int]) -> Callable[[], tuple[np.ndarray, list[np.ndarray]]]:
            windows = self.part.featuriser().windows([texts[number] for number in numbers])
            running = self.run([window.example for window in windows])
            return lambda: (np.array([numbers[w.owner] for w in windows]), _in_order(running))

        return in_groups(start, range(len(texts)))

    def warm_up(self) -> None:
        """Compiles every shape that `run` can choose."""
        tokens = np.zeros(1, examples_lib.TOKEN)
        one = examples_lib.stack([Example(tokens, tokens)])
        ratios = np.linspace(0, _MAX_RATIO, 1000).tolist()
        sizes = 0, _SHORT_ROW + 1, sys.maxsize
        for layout in {self._layout(size, ratio) for size in sizes for ratio in ratios}:
            self._apply(self.params, next(packing.microbatches(one, np.arange(1), layout)))

    @functools.cached_property
    def _apply(self) -> Callable[[Params, Batch], Any]:
        return self.hardware.data_parallel(self.module.run, self.module.run)

    def _microbatches(self, stacked: examples_lib.Examples) -> Iterator[Batch]:
        entries, chosen = stacked.entries, np.arange(stacked.size)
        ratio = entries["context_length"].sum() / max(entries["response_length"].sum(), 1)
        layout = self._layout(len(stacked.tokens), ratio)
        if self.hardware.static_shapes:
            return packing.microbatches(stacked, chosen, layout)
        packer = packing.place_tightly if self._is_wide else packing.place
        last = self._layout(min(len(stacked.tokens), _SHORT_ROW + 1), ratio)
        return packing.microbatches(stacked, chosen, layout, packer, last)

    @property
    def _is_wide(self) -> bool:
        return self.part.spec.architecture.width >= _WORTH_PACKING_TIGHTLY

    def _layout(self, tokens: int, ratio: float) -> packing.Layout:
        """Returns one of a few shapes: a single row for a few texts, and otherwise many."""
        hardware, response = self.hardware, self.response_room
        longest = packing.round_up(self.part.spec.features.context_length, hardware.align)
        # Rows whose two sides fill at the same rate hold the least padding.
        context = max(longest, packing.round_up(round(min(ratio, _MAX_RATIO) * response), 32))
        rows = hardware.forward_rows(max(context, response))
        if tokens < rows * context // 2:
            rows, context = hardware.devices, max(response, longest)
        if tokens <= _SHORT_ROW and self._is_wide and not response:
            context = min(context, _SHORT_ROW)
        # A window of a response has at least its two end tokens.
        slots = max(context // _TOKENS_PER_SLOT, response // 2)
        return packing.Layout(rows, context, response, slots)


class Networks(Mapping[str, Network]):
    """A model's parts by their kind. Each is loaded when it is first used."""

    def __init__(self, loaders: Mapping[str, Callable[[], Network]]) -> None:
        self._loaders = {kind: functools.cache(load) for kind, load in loaders.items()}

    def __getitem__(self, kind: str) -> Network:
        return self._loaders[kind]()

    def __contains__(self, kind: object) -> bool:
        return kind in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def in_groups(start: Callable[..., Callable[[], T]], *columns: Sequence[Any]) -> Iterator[T]:
    """Yields each group's result, while the device works on the next group.

    `start` hands a group of each column to the device, and returns what waits for the result.
    """
    started = map(start, *(streams.chunks(column, _GROUP) for column in columns))
    return (finish() for finish in streams.one_ahead(started))


def _in_order(running: Iterable[tuple[Batch, Any]]) -> list[np.ndarray]:
    """Returns each output that has a value for each slot, with a row for each example."""
    own = [
        [x_BE[batch.slots.filled] for x_BE in (batch.slots.example, *jax.tree.leaves(output))]
        for batch, output in running
    ]
    numbers, *outputs = map(np.concatenate, zip(*own, strict=True))
    return [output[np.argsort(numbers)] for output in outputs]


def log_softmax(logits: Any) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
