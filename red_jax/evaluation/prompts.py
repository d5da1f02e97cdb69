"""The dialogues that systems answer, metrics score and raters read."""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Self

from red_jax import errors, records


@dataclasses.dataclass(frozen=True, slots=True)
class Prompt(records.Dialogue):
    """A dialogue up to the turn that is tested, which is the reference. `id` names that turn.

    If nobody has answered the context, that turn is empty.
    """

    dialogue_id: str = ""  # Shared by the prompts that were cut from one dialogue.
    other_references: tuple[str, ...] = ()

    @classmethod
    def cut(cls, dialogue: records.Dialogue, length: int) -> Self:
        """Returns a dialogue's first turns, with their labels."""
        whole = {f.name: getattr(dialogue, f.name) for f in dataclasses.fields(records.Dialogue)}
        whole.update(id=f"{dialogue.id}/{length}", turns=dialogue.turns[:length])
        return cls(**whole, dialogue_id=dialogue.id)

    @classmethod
    def of(
        cls,
        id: str,
        context: Sequence[str],
        reference: str,
        other_references: Sequence[str] = (),
        *,
        roles: Sequence[records.Role] = (),
        situation: str | None = None,
        dialogue_id: str = "",
    ) -> Self:
        """Makes a prompt from text. Without `roles`, they alternate back from the speaker's."""
        roles = roles or [records.ROLES[age % 2] for age in reversed(range(len(context)))]
        turns = (*map(records.Turn, roles, context), records.Turn("listener", reference))
        return cls(
            id,
            turns,
            situation=situation,
            dialogue_id=dialogue_id,
            other_references=tuple(other_references),
        )

    @property
    def context(self) -> tuple[records.Turn, ...]:
        """The turns before the reference. A system is given these and the situation."""
        return self.turns[:-1]

    @property
    def reference(self) -> str:
        return self.turns[-1].text

    @property
    def references(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.reference, *self.other_references)))

    @property
    def post(self) -> str:
        """The speaker's last turn or, if only the listener has written, the context's last."""
        *_, post = records.posts(self.context)
        return post or self.context[-1].text

    @property
    def key(self) -> tuple[str, ...]:
        """The context and the references, as they are compared between files."""
        said = "".join(turn.text for turn in self.context)
        return normalise(said), *sorted(map(normalise, self.references))


def normalise(text: str) -> str:
    """Returns a text without case, white space and Unicode's variants."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())


def lacking_references(prompts: Sequence[Prompt]) -> errors.Missing | None:
    """Returns why a metric that needs references is missing, if it is."""
    count = sum(not prompt.references for prompt in prompts)
    return errors.Missing(f"Prompts without a `reference`: {count:,}.") if count else None


def with_dialogue_ids(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Puts a prompt that names no dialogue in that of the longest prompt that it continues.

    A prompt is continued only once, so dialogues that open with the same greetings stay apart.
    """
    found = list(prompts)
    ending_with = collections.defaultdict[int, list[str]](list)  # By a hash of all their turns.
    for place in sorted(range(len(found)), key=lambda n: len(found[n].turns)):
        if (prompt := found[place]).dialogue_id:
            continue
        texts = (normalise(turn.text) for turn in prompt.turns if turn.text)
        *starts, whole = itertools.accumulate(texts, lambda *both: hash(both), initial=0)
        earlier = next(filter(None, map(ending_with.get, reversed(starts))), None)
        ending_with[whole].append(name := earlier.pop() if earlier else prompt.id)
        found[place] = dataclasses.replace(prompt, dialogue_id=name)
    return found
