"""What the models read: rows that each hold several examples side by side."""

from typing import Any, NamedTuple

import jax.numpy as jnp

Array = Any  # NumPy on the host, JAX on a device.
Params = dict[str, Any]

GIVEN = -1  # The `segment` of a token within a response that the model reads but need not predict.
CONTROL = -2  # That of a token with which a decoder states its intent and level before a response.
REJECTED = -3  # That of the rejected reply, which follows the chosen one in a pair's response.


class Tokens(NamedTuple):
    """Rows of tokens. Every field is `[B, S]`, but `rationale` is `[B, S, M]`."""

    id: Array
    segment: Array
    label: Array
    communication: Array
    rationale: Array
    position: Array  # Within its own example.
    slot: Array  # Which example of the row it belongs to, from 1; 0 on padding.
    example: Array  # That example's number in the corpus.
    # Where several responses share a context: which one it is in, from 1, or 0 if they all see it.
    branch: Array = None

    @classmethod
    def plain(cls, id_BS: Array, mask_BS: Array = True) -> "Tokens":
        """One example to a row, with no labels. Padding is on the right."""
        zeros_BS = jnp.zeros(id_BS.shape, jnp.int32)
        return cls(
            id=id_BS,
            segment=zeros_BS,
            label=zeros_BS,
            communication=zeros_BS,
            rationale=jnp.zeros((*id_BS.shape, 3), jnp.int32),
            position=zeros_BS + jnp.arange(id_BS.shape[1]),
            slot=zeros_BS + mask_BS,
            example=zeros_BS + jnp.arange(id_BS.shape[0])[:, None],
        )

    def members(self, slots: int) -> Array:
        """Returns `[B, E, S]`, true where a token belongs to the example in a slot."""
        return self.slot[:, None, :] == jnp.arange(1, slots + 1)[:, None]

    def is_target(self) -> Array:
        """Returns `[B, T]`, true on the tokens of a response that the model is to predict."""
        return (self.slot > 0) & (self.segment != GIVEN)

    def sees(self, other: "Tokens") -> Array:
        """Returns `[B, T, S]`, true where two tokens belong to the same example and branch."""
        same_BTS = self.slot[:, :, None] == other.slot[:, None, :]
        if other.branch is None:
            return same_BTS
        theirs_B1S = other.branch[:, None, :]
        return same_BTS & ((theirs_B1S == 0) | (theirs_B1S == self.branch[:, :, None]))

    def in_branches(self, starts_BT: Array) -> "Tokens":
        """Lets the response that begins at each start follow its context as if it were alone."""
        begun_BTT = jnp.tril(self.sees(self)) & starts_BT[:, None]
        return self._replace(
            position=self.position - jnp.max(begun_BTT * self.position[:, None], axis=-1),
            branch=(self.slot > 0) * (1 + begun_BTT.sum(axis=-1)),
        )


class Slots(NamedTuple):
    """The examples of each row. Fields are `[B, E]`, but the last two are `[B, E, M]`."""

    filled: Array
    example: Array
    label: Array
    communication: Array
    levels: Array
    has_rationale: Array


class Batch(NamedTuple):
    context: Tokens
    response: Tokens
    slots: Slots
