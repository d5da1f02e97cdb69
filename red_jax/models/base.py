"""The interfaces through which training, scoring and decoding use any model."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from red_jax.models import lora, transformer
from red_jax.models.inputs import Batch, Params, Slots, Tokens
from red_jax.runtime import tracing_cache

VOCABULARY_BLOCK = 128


class Model(transformer.Module):
    """A whole network: it reads a packed batch."""

    reads_response: ClassVar[bool] = True

    @abc.abstractmethod
    def forward(self, batch: Batch, *, train: bool) -> Any: ...

    @property
    def frozen_base(self) -> tuple[str, ...]:
        """The top-level parameters that LoRA leaves as they are. They are stored only once."""
        return ()

    @property
    def frozen(self) -> tuple[str, ...]:
        """The top-level parameters that are never updated."""
        return tuple(_encoders(self.param_shapes())) if self.architecture.lora_rank else ()

    @nn.nowrap
    def run(self, params: Params, batch: Batch, key: jax.Array | None = None) -> Any:
        """Applies `forward`, with dropout if there is a key."""
        train, rngs = key is not None, None if key is None else {"dropout": key}
        own = params if self.frozen_base else lora.grafted(params)
        return self.apply({"params": own}, batch, train=train, rngs=rngs, method="forward")

    @nn.nowrap
    def initial_params(self, seed: int) -> Params:
        one = jax.eval_shape(lambda: Tokens.plain(jnp.zeros((1, 1), jnp.int32)))
        batch = Batch(one, one, Slots(*[one.id] * 4, *[one.rationale] * 2))
        key, forward = jax.random.key(seed), type(self).forward
        params = self.lazy_init(key, batch, train=False, method=forward)["params"]
        if rank := self.architecture.lora_rank:
            return params | {lora.NAME: lora.init_beside(key, _encoders(params), rank)}
        return params

    @nn.nowrap
    def param_shapes(self) -> Params:
        """Returns the parameters' shapes without allocating them."""
        return _param_shapes(self)


class Output(NamedTuple):
    """The output layer. It is returned unapplied, since a batch's logits would fill memory."""

    table_VD: jax.Array
    bias_V: jax.Array
    cap: float | None = None  # Bounds the logits, as in Gemma 2.

    def padded(self) -> "Output":
        """Rounds the vocabulary up to whole blocks, with tokens that have no probability."""
        extra = -len(self.bias_V) % VOCABULARY_BLOCK
        return Output(
            jnp.pad(self.table_VD, ((0, extra), (0, 0))),
            jnp.pad(self.bias_V, (0, extra), constant_values=-jnp.inf),
            self.cap,
        )

    def logits(self, x_ND: jax.Array) -> jax.Array:
        """Returns `[V, N]`."""
        product_VN = jnp.einsum("vd,nd->vn", self.table_VD, x_ND, preferred_element_type="f4")
        return self.from_product(product_VN)

    def from_product(self, logits_VN: jax.Array) -> jax.Array:
        """Applies the cap and the bias."""
        if self.cap is not None:
            logits_VN = self.cap * jnp.tanh(logits_VN / self.cap)
        return logits_VN + self.bias_V[:, None]


class LanguageModel(Model):
    """A generator. The loss, beam search, sampling and scoring use these four methods alone."""

    end_token: int = 2

    @abc.abstractmethod
    def forward(self, batch: Batch, *, train: bool) -> tuple[jax.Array, Output]:
        """Returns the hidden state that predicts each response token, and the output layer."""

    @abc.abstractmethod
    def output(self) -> Output: ...

    @abc.abstractmethod
    def prefill(
        self, context: Tokens, intent_B: jax.Array, level_B: jax.Array, beams: int, length: int
    ) -> tuple[Any, Any]:
        """Reads one context a row. Returns the encoded prompt, and a cache for `length` tokens."""

    @abc.abstractmethod
    def decode_step(
        self,
        prompt: Any,
        cache: Any,
        last_BK: jax.Array,
        time: jax.Array,
        ancestry_BKT: jax.Array | None,
    ) -> tuple[jax.Array, Any]:
        """Extends the cache by each beam's last token. Returns its hidden state, and the cache."""


def _encoders(params: Params) -> Params:
    return {name: tree for name, tree in params.items() if name.endswith("encoder")}


@functools.lru_cache(maxsize=64)
def _param_shapes(model: Model) -> Params:
    return tracing_cache.cached(model, lambda: jax.eval_shape(model.initial_params, 0))
