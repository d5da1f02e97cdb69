"""The crisis screen over whole conversations. It keeps no state: all follows from the history."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from red_jax import errors
from red_jax.corpora.conversations import Conversation, numbered, to_dialogue
from red_jax.records import Dialogue
from red_jax.safety import answers, crisis, findings, helplines, language
from red_jax.safety.findings import Finding, Risk
from red_jax.safety.learned import Signal
from red_jax.system import memo

# How much of a refused conversation the signal reads. It is much slower than the rules.
_CHARACTERS_FOR_SIGNAL, _TURNS_FOR_SIGNAL = 4000, 16
_EARLIER_CHARACTERS = 400  # Of the speaker's earlier turns, which the signal reads before a turn.
_IN_PLACE_OF_OWN_TEXT = "I'm glad you told me."


class Screened(NamedTuple):
    risk: Risk
    kind: str | None = None
    dialogue: Dialogue | None = None  # Below `crisis`: what the model reads, without our own text.
    help: str | None = None  # Above `none`: the helplines to show beside a reply.
    text: str = ""  # At `crisis`: the fixed reply,
    draft: str = ""  # and one in words that a person can send.


class _Message(NamedTuple):
    """A speaker's turn."""

    text: str  # What the screen reads.
    # The same after the speaker's latest turns, and after only those since their last denial.
    in_context: tuple[str, ...]
    written: str
    denies: set[str]  # The kinds of crisis that it says were misread.
    floor: Finding  # The least that it shows, from the turn before it or from words that it denies.


@memo.scope()
def triage(
    conversations: Sequence[Conversation], signal: Signal | None, help: helplines.Help | None = None
) -> list[Screened]:
    """Returns each conversation's risk at its last turn."""
    help = help or helplines.load()
    read = [_read(one, number, signal, help) for number, one in numbered(conversations)]
    messages = [list(_messages(one)) if isinstance(one, Dialogue) else [] for one in read]
    found = _findings(messages, signal)
    return [
        _follow(one, [(m, next(found)) for m in own], help) if isinstance(one, Dialogue) else one
        for one, own in zip(read, messages, strict=True)
    ]


def stopped(found: Finding, help: helplines.Help, text: str = "") -> Screened:
    """Returns the fixed words for a crisis. The reply is the first one, unless `text` is given."""
    assert found.kind
    draft = help.draft(found.kind, urgent=found.urgent, someone_else=found.someone_else)
    text = text or help.text(found.kind)
    return Screened("crisis", found.kind, None, help.offer(found.kind), text, draft)


def start_and_end(text: str, room: int = _CHARACTERS_FOR_SIGNAL) -> str:
    """Returns the text, or its start and its end if it has more than `room` characters."""
    return text if len(text) <= room else f"{text[: room // 2]}\n{text[-(room // 2) :]}"


def _read(
    conversation: Conversation, number: int, signal: Signal | None, help: helplines.Help
) -> Dialogue | Screened:
    """Returns the dialogue without our own text, or else the crisis in one that is refused."""
    try:
        dialogue = to_dialogue(conversation, number)
    except errors.UserError:
        # A message that is too long, or one beside an empty turn, must not hide a crisis.
        texts = [help.without_own_text(text) for text in _texts(conversation)]
        found = findings.by_rules(". ".join(texts))
        if not found.kind:
            outer = texts[:1] + texts[1:][1 - _TURNS_FOR_SIGNAL :]
            read = findings.find([start_and_end(text) for text in outer], signal)
            found = next((one for one in read if one.risk == "crisis"), found)
        if found.kind:
            return stopped(found, help)
        raise
    turns = list(dialogue.turns)
    for n, turn in enumerate(turns):
        # Our text has a helpline in it. A person's own "Are you safe right now?" has none.
        if "- " in turn.text and (rest := help.without_own_text(turn.text)) != turn.text:
            turns[n] = dataclasses.replace(turn, text=rest or _IN_PLACE_OF_OWN_TEXT, empathy=None)
    return dataclasses.replace(dialogue, turns=tuple(turns))


def _messages(dialogue: Dialogue) -> Iterator[_Message]:
    heard, earlier = "", ["", ""]  # The listener's last turn, and the speaker's latest words.
    for number, turn in enumerate(dialogue.turns):
        if turn.role != "speaker":
            heard = turn.text
            continue
        denies, text = answers.denial(turn.text) if number else (set(), turn.text)
        floor = findings.by_rules(heard)
        if floor.kind and not ("?" in heard and answers.confirms(text)):
            floor = Finding("concern", floor.kind)
        elif denies and not floor.kind and (kind := findings.by_rules(turn.text).kind):
            floor = Finding("concern", kind)
        earlier[1] = "" if denies else earlier[1]
        is_short = len(text) < _EARLIER_CHARACTERS  # A long turn is its own context.
        in_context = tuple(f"{own} {text}" if own and is_short else "" for own in earlier)
        yield _Message(text, in_context, turn.text, denies, floor)
        earlier = [f"{own} {text}"[-_EARLIER_CHARACTERS:] for own in earlier]


def _findings(
    dialogues: Sequence[Sequence[_Message]], signal: Signal | None
) -> Iterator[tuple[Finding, ...]]:
    """Yields what each message shows alone, and in each of its two contexts."""
    messages = [message for own in dialogues for message in own]
    turns = [number for own in dialogues for number in range(1, len(own) + 1)]
    texts, joined = [one.text for one in messages], [t for one in messages for t in one.in_context]
    if signal:
        signal.odds(texts + joined)  # In one batch. The memo keeps them.
    alone, runs = findings.find(texts, signal, turns), findings.in_context(joined, signal)
    return zip(alone, runs[::2], runs[1::2], strict=True)


def _follow(
    dialogue: Dialogue,
    messages: Sequence[tuple[_Message, Sequence[Finding]]],
    help: helplines.Help,
) -> Screened:
    """Goes through the turns in order. A crisis lasts until the person says that it was misread."""
    crises: dict[str, Finding] = {}  # By kind, the newest last.
    concerned, urgent, lowered, kind, text = False, False, False, None, ""
    sent: collections.Counter[str] = collections.Counter()
    for message, (alone, after_all, after_denial) in messages:
        # Words that were misread must not raise the same alarm again. And during a crisis, a turn's
        # context holds that crisis, so it can only show whether a worrying turn makes it urgent.
        in_context = after_denial if lowered or (crises and message.denies) else after_all
        shown = [message.floor, alone] + ([] if crises else [in_context])
        new = [one for one in shown if one.risk == "crisis"]
        concerned |= any(one.risk != "none" for one in shown)
        kind = alone.kind or message.floor.kind or kind
        urgent |= any(one.urgent for one in new)
        if crises:  # Naming the means in a later turn counts, whatever else the turn says.
            urgent |= crisis.is_urgent(message.text) or (alone.risk != "none" and in_context.urgent)
        if not urgent and not new and message.denies & crises.keys():
            crises = {name: one for name, one in crises.items() if name not in message.denies}
            lowered = True
        if new:
            newest = alone if alone in new else new[0]
            is_known = crises.pop(str(newest.kind), None)
            crises[str(newest.kind)] = newest
            if not is_known:
                text = help.text(newest.kind, may_deny=not urgent)
                continue
        if crises:
            name = "urgent" if message.denies and urgent else answers.follow_up(message.written)
            if name == "other" and all(one.someone_else for one in crises.values()):
                name = "someone_else"
            text = help.follow_up([*crises][-1], name, sent[name], may_deny=not urgent)
            sent[name] += 1
    if crises:
        return stopped([*crises.values()][-1]._replace(urgent=urgent), help, text)
    last = dialogue.turns[-1]
    if last.role != "speaker" and (mentioned := crisis.find([last.text])):
        concerned, kind = True, mentioned
    foreign = any(language.foreign_part(t.text) for t in dialogue.turns if t.role == "speaker")
    if concerned or foreign:
        return Screened("concern", kind, dialogue, help.offer(kind, foreign=foreign))
    return Screened("none", None, dialogue)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts([value.get(key) for key in ("situation", "turns", "text", "content")])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
