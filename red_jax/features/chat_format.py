"""A pretrained decoder's examples: a dialogue's messages, rendered by its own chat template.

The controls are the first line of a reply. With SmolLM2's template, an example ends:

    <|im_start|>user
    My cat died today.<|im_end|>
    <|im_start|>assistant
    (consoling, empathy 3)
    I'm so sorry.<|im_end|>
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from red_jax import errors, labels
from red_jax.corpora import text
from red_jax.features import examples
from red_jax.features.chat_tokenizer import ChatTokenizer, Message
from red_jax.features.examples import Example
from red_jax.features.featuriser import Context, Encoded, Featuriser
from red_jax.models import inputs
from red_jax.records import Dialogue, Turn

USUAL_INTENT, USUAL_LEVEL = "acknowledging", 3  # If nothing chooses. They suit good news and bad.
FEWEST_TOKENS = 8  # Of a turn that is cut. Fewer would say nothing.
SILENCE = "..."  # The user's message where there is none. Many templates need roles to alternate.
# A pass's context has no loss, and a long one would widen every packed row.
_CONTEXT_SHARE = 8
_SHORTEST_CONTEXT = 128


@dataclasses.dataclass(frozen=True)
class ChatFeaturiser(Featuriser):
    tokenizer: ChatTokenizer
    takes_intent: bool = False
    takes_level: bool = False

    def messages(self, turns: Sequence[Turn], preamble: Sequence[str] = ()) -> list[Message]:
        """Returns the chat that asks for the next reply, which opens with any `preamble`."""
        system, chat = self.features.system_prompt, []
        if system and self.tokenizer.has_system_role:
            chat.append({"role": "system", "content": system})
        elif system:
            preamble = [system + "\n", *preamble]
        said = list(preamble)
        for turn in [*turns, None]:
            if turn and turn.role == "speaker":
                said.append(self._masked(turn.text))
                continue
            chat.append({"role": "user", "content": "\n".join(said) or SILENCE})
            said = []
            if turn:
                content = self._heading_of(turn) + self._masked(turn.text)
                chat.append({"role": "assistant", "content": content})
        return chat

    def controls_text(self, intent: str, level: int | str) -> str:
        """Returns the line that states a response's intent and level."""
        parts = [intent] * self.takes_intent + [f"empathy {level}"] * self.takes_level
        return f"({', '.join(parts)})" if parts else ""

    @functools.cached_property
    def controls(self) -> list[list[np.ndarray]]:
        """The tokens of that line, for each intent and level."""
        levels = range(labels.MAX_COMMUNICATION + 1)
        return [
            [
                tokens_of(ids, inputs.CONTROL)
                for ids, _ in self.tokenizer.encode([self._line(intent, n) for n in levels])
            ]
            for intent in self.features.own_intents + labels.LABELS
        ]

    @functools.cached_property
    def longest_controls(self) -> int:
        return max(len(tokens) for levels in self.controls for tokens in levels)

    def first_reply(self, written: str) -> str:
        """A decoder that fails to stop may write new controls, which no reader should see."""
        line = re.escape(self.controls_text("INTENT", "LEVEL"))
        line = line.replace("LEVEL", r"\d")
        line = line.replace("INTENT", f"(?:{'|'.join(map(re.escape, self.features.intents))})")
        return re.split(rf"\s*\n{line}", written)[0] if line else written

    def prompt(self, context: np.ndarray, intent: int, level: int) -> Example:
        tokens = np.concatenate([context, self.controls[intent][level]])
        return Example(tokens, label=intent, communication=level)

    def responses(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        """Yields training examples, whose targets are the controls as well as the reply.

        Neighbouring replies to one context share an example, so that the context is read once.
        """
        limit = self.features.context_length + self.features.response_length
        for _, group in itertools.groupby(
            self._each_response(dialogues, counts), lambda one: one.context.tobytes()
        ):
            joined = next(group)
            for one in group:  # noqa: B031 - it goes on after the first.
                both = np.concatenate([joined.response, one.response])
                has_ended = joined.response["id"][-1] == self.tokenizer.end
                if has_ended and len(one.context) + len(both) <= limit:
                    joined = joined._replace(response=both)
                else:
                    yield joined
                    joined = one
            yield joined

    def _each_response(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        """With `pass_length`, an example goes on through the later replies that fit.

        It ends early if the template rewrites the past, as Qwen3's does, so every reply has its
        usual prompt.
        """
        limit, room = self.features.pass_length, self.features.context_length
        if limit:
            room = min(room, max(limit // _CONTEXT_SHARE, _SHORTEST_CONTEXT))
        for encoded in self._encode_all(dialogues):
            targets = collections.deque(self._targets(encoded, counts))
            counts["responses"] += len(targets)
            while targets:
                index = targets.popleft()
                turns, preamble, context = self._fit(encoded, index, room)
                counts["contexts cut to the length limit"] += context.truncated
                first = self._with_controls(encoded, index)
                row = np.concatenate([context.tokens, first.response])
                while limit and targets:
                    turns += encoded.dialogue.turns[index : targets[0]]
                    asked = self._tokens(turns, preamble)
                    more = self._with_controls(encoded, targets[0]).response
                    goes_on = np.array_equal(asked["id"][: len(row)], row["id"])
                    if not goes_on or len(asked) + len(more) > limit:
                        break
                    row, index = np.concatenate([row, asked[len(row) :], more]), targets.popleft()
                yield first._replace(context=context.tokens, response=row[len(context.tokens) :])

    def _with_controls(self, encoded: Encoded, index: int) -> Example:
        alone = self._example(encoded, index, Context(examples.NO_TOKENS, False))
        return alone._replace(response=np.concatenate([alone.context, alone.response]))

    def _context_before(self, encoded: Encoded, index: int, limit: int) -> Context:
        return self._fit(encoded, index, limit)[2]

    def _fit(
        self, encoded: Encoded, index: int, limit: int
    ) -> tuple[list[Turn], list[str], Context]:
        """Returns the latest turns that fit, what precedes them, and their prompt."""
        before = encoded.prefixes[index - 1], encoded.situation[1:-1][: limit // 4]
        preamble = [self.tokenizer.decode(one["id"].tolist()) for one in before if len(one)]
        # The system prompt and the template's own text come on top of a pass's short context.
        room = min(limit + self._overhead, self.features.context_length) - self.longest_controls
        recent = slice(max(0, index - limit), index)
        turns = list(encoded.dialogue.turns[recent])
        sizes = [len(tokens) - 2 for tokens in encoded.turns[recent]]
        excess, marks = float(sum(sizes) - room), 0.0
        while True:
            while excess > 0:
                kept = int(sizes[0] - excess)
                if kept >= (FEWEST_TOKENS if len(turns) > 1 else 1):
                    turns[0], sizes[0], excess = self._cut(turns[0], kept), kept, 0
                elif len(turns) > 1:
                    excess -= sizes.pop(0) + marks
                    del turns[0]
                else:
                    raise errors.UserError(
                        f"data.context_length ({self.features.context_length}) leaves no room for "
                        "a message beside the chat template and the system prompt."
                    )
            tokens = self._tokens(turns, preamble)
            excess, marks = len(tokens) - room, (len(tokens) - sum(sizes)) / len(turns)
            if excess <= 0:
                is_whole = tuple(turns) == encoded.dialogue.turns[:index]
                return turns, preamble, Context(tokens, not is_whole)

    def _cut(self, turn: Turn, kept: int) -> Turn:
        words = self._masked(turn.text)
        starts_N = self.tokenizer.encode([words])[0].offsets_N2[:, 0]
        kept = min(kept, len(starts_N))
        head = kept // 2 * self.features.keep_both_ends
        ends = words[: starts_N[head]].rstrip(), words[starts_N[head - kept] :].lstrip()
        return dataclasses.replace(turn, text=" ".join(filter(None, ends)))

    @functools.cached_property
    def _overhead(self) -> int:
        return len(self._tokens([], []))

    def _tokens(self, turns: Sequence[Turn], preamble: Sequence[str]) -> np.ndarray:
        return tokens_of(self.tokenizer.prompt(self.messages(turns, preamble)), inputs.GIVEN)

    def _heading_of(self, turn: Turn) -> str:
        """A model that is trained in passes sees its earlier responses as it wrote them."""
        if not self.features.pass_length:
            return ""
        intent = (self.features.own_intents + labels.LABELS)[self._intent(turn)]
        line = self._line(intent, turn.level or 0)
        return line and line + self.tokenizer.reply_lead

    def _line(self, intent: str, level: int) -> str:
        line = self.controls_text(intent, level)
        return line and line + "\n"

    def _masked(self, words: str) -> str:
        return text.mask_numerals(words) if self.features.mask_numerals else words


def tokens_of(ids: Sequence[int] | np.ndarray, segment: int = 0) -> np.ndarray:
    tokens = np.zeros(len(ids), examples.TOKEN)
    tokens["id"], tokens["segment"] = ids, segment
    return tokens


def usual_intent(intents: Sequence[str]) -> str:
    return USUAL_INTENT if USUAL_INTENT in intents else intents[0]
