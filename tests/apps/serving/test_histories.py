import asyncio
import types

import httpx2
import pytest

from red_jax.apps.serving import batching, histories, requests, service

SECRET = "I have told nobody about this. " * 8


def messages(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def chat(*texts):
    return requests.Chat(messages=messages(*texts))


def test_each_turn_is_read_once_but_only_for_the_conversation_that_sent_it(served, echo):
    def newly_read(*texts):
        echo.read.clear()
        httpx2.post(url, json={"messages": messages(*texts)}).raise_for_status()
        return len(echo.read)

    url = f"{served()}/v1/chat/completions"
    assert newly_read(SECRET) == 1
    assert newly_read(SECRET) == 1
    assert newly_read("Hello.", "Hi.", SECRET) == 3
    assert newly_read(SECRET, "Go on.", "Yes.") == 2
    assert newly_read(SECRET, "Go on.", "Yes.", "And?", "No.") == 2
    assert newly_read(SECRET, "Go on.", "No.") == 3  # The first turn's memo has been used.
    assert newly_read("I am pregnant.") == 1
    assert newly_read("I am pregnant.", "Oh?", "Yes.") == 3  # That could be guessed.


def test_a_batch_puts_nobodys_words_in_anothers_memo(echo):
    mine, theirs = {}, {}
    asked = [(messages("Mine."), mine, True), (messages("Theirs."), theirs, False)]
    service.Service(echo, batching.Batcher(8, 8))._replies(asked)
    assert "Mine." in str(mine) and "Theirs." not in str(mine) and not theirs
    assert len(echo.read) == 2


@pytest.mark.parametrize(
    ("client", "seconds", "others", "is_kept"),
    [("a", 60, 1, True), ("b", 60, 0, False), ("a", 0, 0, False), ("a", 60, 2, False)],
)
def test_a_memo_is_for_one_address_and_gives_way_in_time_or_to_newer_ones(
    monkeypatch, client, seconds, others, is_kept
):
    monkeypatch.setattr(histories, "SECONDS", seconds)
    monkeypatch.setattr(histories, "_MAX_BYTES", 2500_000)

    def heavy():
        cache = histories.PromptCache(keys_and_values=[types.SimpleNamespace(nbytes=10**6)])
        return {histories.PromptCache: cache}

    async def run():
        kept = histories.Histories()
        for name in "a", *map(str, range(others)):
            kept.keep(name, chat(SECRET), heavy())
        await asyncio.sleep(0.01)
        return kept.take(client, chat(SECRET, "Go on.", "Yes."))

    memo, known = asyncio.run(run())
    assert bool(memo) == known == is_kept
