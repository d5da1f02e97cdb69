"""Keeps what the model found in a conversation until its next turn, in memory only.

A quick answer would tell a client that somebody had sent the same words. So a memo goes only to
the address that it came from, for its whole conversation word for word, and only once. A
conversation that is short enough to guess gets none.
"""

import asyncio
import hashlib
import json
from typing import NamedTuple

import jax

from red_jax.apps.serving import requests
from red_jax.inference.generation import PromptCache
from red_jax.system.memo import Memo

SECONDS = 600
_TOO_LONG_TO_GUESS = 200  # Characters of the user's own.
_MAX_BYTES, _BYTES_FOR_A_CHARACTER = 400 << 20, 200


class _Kept(NamedTuple):
    memo: Memo
    size: int
    expiry: asyncio.TimerHandle


class Histories:
    """Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self._kept: dict[bytes, _Kept] = {}  # The oldest first.

    def take(self, client: str, chat: requests.Chat) -> tuple[Memo, int]:
        """Returns the memo of the request before this one, and how many messages that had."""
        asked = [n for n, one in enumerate(chat.messages[:-1], start=1) if one.role == "user"]
        if asked and (memo := self._drop(_key(client, chat, asked[-1]))) is not None:
            return memo, asked[-1]
        return {}, 0

    def keep(self, client: str, chat: requests.Chat, memo: Memo) -> None:
        if sum(len(m.content) for m in chat.messages if m.role == "user") < _TOO_LONG_TO_GUESS:
            return
        arrays = jax.tree.leaves(memo.get(PromptCache, PromptCache()).keys_and_values)
        size = sum(x.nbytes for x in arrays) + _BYTES_FOR_A_CHARACTER * chat.characters()
        self._drop(key := _key(client, chat, len(chat.messages)))
        expiry = asyncio.get_running_loop().call_later(SECONDS, self._drop, key)
        self._kept[key] = _Kept(memo, size, expiry)
        while sum(one.size for one in self._kept.values()) > _MAX_BYTES:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: bytes) -> Memo | None:
        if kept := self._kept.pop(key, None):
            kept.expiry.cancel()
        return kept.memo if kept else None


def _key(client: str, chat: requests.Chat, messages: int) -> bytes:
    said = [(one.role, one.content) for one in chat.messages[:messages]]
    return hashlib.sha256(json.dumps([client, chat.situation, said]).encode()).digest()
