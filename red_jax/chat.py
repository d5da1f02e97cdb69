"""Chats with a model in the terminal. Nothing that is typed is stored.

python -m red_jax.chat
"""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

import red_jax
from red_jax import cli, errors, labels
from red_jax.cli import safety_flags
from red_jax.safety import crisis
from red_jax.system import memo

if TYPE_CHECKING:
    from red_jax.inference.model import Reply

_NOTICE = "This is an AI for research, and no substitute for care. In danger, call {emergency}."
_HELP = f"""\
/intent NAME   Sets the replies' intent, such as consoling or questioning. `auto` predicts it.
/level N       Sets their empathy level, from 0 to {labels.MAX_COMMUNICATION}. `auto` predicts it.
/reset         Starts again.
/help          Shows this list.
/quit          Leaves, as Ctrl-D does."""


@dataclasses.dataclass
class Chat:
    """The dialogue so far, and the user's settings. `reply` is a model's `reply` method."""

    reply: Callable[..., "Reply"]
    turns: list[str] = dataclasses.field(default_factory=list)
    controls: dict[str, Any] = dataclasses.field(default_factory=dict)
    offered: str | None = None  # The help that is still in view.
    own_intents: Sequence[str] = ()
    read: memo.Memo = dataclasses.field(default_factory=dict)  # So that each turn is read once.

    def answer(self, line: str) -> str:
        """Returns what to show for a line. A mistake changes nothing, and the chat goes on."""
        try:
            is_command = line.startswith("/") and not crisis.find([line])
            return self._run_command(line) if is_command else self._respond(line)
        except errors.UserError as error:
            return f"error: {error}"

    def _respond(self, message: str) -> str:
        with memo.scope(self.read):
            reply = self.reply([*self.turns, message], **self.controls)
        self.turns += [message, reply.text or "..."]  # A raw reply can be empty, and a turn cannot.
        shown = f"red_jax: {reply.text}"
        if notes := _describe(reply):
            shown += f"\n  [{notes}]"
        if reply.risk == "concern" and reply.help != self.offered:  # Once is enough on a screen.
            shown += f"\n\n{reply.help}\n"
        self.offered = reply.help if reply.risk == "concern" else None
        return shown

    def _run_command(self, line: str) -> str:
        match line.lower().split():
            case ["/intent", *words] if words:
                return self._set("intent", None if words == ["auto"] else " ".join(words))
            case ["/level", number]:
                if number != "auto" and not (number.isdecimal() and len(number) < 9):
                    raise errors.UserError(f"Give a level from 0 to {labels.MAX_COMMUNICATION}.")
                return self._set("empathy_level", None if number == "auto" else int(number))
            case ["/intent"]:
                names = self.own_intents or labels.INTENTS + labels.EMOTIONS
                return f"Choose from: auto, {', '.join(names)}."
            case ["/reset" | "/new"]:
                self.turns, self.controls, self.offered, self.read = [], {}, None, {}
                return "Starting again."
            case ["/help"]:
                return _HELP
        raise errors.UserError(f"That is not a command. These are:\n{_HELP}")

    def _set(self, control: str, value: object) -> str:
        self.reply("Hello.", **{control: value})  # Refuses a value that this model cannot take.
        self.controls[control] = value
        return f"{control}: {'auto' if value is None else value}"


def _describe(reply: "Reply") -> str:
    if reply.crisis:
        return "crisis: this is fixed text. /reset starts again"
    facts = {"emotion": reply.emotion, "intent": reply.intent, "level": reply.empathy_level}
    notes = [f"{name}: {value}" for name, value in facts.items() if value is not None]
    notes += ["a fixed reply, since none of the model's passed the screen"] * reply.fallback
    return ", ".join(notes)


def _lines() -> Iterator[str]:
    """Yields what the user types, until they leave."""
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 - gives `input` editing, and lines of any length.
    with contextlib.suppress(EOFError):
        while True:
            line = input("you: " if sys.stdin.isatty() else "").strip()
            if line.lower() in ("/quit", "/exit"):
                return
            if line:
                yield line


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    given = flags.FLAGS

    # JAX takes seconds to import, so the flags are checked first.
    from red_jax.runtime import hardware

    hardware.prepare_process()
    model = red_jax.load(given.model, **safety_flags.for_load())
    decoding = {} if given.beam_size is None else {"beam_size": given.beam_size}
    chat = Chat(
        functools.partial(model.reply, raw=given.raw, **decoding), own_intents=model.own_intents
    )
    chat.reply("Hello.")  # Compiles, and finds a bad flag, before anyone has typed.

    for stream in (sys.stdin, sys.stdout):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    print(errors.printable(_NOTICE.format(emergency=model.help.emergency)), _HELP, "", sep="\n")
    if given.raw:
        print("--raw: replies are not screened, and a crisis gets no helplines.\n")
    for line in _lines():
        print(errors.printable(chat.answer(line)), flush=True)


if __name__ == "__main__":
    # Defined here, so that a test can import this module beside the other commands.
    flags.DEFINE_string("model", "included", "A saved model, a work folder, or a chat model.")
    flags.DEFINE_integer("beam_size", None, "The beam's width. By default, the model's.")
    flags.DEFINE_bool("raw", False, "Skips the safety screens, for research.")
    flags.adopt_module_key_flags(safety_flags)
    cli.run(main)
