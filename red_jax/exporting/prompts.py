"""The tokenizer and the chat template with which Transformers makes our featuriser's prompts.

The featuriser tokenises each message alone, and a chat template can only return one text. So the
template marks that text with two Unicode noncharacters, which the exported tokenizer acts on and
drops. Most prompts need neither.
"""

import itertools
import pathlib
import string
from collections.abc import Iterator, Sequence
from typing import Any, cast

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from red_jax import errors, labels
from red_jax.checkpoints import parts
from red_jax.corpora import conversations, text
from red_jax.features import chat_format, tokenization
from red_jax.system import storage

# No predictor is exported, so these must suit good news and bad.
DEFAULT_INTENT = "acknowledging"
DEFAULT_LEVEL = 3

_BOUNDARY = "\ufdd0"  # No token spans it.
_ESCAPE = "\ufdd1"  # Keeps a typed special token as text, and the digit after it as a digit.
# What `text.mask_numerals` masks, for an engine that allows no lookahead within a lookbehind.
_NUMERALS = rf"(?<![\d{_ESCAPE}])(?!(?<=<|</)3+(?!\d))\d+(?:[.,:]\d+)*"
_TEMPLATE = pathlib.Path(__file__).with_name("chat_template.jinja")
_ABOUT = "tokenizer_config.json"
FILES = (tokenization.ChatTokenizer.filename, _ABOUT, _TEMPLATE.name)


def write(part: parts.Part, folder: pathlib.Path) -> None:
    """Writes the tokenizer's `FILES`, and checks Transformers' prompts against ours."""
    import transformers  # It is slow to import.

    part.tokenizer.save(folder)
    (folder / tokenization.ChatTokenizer.marks_filename).unlink()
    backend = tokenizers.Tokenizer.from_file(str(folder / part.tokenizer.filename))
    _handle_markers(backend, part.spec.features.mask_numerals)
    storage.write_text(folder / part.tokenizer.filename, backend.to_str())
    end = backend.id_to_token(part.tokenizer.end)
    about = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # Any other may rebuild the tokenizer.
        "eos_token": end,
        "pad_token": end,
        "padding_side": "left",
        "model_max_length": part.spec.architecture.positions,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    storage.write_json(folder / _ABOUT, about)

    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for always_split in (False, True):  # A plain text also suits programs with other tokenizers.
        theirs.chat_template = _template(part, backend, always_split)
        if all(_agrees(part, theirs, backend)):
            storage.write_text(folder / _TEMPLATE.name, theirs.chat_template)
            return
    raise errors.UserError(
        "It cannot be exported exactly: its tokenizer treats a message alone otherwise than within "
        "a chat, so no chat template gives the tokens that the model was trained on."
    )


def _handle_markers(backend: tokenizers.Tokenizer, mask_numerals: bool) -> None:
    backend.no_padding()
    backend.no_truncation()
    mask = normalizers.Replace(tokenizers.Regex(_NUMERALS), text.NUMERAL)
    steps = [mask if mask_numerals else None, normalizers.Replace(_ESCAPE, ""), backend.normalizer]
    backend.normalizer = normalizers.Sequence([one for one in steps if one is not None])
    splits = [pre_tokenizers.Split(_BOUNDARY, "removed"), backend.pre_tokenizer]
    backend.pre_tokenizer = pre_tokenizers.Sequence([one for one in splits if one is not None])


def _template(part: parts.Part, backend: tokenizers.Tokenizer, always_split: bool) -> str:
    """Returns `chat_template.jinja`, after the values that it takes from this model."""
    featuriser = cast(chat_format.ChatFeaturiser, part.featuriser())
    marks = cast(tokenization.ChatTokenizer, part.tokenizer).marks

    def spelled(ids: Sequence[int]) -> str:
        # Decoding drops a first token's leading space, so another token goes before them.
        first = backend.decode([marks.end], False)
        return backend.decode([marks.end, *ids], False).removeprefix(first)

    level = _ESCAPE * part.spec.features.mask_numerals + "LEVEL"
    values = {
        "intents": labels.LABELS * featuriser.takes_intent,
        "levels": list(map(str, range(labels.MAX_COMMUNICATION + 1))) * featuriser.takes_level,
        "default_intent": DEFAULT_INTENT,
        "default_level": DEFAULT_LEVEL,
        "controls": featuriser.controls_text("INTENT", level),
        "opening": spelled(marks.opening),
        "before_listener": spelled(marks.before_listener),
        "before_speaker": spelled(marks.before_speaker),
        "after_speaker": spelled([marks.end] * (marks.before_listener[:1] == [marks.end])),
        "start": spelled([marks.start]),
        "end": spelled([marks.end]),
        # A SentencePiece vocabulary puts a space before each text.
        "lead": spelled(part.tokenizer.encode(["a"])[0].ids.tolist()).removesuffix("a"),
        "specials": _specials(backend),
        "boundary": _BOUNDARY,
        "escape": _ESCAPE,
        "always_split": always_split,
    }
    lines = (f"{{%- set {name} = {value!a} -%}}\n" for name, value in values.items())
    return "".join(lines) + "\n" + _TEMPLATE.read_text("utf-8")


def _agrees(part: parts.Part, theirs: Any, backend: tokenizers.Tokenizer) -> Iterator[bool]:
    """Compares prompts for every control, and with each kind of character at a message's ends."""
    unlimited = part.spec.features.replace(context_length=2**20)
    featuriser = parts.Part(part.spec.replace(features=unlimited), part.tokenizer).featuriser()
    sizes = part.spec.architecture
    edges = [*string.printable, *"é…😿\u00a0\u2581", "\n\n", "  ", *_specials(backend)]
    controls = itertools.product(labels.LABELS, range(labels.MAX_COMMUNICATION + 1))
    for number, (intent, level) in enumerate(controls):
        texts = [f"{edge}I <3 her, 1.5 x{edge}" for edge in edges[number % len(edges) :][:3]]
        roles = itertools.cycle(("user", "assistant"))
        chat = [{"role": role, "content": one} for role, one in zip(roles, texts, strict=False)]
        chat.append({"role": "user", "content": "Yes."})
        (context,) = featuriser.contexts(conversations.read([chat]))
        prompt = featuriser.prompt(context.tokens, labels.index(intent), level)
        found = theirs.apply_chat_template(
            chat,
            add_generation_prompt=True,
            intent=intent if sizes.label_embedding else None,
            empathy_level=level if sizes.takes_level else None,
        )
        yield found["input_ids"] == [*prompt.context["id"].tolist(), part.tokenizer.start]


def _specials(backend: tokenizers.Tokenizer) -> list[str]:
    added = backend.get_added_tokens_decoder().values()
    return sorted(token.content for token in added if token.special)
