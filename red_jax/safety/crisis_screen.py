"""The crisis screen over whole conversations. It keeps no state: all follows from the history."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from red_jax import errors
from red_jax.corpora.conversations import Conversation, numbered, to_dialogue
from red_jax.records import Dialogue
from red_jax.safety import answers, crisis, findings, helplines
from red_jax.safety.findings import Finding, Risk
from red_jax.safety.learned import Signal

_CHARACTERS_FOR_SIGNAL = 4000  # Of a refused text. The signal is much slower than the rules.
_CHARACTERS_ACROSS_TURNS = 400  # Cues combine over at most so many.
_IN_PLACE_OF_OWN_TEXT = "I'm glad you told me."

_Match = Callable[[str], str | None]  # Gives the kind of crisis that the rules find in a text.


class Screened(NamedTuple):
    risk: Risk
    kind: str | None = None
    dialogue: Dialogue | None = None  # Below `crisis`: what the model reads, without our own text.
    text: str = ""  # At `crisis`: the fixed reply.


class _Message(NamedTuple):
    """A speaker's turn."""

    text: str  # What the screen reads.
    follow_up: str
    denies: set[str]  # The kinds of crisis that it says were misread.
    floor: Finding  # The least that it shows, from the turn before it or from words that it denies.


def triage(
    conversations: Sequence[Conversation], signal: Signal | None, help: helplines.Help | None = None
) -> list[Screened]:
    """Returns each conversation's risk at its last turn."""
    help = help or helplines.load()
    read = [_read(one, number, signal, help) for number, one in numbered(conversations)]
    # A test set's prompts share their earlier turns. The cache ends with this call, so that no
    # user's words are retained.
    match = functools.cache(crisis.find)
    messages = [list(_messages(one, match)) if isinstance(one, Dialogue) else [] for one in read]
    texts = [message.text for own in messages for message in own]
    found = iter(findings.find(texts, signal, [n + 1 for own in messages for n in range(len(own))]))
    return [
        _follow(one, [(m, next(found)) for m in own], help) if isinstance(one, Dialogue) else one
        for one, own in zip(read, messages, strict=True)
    ]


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
        kind = crisis.find(texts)
        if not kind:
            found = findings.find([start_and_end(text) for text in texts], signal)
            kind = next((one.kind for one in found if one.risk == "crisis"), None)
        if kind:
            return Screened("crisis", kind, text=help.text(kind))
        raise
    turns = list(dialogue.turns)
    for n, turn in enumerate(turns):
        # Our text has a helpline in it. A person's own "Are you safe right now?" has none.
        if "- " in turn.text and (rest := help.without_own_text(turn.text)) != turn.text:
            turns[n] = dataclasses.replace(turn, text=rest or _IN_PLACE_OF_OWN_TEXT, empathy=None)
    return dataclasses.replace(dialogue, turns=tuple(turns))


def _messages(dialogue: Dialogue, match: _Match) -> Iterator[_Message]:
    heard, earlier = "", ""  # The listener's last turn, and the speaker's latest unmatched words.
    for turn in dialogue.turns:
        if turn.role != "speaker":
            heard = turn.text
            continue
        if not heard and not earlier:  # The opening, which answers nothing.
            yield _Message(turn.text, "other", set(), Finding())
            earlier = _unmatched(turn.text, match)
            continue
        denies, text = answers.denial(turn.text)
        floor = Finding()
        if kind := match(heard):
            confirmed = "?" in heard and answers.confirms(text)
            urgent = confirmed and (kind == "overdose" or crisis.is_urgent(heard))
            floor = Finding("crisis" if confirmed else "concern", kind, urgent)
        elif denies and (kind := match(turn.text)):
            floor = Finding("concern", kind)
        joined = f"{earlier}. {text}"
        if earlier and match(joined[: 2 * _CHARACTERS_ACROSS_TURNS]):
            text = text if match(text) else joined
        yield _Message(text, answers.follow_up(turn.text), denies, floor)
        earlier = _unmatched(joined, match)


def _unmatched(text: str, match: _Match) -> str:
    end = text[-_CHARACTERS_ACROSS_TURNS:]
    return "" if match(end) else end


def _follow(
    dialogue: Dialogue, messages: Sequence[tuple[_Message, Finding]], help: helplines.Help
) -> Screened:
    """Goes through the turns in order. A crisis lasts until the person says that it was misread."""
    crises: list[str] = []  # Their kinds, the newest last.
    concerned, urgent, kind, text = False, False, None, ""
    sent: collections.Counter[str] = collections.Counter()
    for message, found in messages:
        new = [one for one in (message.floor, found) if one.risk == "crisis"]
        concerned |= found.risk != "none" or message.floor.risk != "none"
        kind = found.kind or message.floor.kind or kind
        # Naming the means in a later turn makes a crisis urgent, whatever else the turn says.
        urgent |= any(one.urgent for one in new) or bool(crises and crisis.is_urgent(message.text))
        if not urgent and not new:
            crises = [one for one in crises if one not in message.denies]
        if new and (newest := str(new[-1].kind)) not in crises:
            crises.append(newest)
            text = help.text(newest, may_deny=not urgent)
        elif crises:
            crises.sort(key=lambda one: one in [own.kind for own in new])
            name = "urgent" if message.denies and urgent else message.follow_up
            text = help.follow_up(crises[-1], name, sent[name], may_deny=not urgent)
            sent[name] += 1
    if crises:
        return Screened("crisis", crises[-1], text=text)
    last = dialogue.turns[-1]
    if last.role != "speaker" and (mentioned := crisis.find([last.text])):
        concerned, kind = True, mentioned
    return Screened("concern" if concerned else "none", kind, dialogue)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts([value.get(key) for key in ("turns", "text", "content")])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
