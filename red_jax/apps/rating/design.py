"""A study's settings, and the batches that follow from them (paper, appendix B)."""

import collections
import dataclasses
import itertools
import logging
import random
import unicodedata
from typing import Literal, NamedTuple, Self

from pydantic import Field

from red_jax import errors
from red_jax.config import settings
from red_jax.corpora import studies
from red_jax.evaluation import rubric as rubrics
from red_jax.evaluation.prompts import Prompt, lacking_references
from red_jax.evaluation.reports import replies
from red_jax.system import streams

Ask = Literal["grade", "rubric", "choice"]
GRADES = ("good", "okay", "bad")
CHECK_STEP = "2"  # What a rubric's attention check asks for. Every scale has a second step.

_GRADE = "How empathetically appropriate is each reply to the last message?"
_CHOICES = {"won": "Reply 1", "lost": "Reply 2", "tie": "No preference"}  # For the first one shown.
_LOG = logging.getLogger(__name__)


class Question(NamedTuple):
    text: str
    labels: dict[str, str]  # What the page calls each answer.


class Design(settings.Settings):
    """Each field is a flag of `rate create`. The paper gives the first seven numbers."""

    dialogues: int = Field(200, ge=1, description="How many dialogues to rate.")
    batch_size: int = Field(10, ge=1, description="Dialogues in a batch.")
    raters: int = Field(3, ge=1, le=1000, description="Raters for each batch.")
    checks: int = Field(3, ge=0, description="Attention checks in each batch.")
    checks_for_bonus: int = Field(2, ge=0, description="Checks to pass for the bonus mark.")
    max_batches: int = Field(10, ge=1, description="The most batches that one rater is given.")
    min_seconds: float = Field(120, ge=0, description="A batch that took less is left out.")
    abandon_minutes: float = Field(30, gt=0, description="A batch idle this long is offered again.")
    seed: int = Field(0, ge=0, description="Seeds the dialogues, checks and display order.")
    completion_code: str = Field("", description="One code for all. Default: one for each batch.")
    ask: Ask = Field("grade", description="What raters are asked: grade, rubric or choice.")
    rubric: rubrics.Rubric = Field(default_factory=rubrics.read)

    @property
    def questions(self) -> dict[str, Question]:
        """What is asked of each reply, by name."""
        if self.ask == "grade":
            return {"grade": Question(_GRADE, {grade: grade.capitalize() for grade in GRADES})}
        if self.ask == "choice":
            return {"choice": Question(self.rubric.preference, _CHOICES)}
        steps = {str(step): label for step, label in enumerate(self.rubric.scale, start=1)}
        return {name: Question(text, steps) for name, text in self.rubric.questions.items()}

    def checks_in(self, dialogues: int) -> int:
        """A choice's check takes the place of a comparison, so at most half a batch are checks."""
        return min(self.checks, dialogues // 2 if self.ask == "choice" else dialogues)

    def limited_to(self, dialogues: int) -> Self:
        """Returns the same rules with their real counts, for a study of this many dialogues."""
        batch_size = min(self.batch_size, dialogues)
        checks = self.checks_in(batch_size)
        return self.replace(
            dialogues=dialogues,
            batch_size=batch_size,
            checks=checks,
            checks_for_bonus=min(self.checks_for_bonus, checks),
            min_seconds=self.seconds_needed(batch_size),
        )

    def seconds_needed(self, dialogues: int) -> float:
        """Returns the minimum time for a batch, scaled down for a short last batch."""
        return self.min_seconds * dialogues / self.batch_size

    def earns_bonus(self, passed: int, checks: int) -> bool:
        """In a batch with too few checks for the rule, every check must be passed."""
        return checks > 0 and passed >= min(self.checks_for_bonus, checks)


@dataclasses.dataclass
class Card:
    """One reply to rate, with every system that wrote it."""

    text: str
    systems: list[str] = dataclasses.field(default_factory=list)
    is_check: bool = False


class Item(NamedTuple):
    prompt: Prompt
    cards: list[Card]


def batches(written: replies.Replies, design: Design) -> list[list[Item]]:
    """Draws the dialogues and the checks. The order of a file's lines makes no difference."""
    if design.ask == "rubric" and design.rubric.questions.keys() & studies.QUESTIONS:
        raise errors.UserError("A rubric's question cannot be named grade or choice. Rename it.")
    if design.checks and design.ask != "rubric" and (why := lacking_references(written.prompts)):
        raise errors.UserError(f"{why.reason} Attention checks show it. Add it, or --checks=0.")
    by_id = sorted(enumerate(written.prompts), key=lambda numbered: numbered[1].id)
    items = [Item(prompt, []) for _, prompt in by_id]
    for item, (index, _) in zip(items, by_id, strict=True):
        for system in sorted(written.systems):
            _card(item, written.systems[system][index]).systems.append(system)
    if design.ask == "choice":
        items = _with_a_choice(items)
    if len(items) < design.dialogues:
        _LOG.warning("There are only %d dialogues, so the study takes them all.", len(items))
    rng = random.Random(design.seed)
    chosen = rng.sample(items, min(design.dialogues, len(items)))
    drawn = list(streams.chunks(chosen, design.batch_size))
    compared: collections.Counter[tuple[str, ...]] = collections.Counter()
    for batch in drawn:
        # The dialogues come in random order, so the first few of a batch are a random few.
        for place, item in enumerate(batch):
            if place < design.checks_in(len(batch)):
                _add_check(item, design, [prompt for _, prompt in by_id], rng)
            if design.ask == "choice" and item.cards[0].systems:
                _keep_rarest_pair(item, compared)
            item.cards.sort(key=lambda card: card.text)  # So the order does not reveal the system.
    return drawn


def _card(item: Item, text: str) -> Card:
    """Returns the item's card for a reply, which replies that differ only in spaces share."""
    text = "\n".join(unicodedata.normalize("NFC", text).strip().splitlines())
    for card in item.cards:
        if _words(card.text) == _words(text):
            return card
    item.cards.append(Card(text))
    return item.cards[-1]


def _words(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines()]


def _with_a_choice(items: list[Item]) -> list[Item]:
    if not (kept := [item for item in items if len(item.cards) > 1]):
        raise errors.UserError("--ask=choice needs two systems whose replies differ. Add one.")
    if same := len(items) - len(kept):
        _LOG.warning("Dialogues that are left out, since all systems answer alike: %d.", same)
    return kept


def _keep_rarest_pair(item: Item, compared: collections.Counter[tuple[str, ...]]) -> None:
    """Of the pairs of systems whose replies differ, keeps the one compared least so far."""
    texts = {system: card.text for card in item.cards for system in card.systems}
    pairs = [(a, b) for a, b in itertools.combinations(sorted(texts), 2) if texts[a] != texts[b]]
    pair = min(pairs, key=compared.__getitem__)
    compared[pair] += 1
    item.cards[:] = [Card(texts[system], [system]) for system in pair]


def _add_check(item: Item, design: Design, prompts: list[Prompt], rng: random.Random) -> None:
    prompt = item.prompt
    if design.ask == "rubric":  # A rubric does not say what the real reply deserves.
        label = design.rubric.scale[int(CHECK_STEP) - 1]
        text = f'This is an attention check. Answer "{label}" to every question about it.'
        item.cards.append(Card(text, is_check=True))
        return
    if design.ask == "choice":  # A system may well beat the real reply, but a stray one should not.
        others = [one.reference for one in prompts if one.context[0] != prompt.context[0]]
        if not (strays := [text for text in others if _words(text) != _words(prompt.reference)]):
            return
        item.cards[:] = [Card(rng.choice(strays))]
    _card(item, prompt.reference).is_check = True
