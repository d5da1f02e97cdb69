"""Puts the crisis screen before a model and the reply screen after it, and makes each `Reply`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from red_jax import errors, records
from red_jax.corpora import conversations as conversations_lib
from red_jax.corpora.conversations import Conversation
from red_jax.inference.responder import Generated
from red_jax.records import Dialogue
from red_jax.safety import crisis_screen, helplines, learned
from red_jax.safety import replies as reply_screen
from red_jax.safety.crisis_screen import Screened
from red_jax.safety.findings import Risk


@dataclasses.dataclass(frozen=True)
class Reply:
    """In a crisis the model does not run, so only `text`, `crisis`, `risk` and `help` are set."""

    text: str
    intent: str | None = None  # `None` if the model takes no intent.
    empathy_level: int | None = None  # `None` if it takes no level.
    emotion: str | None = None  # The label of the turn that it answers.
    score: float | None = None  # Its tokens' mean log-probability. `None` for a fixed text.
    truncated: bool = False  # Whether the context was cut to fit.
    crisis: bool = False  # Whether the conversation shows a crisis, and `text` offers helplines.
    fallback: bool = False  # Whether no candidate passed the reply screen, and `text` is fixed.
    risk: Risk = "none"  # Or "concern" or "crisis".
    help: str | None = None  # Helplines to show beside `text`. In a crisis, `text` has them too.
    cut_off: bool = False  # Whether it reached the length limit before it ended.


@dataclasses.dataclass
class Screens:
    help: helplines.Help
    load_signal: Callable[[], learned.Signal | None]

    @functools.cached_property
    def signal(self) -> learned.Signal | None:
        """The screens' learned part, which is loaded when it is first needed."""
        return self.load_signal()

    def contexts(self, conversations: Sequence[Conversation], raw: bool = False) -> list[Dialogue]:
        """Reads conversations as `replies` does, which leaves out our own crisis messages."""
        dialogues = conversations_lib.read(conversations)
        if raw:
            return dialogues
        found = crisis_screen.triage(dialogues, None, self.help)
        return [one.dialogue or given for one, given in zip(found, dialogues, strict=True)]

    def triage(self, conversations: Sequence[Conversation]) -> list[Screened]:
        """A situation is the speaker's own words, so it is screened as their first turn."""
        extended = [
            _with_situation_as_turn(one, n) for n, one in conversations_lib.numbered(conversations)
        ]
        asked = [own or one for own, one in zip(extended, conversations, strict=True)]
        found = crisis_screen.triage(asked, self.signal, self.help)
        for n, (own, dialogue) in enumerate(
            zip(extended, [one.dialogue for one in found], strict=True)
        ):
            if own and dialogue:
                without = dataclasses.replace(dialogue, turns=dialogue.turns[1:])
                found[n] = found[n]._replace(dialogue=without)
        return found

    def passing(self, found: Screened, generated: Generated, raw: bool = False) -> Iterator[Reply]:
        """Yields the candidates that may be shown, the best first, and last the fixed reply."""
        assert found.dialogue
        objection = objection_for(found.dialogue, found.risk, None if raw else self.signal)
        fixed = Reply(
            reply_screen.FALLBACK,
            generated.intent,
            generated.empathy_level,
            generated.emotion,
            truncated=generated.truncated,
            fallback=True,
            risk=found.risk,
            help=found.help,
        )
        for candidate in generated.candidates:
            if raw or not objection(candidate.text):
                yield dataclasses.replace(fixed, **candidate._asdict(), fallback=False)
        yield fixed


def objection_for(
    dialogue: Dialogue, risk: Risk, signal: learned.Signal | None = None
) -> Callable[[str], str | None]:
    """Returns the reply screen for replies to this dialogue."""
    said = [turn.text for turn in dialogue.turns if turn.role == "speaker"]
    return functools.partial(
        reply_screen.objection,
        said=said,
        situation=dialogue.situation,
        at_risk=risk == "concern",
        signal=signal,
    )


def crisis_reply(found: Screened, *, as_draft: bool = False) -> Reply:
    text = found.draft if as_draft else found.text
    return Reply(text, crisis=True, risk="crisis", help=found.help)


def _with_situation_as_turn(conversation: Conversation, number: int) -> Dialogue | None:
    """Returns `None` if it has no situation, or is faulty, which the crisis screen reports."""
    if isinstance(conversation, Dialogue | Mapping):
        with contextlib.suppress(errors.UserError):
            dialogue = conversations_lib.to_dialogue(conversation, number)
            if dialogue.situation:
                first = records.Turn("speaker", dialogue.situation)
                return dataclasses.replace(dialogue, turns=(first, *dialogue.turns))
    return None
