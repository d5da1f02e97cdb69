import asyncio
import dataclasses
import threading

import pytest

from red_jax.apps.serving import app, batching, service
from red_jax.inference.model import Reply
from red_jax.safety import crisis, crisis_screen, findings, helplines
from red_jax.safety.findings import Finding
from red_jax.system import memo

CONCERNS = ("hopeless", "You misread me.")  # The stand-in sees a concern in these words.


class Echo:
    """Stands in for a model. It answers with the last message, and can be made to wait."""

    def __init__(self):
        self.help = helplines.load("US")
        self.keeps_both_ends = True
        self.own_intents = ()
        self.reply_lengths = 1, 40
        self.labeller_notice = None
        self.calls, self.read = [], []
        self.entered, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()

    def replies(self, conversations, **options):
        for one in conversations:
            self.study(one)
        self.calls.append((conversations, options))
        self.entered.set()
        self.may_answer.wait(60)
        return [self._reply(one, options.get("intent") or "consoling") for one in conversations]

    def study(self, conversation, raw=False):
        memo.each("read", lambda new: self.read.extend(new) or new, [*map(str, conversation)])

    def drafts(self, conversation, count, **options):
        intents = ("consoling", "questioning", "wishing")[:count]
        drafts = [self.replies([conversation], intent=intent)[0] for intent in intents]
        if drafts[0].crisis:
            return [dataclasses.replace(drafts[0], text=f"I'm worried for you. {drafts[0].help}")]
        return drafts

    def screen(self, texts):
        """Stands for the learned signal too, which finds what the rules do not."""

        def screened(text):
            found = Finding("crisis", "suicide") if "Implied." in text else findings.by_rules(text)
            if found.kind:
                return crisis_screen.stopped(found, self.help)
            if any(words in text for words in CONCERNS):
                return crisis_screen.Screened("concern", help=self._help("suicide"))
            return crisis_screen.Screened("none")

        return [screened(one if isinstance(one, str) else one[-1]["content"]) for one in texts]

    def count_tokens(self, texts):
        """Takes each word for a token."""
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return sum(len(text.split()) for text in texts)

    def label(self, conversations):
        """Takes "sorry" for a strong reaction, and "why" for a weak exploration."""

        def mechanism(text, word, level):
            at = text.find(word)
            return {"level": level * (at >= 0), "spans": [[at, at + len(word)]] * (at >= 0)}

        rules = {
            "reactions": ("sorry", 2),
            "interpretations": ("\0", 1),
            "explorations": ("why", 1),
        }
        return [
            {
                "turns": [
                    {"empathy": {k: mechanism(one[-1]["content"], *r) for k, r in rules.items()}}
                ]
            }
            for one in (c["turns"] if isinstance(c, dict) else c for c in conversations)
        ]

    def _reply(self, conversation, intent):
        text = conversation[-1]["content"]
        if kind := crisis.find([text]):
            return self._crisis(kind)
        reply = Reply(f"{len(conversation)} {intent}: {text[-300:]}", intent, 2, "sad", -1.0)
        reply = dataclasses.replace(reply, truncated=len(text) > 300, cut_off=text.endswith(" and"))
        if any(words in text for words in CONCERNS):
            return dataclasses.replace(reply, risk="concern", help=self._help("suicide"))
        return reply

    def _crisis(self, kind):
        way_out = 'If I am wrong, say "You misread me". ' * (kind != "overdose")
        help = self._help(kind)
        text = f"I'm an AI. In danger, call {self.help.emergency}. {way_out}{help}"
        return Reply(text, crisis=True, risk="crisis", help=help)

    def _help(self, kind):
        lines = [f"- {line.name}: {line.contact}" for line in self.help.helplines(kind)]
        return "\n".join(["These people will listen:", "", *lines])


@pytest.fixture
def echo():
    return Echo()


@pytest.fixture
def served(host, echo):
    """Serves the stand-in, and returns the address."""

    def start(api_key=None, max_waiting=64, raw=False):
        batcher = batching.Batcher(8, max_waiting)
        return host(app.create(service.Service(echo, batcher, raw=raw), api_key))

    yield start
    echo.may_answer.set()
