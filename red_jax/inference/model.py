"""A saved model, ready to answer and to label raw text. Every reply passes the screens."""

import dataclasses
import functools
import itertools
import math
import numbers
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from red_jax import errors, labels, records
from red_jax.checkpoints import saved_model, steps
from red_jax.config import settings
from red_jax.corpora import conversations as conversations_lib
from red_jax.corpora import jsonl
from red_jax.corpora.conversations import Conversation
from red_jax.inference import embedding, inspection, labellers, prompted
from red_jax.inference.contexts import ContextReader, Probabilities
from red_jax.inference.network import Network, Networks
from red_jax.inference.responder import Generated, Responder, Score, Written
from red_jax.inference.screening import Reply, Screens, crisis_reply
from red_jax.models.inputs import Batch
from red_jax.records import Dialogue
from red_jax.runtime import hardware, kernels, sharding
from red_jax.safety import helplines, learned
from red_jax.safety.crisis_screen import Screened
from red_jax.system import memo

__all__ = ["Model", "Reply"]

_MAX_CANDIDATES = 1024
_SECOND_TRY = 4  # The samples that are drawn if the reply screen stops the only candidate.


class Model:
    """Get one from `red_jax.load`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        precision: settings.InferencePrecision = "auto",
        country: str | None = None,
        helplines_file: str | os.PathLike[str] | None = None,
        learned_screen: bool = True,
        step: int | None = None,
        system_prompt: str | None = None,
    ) -> None:
        self.help = helplines.load(country, helplines_file)
        self._learned_screen = learned_screen
        self._screens = Screens(self.help, self._load_signal)
        address, step = steps.split(path, step)
        is_included = address in (saved_model.INCLUDED, str(saved_model.INCLUDED_FOLDER))
        if is_included and precision == "auto" and jax.default_backend() == "cpu":
            precision = "int8"
        machine, untrained = hardware.detect(precision), None
        try:
            saved = saved_model.find(address)
        except saved_model.NotSavedError:
            if step is not None:
                raise
            saved, untrained = prompted.load(address, machine)

        def load(kind: str) -> Network:
            reader = None
            if step is not None and kind == saved.config["task"]:
                reader = steps.reader(address, saved, step)
            network = untrained or Network.load(saved.part(kind), machine, reader)
            if system_prompt is not None and kind == "generator":
                return prompted.with_prompt(network, system_prompt)
            return network

        self._saved, self.parts, self.provenance = saved, saved.parts, saved.provenance
        self._networks = Networks({kind: functools.partial(load, kind) for kind in saved.parts})
        # Other models' files can change. The included one's cannot, and its bases are large.
        for kind in () if is_included else saved.parts:
            self.network(kind)
        if system_prompt is not None:
            self.network("generator")

    @property
    def own_intents(self) -> tuple[str, ...]:
        """The intents that its corpus brought. If there are none, its intents are the 41 labels."""
        return ContextReader(self._networks).own_intents

    def reply(self, conversation: Conversation, **options: Any) -> Reply:
        """Answers the speaker's last turn. It takes the keywords of `replies`."""
        return self.replies([conversation], **options)[0]

    @memo.scope()
    def replies(
        self,
        conversations: Sequence[Conversation],
        *,
        intent: str | None = None,
        empathy_level: int | None = None,
        raw: bool = False,
        **decoding: Any,
    ) -> list[Reply]:
        """Answers in batches. `raw` skips the screens; the rest override `config.decoding`."""
        how = self._decoding(decoding)
        passing = self._answer(conversations, how, intent, empathy_level, raw)
        return [next(replies) for _, replies in passing]

    def candidates(self, conversation: Conversation, n: int = 5, **options: Any) -> list[Reply]:
        """Returns from 1 to `n` different replies, the best first. It takes `reply`'s keywords."""
        return self.batch_candidates([conversation], n, **options)[0]

    @memo.scope()
    def batch_candidates(
        self,
        conversations: Sequence[Conversation],
        n: int = 5,
        *,
        intent: str | None = None,
        empathy_level: int | None = None,
        raw: bool = False,
        **decoding: Any,
    ) -> list[list[Reply]]:
        """A crisis, or a conversation with no candidate that passes, gets one fixed reply."""
        if not isinstance(n, numbers.Integral) or not 1 <= n <= _MAX_CANDIDATES:
            raise errors.UserError(f"n is a whole number from 1 to {_MAX_CANDIDATES}, not {n!r}.")
        how = self._decoding(decoding)
        width = "beam_size" if how.method == "beam" else "candidates"
        if width not in decoding:
            how = how.replace(**{width: max(int(n), how.width)})
        chosen: list[list[Reply]] = []
        contexts: list[Dialogue] = []
        written: list[Written] = []
        for found, replies in self._answer(conversations, how, intent, empathy_level, raw):
            chosen.append(_first_distinct(replies, n))
            if found.dialogue and not chosen[-1][0].fallback:
                contexts += [found.dialogue] * len(chosen[-1])
                written += map(_written, chosen[-1])
        scores = iter(self._responder.score(contexts, written, how))

        def rescored(reply: Reply) -> Reply:
            # Decoding may spell a text with other tokens than the tokenizer would choose.
            if reply.score is None:
                return reply
            score = next(scores).score
            same = math.isclose(score, reply.score, abs_tol=1e-5)
            return reply if same else dataclasses.replace(reply, score=score)

        return [list(map(rescored, own)) for own in chosen]

    def score(self, conversation: Conversation, reply: str | Reply, **controls: Any) -> Score:
        """Returns how likely the generator finds a reply. It takes `batch_scores`' keywords."""
        return self.batch_scores([conversation], [reply], **controls)[0]

    def batch_scores(
        self,
        conversations: Sequence[Conversation],
        replies: Sequence[str | Reply],
        *,
        intent: str | None = None,
        empathy_level: int | None = None,
        raw: bool = False,
        **decoding: Any,
    ) -> list[Score]:
        """Scores a reply for each conversation. A `Reply` brings its own intent and level."""
        dialogues = self._screens.contexts(conversations, raw)
        if isinstance(replies, str | Reply) or len(replies) != len(dialogues):
            raise errors.UserError("Pass a list of replies, with one for each conversation.")
        written = [_written(reply, intent, empathy_level) for reply in replies]
        how = self._decoding(decoding)
        scores = self._responder.score(dialogues, written, how)
        for number, (one, score) in enumerate(zip(written, scores, strict=True), start=1):
            if score.cut_off and not one.cut_off:
                raise errors.UserError(
                    f"Reply {number} is over this model's limit of {len(score.tokens)} tokens "
                    "(data.response_length), so it has no score. Shorten it."
                )
        return scores

    def probabilities(self, conversation: Conversation) -> Probabilities:
        """Returns distributions of the speaker's `emotion`, the `intent` and `empathy_level`."""
        return self.batch_probabilities([conversation])[0]

    def batch_probabilities(self, conversations: Sequence[Conversation]) -> list[Probabilities]:
        """A distribution that the model does not predict is `None`."""
        self.network("emobert")
        return ContextReader(self._networks).probabilities(self._screens.contexts(conversations))

    def part(self, kind: str) -> inspection.Part:
        """Returns the Linen module, the parameters and the tokenizer of one of `parts`."""
        network = self.network(kind)
        params = jax.tree.map(kernels.from_bits, sharding.gather(network.params))
        return inspection.Part(network.module, params, network.part.tokenizer)

    def inputs(
        self,
        kind: str,
        conversation: Conversation,
        reply: str | Reply | None = None,
        *,
        intent: str | None = None,
        empathy_level: int | None = None,
    ) -> Batch:
        """Returns what a part's module reads. The generator and EPITOME need a reply too."""
        network, dialogues = self.network(kind), self._screens.contexts([conversation])
        if network.module.reads_response == (reply is None):
            raise errors.UserError(f"The {kind} reads {'a' if reply is None else 'no'} reply.")
        written = [] if reply is None else [_written(reply, intent, empathy_level)]
        if kind == "generator":
            (example,), _ = self._responder.examples(dialogues, written)
        elif kind == "predictor":
            reader = ContextReader(self._networks)
            (example,) = reader.predictor_examples(reader.labelled(dialogues))
        else:
            said = [records.up_to_speaker(dialogues[0]).turns[-1].text]
            texts = ([written[0].text], said) if written else (said, None)
            example = network.part.featuriser().windows(*texts)[0].example
        return inspection.batch_of(example)

    @memo.scope()
    def drafts(
        self,
        conversation: Conversation,
        count: int = 3,
        *,
        empathy_level: int | None = None,
        **decoding: Any,
    ) -> list[Reply]:
        """Returns from 1 to `count` different screened replies, for the likeliest intents.

        A model without intents gives its best candidates. A crisis gets one fixed draft.
        """
        if not isinstance(count, int) or not 1 <= count <= len(labels.LABELS):
            raise errors.UserError(f"count is from 1 to {len(labels.LABELS)}, not {count!r}.")
        (found,) = self._screens.triage([conversation])
        if not found.dialogue:
            return [crisis_reply(found, as_draft=True)]
        how, asked = self._decoding(decoding), [found.dialogue]
        generated = self._responder.respond(asked, how, None, empathy_level, intents_each=count)
        drafts: dict[str, Reply] = {}
        for one in generated * (count // len(generated)):
            passing = self._screens.passing(found, one)
            fresh = next(r for r in passing if r.fallback or r.text not in drafts)
            if not fresh.fallback:
                drafts[fresh.text] = fresh
        return list(drafts.values()) or [next(self._screens.passing(found, generated[0]))]

    def label(
        self,
        conversations: Sequence[Conversation],
        *,
        relabel: bool = False,
        probabilities: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns the dialogues as in a dialogue file, filled in by the labellers that it has."""
        emobert, epitome = self._networks.get("emobert"), self._networks.get("epitome")
        if not (emobert or epitome):
            self.network("emobert")  # Explains its absence.
        classify = labellers.EmoBert(emobert) if emobert else None
        judge = labellers.Epitome(epitome) if epitome else None
        dialogues = conversations_lib.read(conversations)
        if probabilities:
            return labellers.label_as_json(dialogues, classify, judge, again=relabel)
        return list(map(jsonl.to_json, labellers.label(dialogues, classify, judge, again=relabel)))

    @functools.cached_property
    def labeller_notice(self) -> str | None:
        """A sentence to show beside its labels, if its labellers learned from invented text."""
        return self._saved.labeller_notice() if {*self.parts} & {*labels.LABELLERS} else None

    @property
    def needs_included_epitome(self) -> bool:
        """Whether a server should judge with that one. A `tiny` model stays offline. Not public."""
        is_tiny = self._saved.config.get("size") == "tiny"
        return not is_tiny and ("epitome" not in self.parts or bool(self.labeller_notice))

    def screen(self, conversations: Sequence[Conversation]) -> list[Screened]:
        """Runs the crisis screen alone, for a server. It is not public."""
        return self._screens.triage(conversations)

    def study(self, conversation: Conversation, *, raw: bool = False) -> None:
        """Screens and labels a conversation into the open memo, for a server. It is not public."""
        (found,) = self._screened([conversation], raw)
        ContextReader(self._networks).labelled([found.dialogue] if found.dialogue else [])

    def count_tokens(self, texts: Sequence[str]) -> int:
        """Counts with the generator's tokenizer, for a server's `usage`. It is not public."""
        return sum(len(ids) for ids, _ in self.network("generator").part.tokenizer.encode(texts))

    @property
    def keeps_both_ends(self) -> bool:
        """Whether a turn that is too long keeps its start as well as its end. It is not public."""
        return self.network("generator").part.spec.features.keep_both_ends

    @property
    def reply_lengths(self) -> tuple[int, int]:
        """The least and the most that `max_length` can be in a server. It is not public."""
        how, part = self._decoding({}), self.network("generator").part
        return how.min_length, how.max_length or part.spec.features.response_length

    def warm_up(self, **decoding: Any) -> int:
        """Compiles all that a server needs, and returns its largest batch. It is not public."""
        machine, writer = self.network("generator").hardware, self._responder.writer
        for kind in self._networks.keys() - {"generator"}:
            self._networks[kind].warm_up()
        if self._screens.signal:
            self._screens.signal.warm_up()
        if (how := self._decoding(decoding)).rerank:
            self._responder.encoder(how).warm_up()
        most = 1 if writer.takes_one_at_a_time else machine.search_rows // 32
        # Generation uses the largest batch shape that is over half full, so halving hits each.
        sampled: dict[str, Any] = decoding | {"method": "sample"}
        lengths = writer.row_lengths
        for shortest in reversed(range(len(lengths))):  # So that a short prompt compiles each.
            writer.row_lengths = lengths[shortest:]
            for halvings, own in itertools.product(range(most.bit_length()), (decoding, sampled)):
                self.replies(["Hello."] * (most >> halvings) * machine.devices, **own)
            self.replies(["Hello."], candidates=_SECOND_TRY, **sampled)
        return most * machine.devices

    def network(self, kind: str) -> Network:
        """Returns one of the model's parts. It is for red_jax's own use, and is not public."""
        self._saved.part(kind)  # Explains its absence.
        return self._networks[kind]

    @functools.cached_property
    def _responder(self) -> Responder:
        self.network("generator")
        return Responder(self._networks)

    def _answer(
        self,
        conversations: Sequence[Conversation],
        how: settings.Decoding,
        intent: str | None,
        level: int | None,
        raw: bool,
    ) -> Iterator[tuple[Screened, Iterator[Reply]]]:
        """Yields for each conversation the replies that may be shown, the best first."""
        found = self._screened(conversations, raw)
        safe = [one.dialogue for one in found if one.dialogue]
        written = self._responder.respond(safe, how, intent, level)
        if not raw and self._screens.signal:  # In one batch. The memo keeps the verdicts.
            self._screens.signal.harms([c.text for one in written for c in one.candidates[:1]])
        generated = iter(written)

        def passing(one: Screened, first: Generated) -> Iterator[Reply]:
            replies = self._screens.passing(one, first, raw)
            best = next(replies)
            if best.fallback and how.width == 1 and one.dialogue:
                again = how.replace(method="sample", candidates=_SECOND_TRY, temperature=0.8)
                controls = first.intent, first.empathy_level
                (more,) = self._responder.respond([one.dialogue], again, *controls)
                return self._screens.passing(one, more, raw)
            return itertools.chain([best], replies)

        for one in found:
            yield one, passing(one, next(generated)) if one.dialogue else iter([crisis_reply(one)])

    def _screened(self, conversations: Sequence[Conversation], raw: bool) -> list[Screened]:
        if raw:
            return [Screened("none", None, one) for one in conversations_lib.read(conversations)]
        return self._screens.triage(conversations)

    def _decoding(self, changes: dict[str, Any]) -> settings.Decoding:
        self.network("generator")
        if changes.keys() & {"top_p", "temperature", "candidates"}:
            changes = {"method": "sample"} | changes
        elif "beam_size" in changes and self._saved.config["decoding"].get("candidates", 1) > 1:
            changes = {"method": "beam"} | changes
        return settings.parse(settings.Decoding, self._saved.config["decoding"] | changes)

    def _load_signal(self) -> learned.Signal | None:
        if self._learned_screen is False:
            return None
        return learned.load(
            functools.partial(embedding.load, self.network("generator").hardware.local())
        )


def _first_distinct(replies: Iterator[Reply], count: int) -> list[Reply]:
    """The fixed reply, which comes last, is returned only if there is no other."""
    kept: dict[str, Reply] = {}
    for reply in replies:
        if not (reply.fallback and kept):
            kept.setdefault(reply.text, reply)
        if len(kept) == count:
            break
    return list(kept.values())


def _written(reply: str | Reply, intent: str | None = None, level: int | None = None) -> Written:
    if isinstance(reply, Reply):
        level = reply.empathy_level if level is None else level
        return Written(reply.text, intent or reply.intent, level, reply.cut_off)
    with errors.located("The reply"):
        return Written(jsonl.turn_from_json({"text": reply}).text, intent, level)
