"""The request handlers. Each calls the model through the batcher."""

import asyncio
import concurrent.futures
import dataclasses
import queue
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import fastapi
from fastapi import concurrency

from red_jax import errors, labels
from red_jax.apps.serving import batching, completions, histories, refused, requests
from red_jax.apps.web import apps, bodies
from red_jax.corpora.conversations import Conversation
from red_jax.inference.model import Model, Reply
from red_jax.inference.screening import crisis_reply
from red_jax.safety.crisis_screen import Screened
from red_jax.system import memo

_Future = concurrent.futures.Future[Any]
_LONG = 4000  # Characters that are new to the model.


@dataclasses.dataclass(frozen=True)
class Service:
    """`decoding` is the operator's. A client can set only what needs no compiling."""

    model: Model
    batcher: batching.Batcher
    decoding: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    raw: bool = False
    labeller: Model | None = None  # Judges empathy in the model's place.
    # Long requests have a thread of their own, so that they hold up only each other.
    slow: batching.Batcher = dataclasses.field(default_factory=lambda: batching.Batcher(1, 32))
    earlier: histories.Histories = dataclasses.field(default_factory=histories.Histories)

    async def chat(self, request: fastapi.Request) -> fastapi.Response:
        client, kept = request.client.host if request.client else "", memo.Memo()

        def submit(args: requests.Chat) -> _Future:
            controls = self._controls(args)
            conversation, (found, known) = args.conversation(), self.earlier.take(client, args)
            kept.update(found)
            asked = conversation, kept, known > 0
            return self._lane(args, known).submit(self._replies, asked, **controls)

        if_full = None if self.raw else lambda found: [crisis_reply(found)]
        args, [reply] = await self._answer(request, requests.Chat, submit, if_full)
        self.earlier.keep(client, args, kept)
        if args.stream and not (args.stream_options and args.stream_options.include_usage):
            return completions.streamed(reply, None)
        # In asyncio's own thread pool, a reply would wait behind the screening of refused requests.
        usage = await concurrency.run_in_threadpool(
            completions.usage, self.model, args.messages, reply
        )
        return (completions.streamed if args.stream else completions.whole)(reply, usage)

    async def risk(self, request: fastapi.Request) -> dict[str, Any]:
        def submit(args: requests.Post) -> _Future:
            return self._lane(args).submit(self.model.screen, args.conversation())

        _, found = await self._answer(request, requests.Post, submit, lambda found: found)
        return _safety(found)

    async def drafts(self, request: fastapi.Request) -> dict[str, Any]:
        def submit(args: requests.Drafts) -> _Future:
            options = {"count": args.count, "empathy_level": args.empathy_level, **self.decoding}
            # A new lambda is never batched with other jobs. Drafts are already a batch.
            return self._lane(args).submit(
                lambda only: [self.model.drafts(*only, **options)], args.conversation()
            )

        _, drafts = await self._answer(
            request, requests.Drafts, submit, lambda found: [crisis_reply(found, as_draft=True)]
        )
        return _safety(drafts[0]) | {"drafts": [dataclasses.asdict(one) for one in drafts]}

    async def empathy(self, request: fastapi.Request) -> dict[str, Any]:
        def submit(args: requests.Empathy) -> _Future:
            post = "\n".join(filter(None, [args.situation, args.post])).strip()
            return self._lane(args).submit(self._labelled, (args.conversation(), post))

        args, (labelled, found) = await self._answer(request, requests.Empathy, submit)
        mechanisms = labelled["turns"][-1]["empathy"]
        return _safety(found) | {
            "empathy": {
                name: one | {"rationales": [args.reply[start:end] for start, end in one["spans"]]}
                for name, one in mechanisms.items()
            },
            "communication": sum(one["level"] for one in mechanisms.values()),
            "lacks": [name for name, one in mechanisms.items() if not one["level"]],
            "notice": (self.labeller or self.model).labeller_notice,
        }

    def _controls(self, args: requests.Chat) -> dict[str, Any]:
        """Returns the reply's keywords, once checked: a bad one would fail a whole batch."""
        requests.check_model(args.model)
        intent, own = args.intent, self.model.own_intents
        if intent is not None:
            with errors.located("intent"):
                intent = (own or labels.LABELS)[labels.intent_index(intent, own)]
        controls = {"intent": intent, "empathy_level": args.empathy_level}
        return controls | args.decoding(*self.model.reply_lengths)

    def _lane(self, args: requests.Request, known: int = 0) -> batching.Batcher:
        """`known` is the number of messages that have been read before."""
        return self.slow if args.characters(known) > _LONG else self.batcher

    def _replies(
        self, asked: Sequence[tuple[Conversation, memo.Memo, bool]], **controls: Any
    ) -> list[list[Reply]]:
        conversations, memos, _ = zip(*asked, strict=True)
        if len(asked) > 1:  # What a batch finds goes in no client's memo, as it has others' words.
            for conversation, kept, is_continued in asked:
                if is_continued:
                    with memo.scope(kept):
                        self.model.study(conversation, raw=self.raw)
            memos = {}, *memos
        with memo.scope(*memos):
            replies = self.model.replies(conversations, raw=self.raw, **controls, **self.decoding)
        return [[reply] for reply in replies]

    def _labelled(self, asked: Sequence[tuple[Conversation, str]]) -> list[tuple[Any, Screened]]:
        """Labels each reply, and screens its post. The reply may well name the danger itself."""
        found = iter(self.model.screen([post for _, post in asked if post]))
        risks = [next(found) if post else Screened("none") for _, post in asked]
        return list(
            zip((self.labeller or self.model).label([one for one, _ in asked]), risks, strict=True)
        )

    async def _answer(
        self,
        request: fastapi.Request,
        schema: type[bodies.Schema],
        submit: Callable[[bodies.Schema], _Future],
        if_full: Callable[[Screened], Any] | None = None,
    ) -> tuple[bodies.Schema, Any]:
        """Returns the parsed request and its result. A refused request is screened for a crisis.

        The answer to a crisis needs no model, so `if_full` makes the result from it when the queue
        is full: many clients would retry a 429 without showing it.
        """
        body = await bodies.read(request, requests.MAX_BODY_BYTES)
        try:
            args = body.parse(schema)
            return args, await _unless_hung_up(request, submit(args))
        except ConnectionAbortedError:
            raise apps.Refusal(408, "The client hung up.") from None
        except queue.Full:
            status, cause = 429, "The server's queue is full. Try again in a moment."
        except errors.UserError as error:
            status, cause = 400, str(error)
        except apps.Refusal as refusal:
            status, cause = refusal.status_code, refusal.detail
        if not (found := await asyncio.to_thread(refused.crisis, self.model, body.data)):
            raise apps.Refusal(status, cause, crisis=False)
        if status == 429 and if_full:
            return args, if_full(found)
        raise apps.Refusal(status, f"{found.text}\n\n({cause})", **_safety(found))


async def _unless_hung_up(request: fastapi.Request, job: _Future) -> Any:
    """Once the body has been read, the next message can only be that the client has gone."""
    result, gone = asyncio.wrap_future(job), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, gone], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ConnectionAbortedError
        return result.result()
    finally:
        result.cancel()
        gone.cancel()


def _safety(found: Reply | Screened) -> dict[str, Any]:
    return {"crisis": found.risk == "crisis", "risk": found.risk, "help": found.help}
