"""A study's settings, and the batches that follow from them (paper, appendix B)."""

import dataclasses
import logging
import random
import unicodedata
from typing import Literal, NamedTuple, Self, get_args

from pydantic import Field

from red_jax.config import settings
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies
from red_jax.system import streams

Grade = Literal["good", "okay", "bad"]
GRADES: tuple[Grade, ...] = get_args(Grade)

_LOG = logging.getLogger(__name__)


class Design(settings.Settings):
    """Each field is a flag of `rate create`. The paper gives the first seven numbers."""

    dialogues: int = Field(200, ge=1, description="How many dialogues to rate.")
    batch_size: int = Field(10, ge=1, description="Dialogues in a batch.")
    raters: int = Field(3, ge=1, le=1000, description="Raters for each batch.")
    checks: int = Field(3, ge=0, description="Attention checks (real replies) in each batch.")
    checks_for_bonus: int = Field(2, ge=0, description="Checks to pass for the bonus mark.")
    max_batches: int = Field(10, ge=1, description="The most batches that one rater is given.")
    min_seconds: float = Field(120, ge=0, description="A batch that took less is left out.")
    abandon_minutes: float = Field(30, gt=0, description="A batch idle this long is offered again.")
    seed: int = Field(0, ge=0, description="Seeds the dialogues, checks and display order.")
    completion_code: str = Field("", description="One code for all. Default: one for each batch.")

    def limited_to(self, dialogues: int) -> Self:
        """Returns the same rules with their real counts, for a study of this many dialogues."""
        batch_size = min(self.batch_size, dialogues)
        checks = min(self.checks, batch_size)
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
    prompts = written.prompts
    if len(prompts) < design.dialogues:
        _LOG.warning("There are only %d dialogues, so the study takes them all.", len(prompts))
    rng = random.Random(design.seed)
    by_id = sorted(range(len(prompts)), key=lambda index: prompts[index].id)
    chosen = rng.sample(by_id, min(design.dialogues, len(prompts)))
    # The dialogues come in random order, so the first few of a batch are a random few.
    return [
        [_item(written, index, place < design.checks) for place, index in enumerate(batch)]
        for batch in streams.chunks(chosen, design.batch_size)
    ]


def _item(written: replies.Replies, index: int, with_check: bool) -> Item:
    """Merges identical replies, and sorts them so that the order does not reveal the system."""
    cards: dict[str, Card] = {}

    def card(text: str) -> Card:
        normalised = " ".join(unicodedata.normalize("NFC", text).split())
        return cards.setdefault(normalised, Card(normalised))

    for system in sorted(written.systems):
        card(written.systems[system][index]).systems.append(system)
    if with_check:
        card(written.prompts[index].reference).is_check = True
    return Item(written.prompts[index], [cards[normalised] for normalised in sorted(cards)])
