"""Opens the decoders of format 2, which were all Llamas, so that they resume, reply and export.

Such a part has each layer's weights apart. In place of a chat template it has the tokens that go
between messages, and each message is tokenised alone.
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import pathlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from red_jax import errors, labels, records
from red_jax.features import chat_format, chat_tokenizer, examples, tokenization
from red_jax.features import featuriser as featuriser_lib
from red_jax.features.chat_format import tokens_of
from red_jax.features.examples import Example
from red_jax.features.featuriser import Context
from red_jax.models import inputs
from red_jax.models.architecture import DecoderConfig, Rope, Sizes
from red_jax.models.inputs import Params
from red_jax.records import Dialogue

MARKS = "chat_marks.json"
BASE = "base.safetensors"
# llama-server tries odd chats on a template as it starts, and exits if one of them is refused.
_TEMPLATE = """\
{%- set intent = (intent if intent is defined and intent is not none else usual_intent) ~ "" -%}
{%- set level = (empathy_level if empathy_level is defined and empathy_level is not none
    else usual_level) ~ "" -%}
{%- if intent not in intents or level not in levels -%}
  {{- raise_exception("Choose intent from " ~ intents | join(", ") ~ ", and empathy_level from "
      ~ levels | join(", ") ~ ".") -}}
{%- endif -%}
{%- set heading = controls | replace("INTENT", intent) | replace("LEVEL", level) -%}
{%- for message in messages if message.role in ["user", "assistant"] -%}
  {%- if message.role == "user" -%}{{- opening if loop.first else before_user -}}
  {%- else -%}{{- before_reply ~ (heading if loop.last else "") -}}{%- endif -%}
  {{- lead -}}
  {%- if message.content is string -%}{{- message.content -}}
  {%- else -%}{{- (message.content or []) | map(attribute="text") | join("\\n") -}}{%- endif -%}
  {%- if message.role == "assistant" -%}{{- eos_token if loop.last else after_reply -}}{%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- before_reply ~ heading -}}{%- endif -%}
"""


def spec(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of a part.json in today's form."""
    sizes = stored.get("architecture")
    if not (isinstance(sizes, dict) and (llama := sizes.get("llama"))):
        return stored
    rope = {name: llama[f"rope_{name}"] for name in ("theta", "factor", "band")}
    own = {
        "layers": [{"rope": rope}] * sizes["decoder_layers"],
        "kv_heads": llama["kv_heads"],
        "head_width": llama["head_width"],
        "query_scale": llama["head_width"] ** -0.5,
        "biased": ["query", "key", "value", "out"] * llama["attention_bias"]
        + ["gate", "up", "down"] * llama["mlp_bias"],
    }
    shared = {key: sizes[key] for key in sizes.keys() & {*Sizes.model_fields, "lora_rank"}}
    return stored | {"architecture": shared | own}


def tensor_name(name: str, layer: int | None) -> str:
    leaf = "scale" if name.endswith("norm") else "embedding" if layer is None else "kernel"
    module = name if layer is None else f"layer_{layer}/{name}"
    return module.replace("_bias", "/bias") if name.endswith("_bias") else f"{module}/{leaf}"


def has_layers_apart(arrays: pathlib.Path) -> bool:
    """Whether Orbax's folder holds a decoder of format 2 that had all its weights trained."""
    return b"'base', 'layer_0'" in (arrays / "_METADATA").read_bytes()


def layers_apart(tree: Any) -> Any:
    """Returns the shapes that were stored for parameters, or for a whole training state."""

    def split(base: Params) -> Params:
        stored: Params = {}
        for name, x in (base | base["layers"]).items():
            for layer in [] if name == "layers" else [None] if name in base else range(len(x)):
                *modules, leaf = tensor_name(name, layer).split("/")
                shape = x.shape if layer is None else x.shape[:0:-1]
                own = functools.reduce(lambda at, key: at.setdefault(key, {}), modules, stored)
                own[leaf] = jax.ShapeDtypeStruct(shape, x.dtype)
        return stored

    return jax.tree.map(lambda x: split(x) if _is_base(x) else x, tree, is_leaf=_is_base)


def layers_stacked(shapes: Any, stored: Any) -> Any:
    """Undoes `layers_apart` for the arrays that were read."""

    def join(base: Params, apart: Params) -> Params:
        def get(name: str, layer: int | None) -> Any:
            path = tensor_name(name, layer).split("/")
            return np.asarray(functools.reduce(lambda at, key: at[key], path, apart))

        layers = {
            name: np.stack([get(name, n).T for n in range(len(x))])
            for name, x in base["layers"].items()
        }
        return {name: layers if name == "layers" else get(name, None) for name in base}

    return jax.tree.map(
        lambda x, y: join(x, y) if _is_base(x) else y, shapes, stored, is_leaf=_is_base
    )


class Marks(NamedTuple):
    """The tokens that a chat template puts around messages."""

    opening: list[int]  # Before a first message, if it is the speaker's.
    before_listener: list[int]  # From the end of a speaker's message to the start of the next.
    before_speaker: list[int]
    start: int  # A newline, which is between the controls and the response.
    end: int


class Tokenizer(tokenization.PretrainedTokenizer):
    _lead = ""

    def __init__(self, folder: pathlib.Path) -> None:
        self.marks = Marks(**json.loads((folder / MARKS).read_bytes()))
        super().__init__((folder / self.filename).read_bytes())
        marks = json.dumps(self.marks).encode()
        self.fingerprint = hashlib.sha256(self._serialised + marks).hexdigest()

    def save(self, folder: pathlib.Path) -> None:
        super().save(folder)
        (folder / MARKS).write_text(json.dumps(self.marks._asdict()))

    def _ends(self) -> Sequence[int]:
        return self.marks.start, self.marks.end


@dataclasses.dataclass(frozen=True)
class Featuriser(chat_format.ChatFeaturiser):
    """Its controls are always given, and are never targets."""

    tokenizer: Tokenizer  # type: ignore[assignment]
    _context_before = featuriser_lib.Featuriser._context_before

    @functools.cached_property
    def controls(self) -> list[list[np.ndarray]]:
        text, levels = self.controls_text, range(labels.MAX_COMMUNICATION + 1)
        return [
            [
                tokens_of([*ids, self.tokenizer.start])
                for ids, _ in self.tokenizer.encode([text(intent, level) for level in levels])
            ]
            for intent in self.features.own_intents + labels.LABELS
        ]

    def responses(
        self, dialogues: Sequence[Dialogue], counts: collections.Counter[str]
    ) -> Iterator[Example]:
        if not (limit := self.features.pass_length):
            yield from featuriser_lib.Featuriser.responses(self, dialogues, counts)
            return
        room = min(self.features.context_length, max(limit // 8, 128))
        for encoded in self._encode_all(dialogues):
            targets = collections.deque(self._targets(encoded, counts))
            counts["responses"] += len(targets)
            while targets:
                last = targets.popleft()
                context = self._context_before(encoded, last, room)
                counts["contexts cut to the length limit"] += context.truncated
                first = self._example(encoded, last, context)
                pieces, used = [first.response], len(first.context) + len(first.response) - 1
                while targets:
                    more = self._continuation(encoded.turns[last : targets[0] + 1])
                    if (used := used + len(more)) > limit:
                        break
                    pieces.append(more)
                    last = targets.popleft()
                yield first._replace(response=np.concatenate(pieces))

    def _continuation(self, turns: Sequence[np.ndarray]) -> np.ndarray:
        """Returns what follows the first turn's targets, up to the end of the last turn's."""
        longest = self.features.response_length
        between = [turns[0][1:][longest:]]
        for before, turn in itertools.pairwise(turns):
            between += self._between(before, _is_listener(turn)), self._message(turn)
        between[-1] = self._heading(turns[-1])
        given = tokens_of(np.concatenate(between)["id"])
        given["segment"] = inputs.GIVEN
        return np.concatenate([given, turns[-1][1:][:longest]])

    def _context(
        self, turns: Sequence[np.ndarray], prefix: np.ndarray, situation: np.ndarray, limit: int
    ) -> Context:
        """Joins the latest turns that fit. The oldest of those may be cut."""
        marks = self.tokenizer.marks
        room = limit - (self.longest_controls - 1) - len(prefix)
        room -= max(len(marks.opening), len(marks.before_listener))
        if len(situation):
            room -= len(situation[1:-1]) + max(
                len(marks.before_speaker), len(marks.before_listener)
            )
        kept: list[np.ndarray] = []
        whole, listener_next = 0, True
        for tokens in reversed(turns):
            text, after = tokens[1:-1], self._between(tokens, listener_next)
            heading, ending = self._heading(tokens), self._ending(tokens)
            room -= len(heading) + len(ending) + len(after)
            if room < min(len(text), chat_format.FEWEST_TOKENS if kept else 1):
                break
            whole += len(text) <= room
            text = self._shorten(text, room)
            kept = [heading, text, ending, after, *kept]
            room, listener_next = room - len(text), _is_listener(tokens)
        if not kept:
            raise errors.UserError("config.data.context_length leaves no room for a message.")
        if len(situation):  # It is a message of the speaker's.
            kept = [situation[1:-1], self._between(situation, listener_next), *kept]
        opening = marks.before_listener if listener_next and not len(situation) else marks.opening
        return Context(np.concatenate([tokens_of(opening), prefix, *kept]), whole < len(turns))

    def _message(self, turn: np.ndarray) -> np.ndarray:
        return np.concatenate([self._heading(turn), turn[1:-1], self._ending(turn)])

    def _heading(self, turn: np.ndarray) -> np.ndarray:
        """A model that is trained in passes sees its earlier responses as it wrote them."""
        if not (self.features.pass_length and _is_listener(turn)):
            return examples.NO_TOKENS
        return self.controls[turn["label"][0]][turn["communication"][0]]

    def _ending(self, turn: np.ndarray) -> np.ndarray:
        return tokens_of(
            [self.tokenizer.marks.end] * bool(self.features.pass_length and _is_listener(turn))
        )

    def _between(self, turn: np.ndarray, listener_next: bool) -> np.ndarray:
        """Returns the marks after a turn, without an end token that the turn already has."""
        marks = (
            self.tokenizer.marks.before_listener
            if listener_next
            else self.tokenizer.marks.before_speaker
        )
        has_ended = len(self._ending(turn)) and marks[:1] == [self.tokenizer.marks.end]
        return tokens_of(marks[1:] if has_ended else marks)


def exported_tokenizer(
    featuriser: Featuriser, sizes: DecoderConfig
) -> chat_tokenizer.ChatTokenizer:
    """Returns the tokenizer with the config.json and the chat template that were not stored."""
    with tempfile.TemporaryDirectory() as name:
        featuriser.tokenizer.save(folder := pathlib.Path(name))
        backend = featuriser.tokenizer.backend
        about = {
            "tokenizer_class": "PreTrainedTokenizerFast",  # Any other may rebuild the tokenizer.
            "eos_token": backend.id_to_token(featuriser.tokenizer.end),
            "pad_token": backend.id_to_token(featuriser.tokenizer.end),
            "padding_side": "left",
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(about, indent=2))
        (folder / "config.json").write_text(json.dumps(_config(sizes)))
        (folder / chat_tokenizer.TEMPLATE).write_text(_template(featuriser), "utf-8")
        return chat_tokenizer.ChatTokenizer(folder)


def _template(featuriser: Featuriser) -> str:
    marks, intents = featuriser.tokenizer.marks, featuriser.features.intents
    backend, usual = featuriser.tokenizer.backend, chat_format.usual_intent(intents)

    def spelled(*ids: int) -> str:
        # Decoding drops a first token's leading space, so another token goes before them.
        first = backend.decode([marks.end], False)
        return backend.decode([marks.end, *ids], False).removeprefix(first)

    # A SentencePiece vocabulary put a space before each text.
    lead = spelled(*featuriser.tokenizer.encode(["a"])[0].ids).removesuffix("a")
    line = featuriser.controls_text("INTENT", "LEVEL")
    needs_end = featuriser.features.pass_length and marks.before_speaker[:1] != [marks.end]
    values = {
        "intents": intents if featuriser.takes_intent else [usual],
        "levels": list(map(str, range(labels.MAX_COMMUNICATION + 1))),
        "usual_intent": usual,
        "usual_level": chat_format.USUAL_LEVEL,
        "controls": (line and lead + line) + spelled(marks.start),
        "opening": spelled(*marks.opening),
        "before_user": spelled(*marks.before_speaker),
        "before_reply": spelled(*marks.before_listener),
        "after_reply": spelled(marks.end) if needs_end else "",
        "lead": lead,
    }
    # llama.cpp's Jinja has no `\u` escapes.
    lines = (f"{{%- set {k} = {json.dumps(v, ensure_ascii=False)} -%}}" for k, v in values.items())
    return "\n".join([*lines, _TEMPLATE])


def _config(sizes: DecoderConfig) -> dict[str, Any]:
    rope, scaling = cast(Rope, sizes.layers[0].rope), dict[str, Any]()
    if rope.factor != 1:
        scaling = {"rope_type": "linear", "factor": rope.factor}
    if rope.band:  # Only the factors' ratios to this length were stored, so any length serves.
        length = sizes.positions // 2
        low, high = (speed * length / math.tau for speed in rope.band)
        scaling = {"rope_type": "llama3", "factor": rope.factor, "low_freq_factor": low}
        scaling |= {"high_freq_factor": high, "original_max_position_embeddings": length}
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": sizes.vocabulary,
        "max_position_embeddings": sizes.positions,
        "hidden_size": sizes.width,
        "intermediate_size": sizes.hidden,
        "num_hidden_layers": len(sizes.layers),
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "head_dim": sizes.head_width,
        "rms_norm_eps": sizes.epsilon,
        "tie_word_embeddings": sizes.tied_output,
        "attention_bias": "query" in sizes.biased,
        "mlp_bias": "gate" in sizes.biased,
        "rope_theta": rope.theta,
        "rope_scaling": scaling or None,
        "bos_token_id": None,
    }


def _is_listener(turn: np.ndarray) -> bool:
    return records.ROLES[turn["segment"][0]] == "listener"


def _is_base(tree: Any) -> bool:
    return isinstance(tree, dict) and "layers" in tree
