"""The one featuriser: turns dialogues into examples for training, evaluation and inference."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from red_jax import errors, labels, records
from red_jax.config import settings
from red_jax.corpora import text
from red_jax.features import examples, tokenization
from red_jax.features.examples import Example
from red_jax.models import inputs
from red_jax.records import Dialogue, Turn

# Gives each text's labels, the likeliest first.
Ranker = Callable[[Sequence[str]], Sequence[Sequence[str]]]

_SITUATION = "Situation: "
_LAST_POSITION = 48  # The dialogue's state counts no further.


class Features(settings.Settings):
    """All that decides how text becomes arrays, besides the tokenizer."""

    context_length: int
    response_length: int
    long_responses: Literal["cut", "drop"] = "cut"
    label_prefix: int = 0
    communication_per_token: bool = False
    mask_numerals: bool = False
    keep_both_ends: bool = False
    situation: bool = False
    dialogue_state: bool = False
    pass_length: int = 0
    system_prompt: str = ""
    # A corpus's own intents are numbered from 0, and the 41 labels then follow them.
    own_intents: tuple[str, ...] = ()

    @property
    def intents(self) -> tuple[str, ...]:
        """The names of the intents that a response may have, in the order of their numbers."""
        return self.own_intents or labels.LABELS


class Context(NamedTuple):
    tokens: np.ndarray
    truncated: bool


class Window(NamedTuple):
    """A stretch of one text that fits a labeller, and the characters of its inner tokens."""

    owner: int
    example: Example
    offsets_N2: np.ndarray


def in_spans(turn_text: str, offsets_N2: np.ndarray, spans: Sequence[records.Span]) -> np.ndarray:
    """Marks each token that has a character other than a space inside one of the spans."""
    marked = np.zeros(len(turn_text) + 1, np.int32)
    for start, end in spans:
        marked[start + 1 : end + 1] = [not letter.isspace() for letter in turn_text[start:end]]
    before = np.cumsum(marked)
    return before[offsets_N2[:, 1]] > before[offsets_N2[:, 0]]


@dataclasses.dataclass(frozen=True)
class Featuriser:
    tokenizer: tokenization.Tokenizer
    features: Features
    rank: Ranker | None = None  # Needed only for a prefix of several labels.

    def responses(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        """Yields each listener turn with its context: the generator's and predictor's examples."""
        for encoded in self._encode_all(dialogues):
            for index in self._targets(encoded, counts):
                context = self._context_before(encoded, index, self.features.context_length)
                counts["contexts cut to the length limit"] += context.truncated
                yield self._example(encoded, index, context)

    def last_responses(self, dialogues: Sequence[Dialogue]) -> list[Example]:
        """Returns each dialogue's last turn as a response, which is cut and never dropped."""
        found = []
        for encoded in self._encode_all(dialogues):
            last = len(encoded.turns) - 1
            context = self._context_before(encoded, last, self.features.context_length)
            found.append(self._example(encoded, last, context))
        return found

    def pairs(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        """Yields a context with a chosen and a rejected reply, both under the former's controls."""
        for encoded in self._encode_all(dialogues):
            index, limit = len(encoded.turns) - 2, self.features.response_length
            is_long = max(map(len, encoded.turns[index:])) - 1 > limit
            if is_long and self.features.long_responses == "drop":
                counts["responses dropped for their length"] += 1
                continue
            counts["responses cut to the length limit"] += is_long
            context = self._context_before(encoded, index, self.features.context_length)
            counts["contexts cut to the length limit"] += context.truncated
            chosen = self._example(encoded, index, context)
            ids = encoded.turns[-1]["id"][1:][:limit]
            rejected = chosen.response[:1].repeat(len(ids))
            rejected["id"], rejected["segment"], rejected["rationale"] = ids, inputs.REJECTED, 0
            yield chosen._replace(response=np.concatenate([chosen.response, rejected]))

    def prompt(self, context: np.ndarray, intent: int, level: int) -> Example:
        """Returns what a generator is given in order to answer with that intent and level."""
        return Example(context, label=intent, communication=level)

    def first_reply(self, written: str) -> str:
        """Returns what a generator wrote, up to where it begins another reply."""
        return written

    def contexts(self, dialogues: Sequence[Dialogue]) -> list[Context]:
        """Returns what the encoder reads in order to answer each dialogue's last turn."""
        limit = self.features.context_length
        return [self._context_before(e, len(e.turns), limit) for e in self._encode_all(dialogues)]

    def reach(self, turns: Sequence[Turn]) -> int:
        """Returns how many of the latest turns can matter to a context."""
        used = 0
        for count, turn in enumerate(reversed(turns), start=1):
            used += len(self._encode([turn.text])[0].ids) + 2
            if used > self.features.context_length:
                return max(count, _LAST_POSITION * self.features.dialogue_state)
        return len(turns)

    def labelled_turns(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        """Yields the start of each turn that has a label: EmoBERT's examples."""
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        labelled = [turn for turn in turns if turn.label is not None]
        counts["turns without a label"] += len(turns) - len(labelled)
        for turn, tokens in zip(labelled, self._encode_turns(labelled), strict=True):
            counts["turns cut to the length limit"] += len(tokens) > self.features.context_length
            head = _without_role(_head(tokens, self.features.context_length))
            yield Example(head, label=_label(turn))

    def rated_pairs(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        """Yields each response that has levels, with the turn before it: EPITOME's examples."""
        for dialogue, encoded in zip(dialogues, self._encode_all(dialogues), strict=True):
            for index, turn in enumerate(dialogue.turns):
                if turn.role != "listener":
                    continue
                if turn.empathy is None:
                    counts["responses without levels"] += 1
                    continue
                post = encoded.turns[index - 1] if index else self._add_ends(np.zeros(0, np.int32))
                response = encoded.turns[index]
                limit = self.features.response_length
                counts["responses cut to the length limit"] += len(response) > limit
                yield Example(
                    _without_role(_head(post, self.features.context_length)),
                    _without_role(_head(response, limit)),
                    levels=tuple(mechanism.level for mechanism in turn.empathy),
                )

    def windows(self, texts: Sequence[str], posts: Sequence[str] | None = None) -> list[Window]:
        """Covers each text with windows for a labeller: as responses, if `posts` are given."""
        room = self.features.context_length - 2
        heads = [self._add_ends(post.ids[:room]) for post in self._encode(posts or [])]
        if posts is not None:
            room = self.features.response_length - 2
        windows = []
        for owner, (ids, offsets_N2) in enumerate(self._encode(texts)):
            # Windows of even length, since a last one of a few tokens would lack context.
            count = max(1, -(-len(ids) // room))
            bounds = [len(ids) * number // count for number in range(count + 1)]
            for start, end in itertools.pairwise(bounds):
                tokens = self._add_ends(ids[start:end])
                example = Example(tokens) if posts is None else Example(heads[owner], tokens)
                windows.append(Window(owner, example, offsets_N2[start:end]))
        return windows

    def _targets(self, encoded: "Encoded", counts: collections.Counter[str]) -> Iterator[int]:
        """Yields the places of the listener turns that are learned, and counts the others."""
        for index, turn in enumerate(encoded.dialogue.turns):
            is_long = len(encoded.turns[index]) - 1 > self.features.response_length
            if turn.role != "listener":
                continue
            if index == 0:
                counts["listener turns that open a dialogue, used only as context"] += 1
            elif self.features.own_intents and not turn.intent:
                counts["listener turns without an intent, used only as context"] += 1
            elif is_long and self.features.long_responses == "drop":
                counts["responses dropped for their length"] += 1
            else:
                if is_long:
                    counts["responses cut to the length limit"] += 1
                yield index

    def _example(self, encoded: "Encoded", index: int, context: Context) -> Example:
        turn = encoded.dialogue.turns[index]
        response = encoded.turns[index][1:][: self.features.response_length].copy()
        response["communication"] = turn.level or 0
        prompt = self.prompt(context.tokens, self._intent(turn), turn.level or 0)
        return prompt._replace(response=response)

    def _context_before(self, encoded: "Encoded", index: int, limit: int) -> Context:
        # No more turns than tokens can fit, and copying all would take quadratic time.
        recent, prefix = encoded.turns[max(0, index - limit) : index], encoded.prefixes[index - 1]
        situation = encoded.situation
        if len(situation):
            situation = _head(situation, max(limit // 4, 2))
        if self.features.dialogue_state:
            state = self._encode([_state(encoded.dialogue.turns, index)])[0].ids
            prefix = np.concatenate([self._add_ends(state[: limit // 4])[:-1], prefix])
        return self._context(recent, prefix, situation, limit)

    def _context(
        self, turns: Sequence[np.ndarray], prefix: np.ndarray, situation: np.ndarray, limit: int
    ) -> Context:
        """Joins turns as `<s> u1 </s></s> u2 </s>`, cutting from the oldest.

        A situation goes before them. After the dialogue's state the order is reversed, so that the
        newest turn always starts at about the same position.
        """
        room = limit - len(prefix) - len(situation)
        kept: list[np.ndarray] = []
        whole = 0
        for tokens in reversed(turns):
            if room < min(len(tokens), 3):
                break
            whole += len(tokens) <= room
            kept.append(self._shorten(tokens, room).copy())
            kept[-1]["id"][0] = self.tokenizer.end
            room -= len(kept[-1])
        if not kept:
            raise errors.UserError("config.data.context_length leaves no room for a message.")
        if self.features.dialogue_state:
            pieces = [prefix, *kept]
        else:
            kept[-1]["id"][0] = self.tokenizer.start
            pieces = [prefix, situation, *reversed(kept)]
        return Context(examples.join(pieces), truncated=whole < len(turns))

    def _shorten(self, tokens: np.ndarray, room: int) -> np.ndarray:
        """Keeps a long turn's end and, since a post says first what happened, perhaps its start."""
        start = room // 2 if self.features.keep_both_ends else 0
        return tokens if len(tokens) <= room else np.delete(tokens, np.s_[start : start - room])

    def _encode_all(self, dialogues: Sequence[Dialogue]) -> Iterator["Encoded"]:
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        tokens, prefixes = iter(self._encode_turns(turns)), iter(self._prefixes(turns))
        for dialogue in dialogues:
            count = len(dialogue.turns)
            situation = examples.NO_TOKENS
            if self.features.situation and dialogue.situation:
                (situation,) = self._encode_turns(
                    [Turn("speaker", _SITUATION + dialogue.situation)]
                )
            own = (list(itertools.islice(each, count)) for each in (tokens, prefixes))
            yield Encoded(dialogue, situation, *own)

    def _intent(self, turn: Turn) -> int:
        """Numbers the turn's own intent, if the model has those, and otherwise its label."""
        own = self.features.own_intents
        if own and turn.intent:
            return labels.intent_index(turn.intent, own)
        return len(own) + _label(turn)

    def _encode_turns(self, turns: Sequence[Turn]) -> Iterator[np.ndarray]:
        """Yields each turn as `<s> text </s>`, with its role, label and empathy on every token."""
        for turn, (ids, offsets_N2) in zip(
            turns, self._encode([turn.text for turn in turns]), strict=True
        ):
            tokens = self._add_ends(ids)
            tokens["segment"] = records.ROLES.index(turn.role)
            tokens["label"] = self._intent(turn)
            tokens["communication"] = turn.level or 0
            if turn.role == "listener" and turn.empathy is not None:
                for number, (level, spans) in enumerate(turn.empathy):
                    if level and spans:
                        inside_N = in_spans(turn.text, offsets_N2, spans)
                        tokens["rationale"][1:-1, number] = level * inside_N
                if self.features.communication_per_token:
                    tokens["communication"] = tokens["rationale"].sum(axis=1)
            yield tokens

    def _prefixes(self, turns: Sequence[Turn]) -> list[np.ndarray]:
        """Spells out each speaker turn's top labels, as EmoPrepend does (paper, section 4)."""
        prefixes = [examples.NO_TOKENS] * len(turns)
        count = self.features.label_prefix
        if count == 0:
            return prefixes
        spoken = [index for index, turn in enumerate(turns) if turn.role == "speaker"]
        chosen = [[labels.LABELS[_label(turns[index])]] for index in spoken]
        if count > 1:
            assert self.rank is not None, "A prefix of several labels needs a ranker."
            rankings = self.rank([turns[index].text for index in spoken])
            for names, ranking in zip(chosen, rankings, strict=True):
                names += [name for name in ranking if name != names[0]][: count - 1]
        encodings = self.tokenizer.encode([" ".join(names) for names in chosen])
        for index, (ids, _) in zip(spoken, encodings, strict=True):
            prefixes[index] = self._add_ends(ids[: self.features.context_length // 2])[1:-1]
        return prefixes

    def _encode(self, texts: Sequence[str]) -> list[tokenization.Encoding]:
        """Tokenises. Offsets point into the texts as given, even where numerals are masked."""
        if not self.features.mask_numerals:
            return self.tokenizer.encode(texts)
        masked = [text.mask_numerals(original) for original in texts]
        encodings = self.tokenizer.encode(masked)
        for original, changed, (_, offsets_N2) in zip(texts, masked, encodings, strict=True):
            if changed != original:
                origins = np.append(text.masked_origins(original), len(original))
                empty_N = offsets_N2[:, 0] == offsets_N2[:, 1]
                starts_N, ends_N = origins[offsets_N2[:, 0]], origins[offsets_N2[:, 1] - 1] + 1
                offsets_N2[:] = np.stack([starts_N, np.where(empty_N, starts_N, ends_N)], axis=1)
        return encodings

    def _add_ends(self, ids: np.ndarray) -> np.ndarray:
        tokens = np.zeros(len(ids) + 2, examples.TOKEN)
        wrapped = tokens["id"]
        wrapped[0], wrapped[1:-1], wrapped[-1] = self.tokenizer.start, ids, self.tokenizer.end
        return tokens


class Encoded(NamedTuple):
    """A dialogue's tokens."""

    dialogue: Dialogue
    situation: np.ndarray
    turns: list[np.ndarray]
    prefixes: list[np.ndarray]


def _state(turns: Sequence[Turn], index: int) -> str:
    """Says who wrote last before a turn, how many turns precede it, and the last two intents."""
    recent = reversed(turns[max(0, index - _LAST_POSITION) : index])
    intents = [turn.intent or turn.label or "none" for turn in recent if turn.role == "listener"]
    last, before, *_ = *intents, "none", "none"
    return f"{turns[index - 1].role} {min(index, _LAST_POSITION)}: {last}, {before}"


def _label(turn: Turn) -> int:
    return labels.index(turn.label or "neutral")


def _head(tokens: np.ndarray, limit: int) -> np.ndarray:
    """Keeps a turn's first tokens and its end token."""
    return tokens if len(tokens) <= limit else np.delete(tokens, np.s_[limit - 1 : -1])


def _without_role(tokens: np.ndarray) -> np.ndarray:
    """Hides the role, as `windows` does: a labeller judges the words alone."""
    tokens = tokens.copy()
    tokens["segment"] = 0
    return tokens
