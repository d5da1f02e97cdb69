"""Builds the config.json and the chat template that a decoder of format 2 did not store."""

import json
import math
import pathlib
import tempfile
from typing import Any, cast

import tokenizers

from red_jax import labels
from red_jax.checkpoints import format_2, parts
from red_jax.features import chat_tokenizer
from red_jax.features.chat_format import USUAL_INTENT, USUAL_LEVEL
from red_jax.models.architecture import DecoderConfig, Rope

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


def usual_intent(part: parts.Part) -> str:
    intents = part.spec.features.intents
    return USUAL_INTENT if USUAL_INTENT in intents else intents[0]


def tokenizer(part: parts.Part, sizes: DecoderConfig) -> chat_tokenizer.ChatTokenizer:
    """Returns the part's tokenizer with the files that a checkpoint would have beside it."""
    with tempfile.TemporaryDirectory() as name:
        part.tokenizer.save(folder := pathlib.Path(name))
        backend = tokenizers.Tokenizer.from_file(str(folder / part.tokenizer.filename))
        about = {
            "tokenizer_class": "PreTrainedTokenizerFast",  # Any other may rebuild the tokenizer.
            "eos_token": backend.id_to_token(part.tokenizer.end),
            "pad_token": backend.id_to_token(part.tokenizer.end),
            "padding_side": "left",
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(about, indent=2))
        (folder / "config.json").write_text(json.dumps(_config(sizes)))
        (folder / chat_tokenizer.TEMPLATE).write_text(_template(part, backend), "utf-8")
        return chat_tokenizer.ChatTokenizer(folder)


def _template(part: parts.Part, backend: tokenizers.Tokenizer) -> str:
    featuriser = cast(format_2.Featuriser, part.featuriser())
    marks = featuriser.tokenizer.marks

    def spelled(*ids: int) -> str:
        # Decoding drops a first token's leading space, so another token goes before them.
        first = backend.decode([marks.end], False)
        return backend.decode([marks.end, *ids], False).removeprefix(first)

    # A SentencePiece vocabulary put a space before each text.
    lead = spelled(*part.tokenizer.encode(["a"])[0].ids).removesuffix("a")
    line = featuriser.controls_text("INTENT", "LEVEL")
    needs_end = part.spec.features.pass_length and marks.before_speaker[:1] != [marks.end]
    values = {
        "intents": part.spec.features.intents if featuriser.takes_intent else [usual_intent(part)],
        "levels": list(map(str, range(labels.MAX_COMMUNICATION + 1))),
        "usual_intent": usual_intent(part),
        "usual_level": USUAL_LEVEL,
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
