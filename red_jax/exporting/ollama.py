"""Ollama's Modelfile. Its template is in Go's language, and is read off the real one's output."""

import json
import re

from red_jax import errors
from red_jax.exporting import gguf_vocabulary
from red_jax.exporting.source import Source
from red_jax.records import Turn

_SYSTEM, _MESSAGE = "RedJaxSystem", "RedJaxMessage"
# Some templates move the system prompt to the last message, so that one has its own opening.
_MESSAGES = """\
{{- $first := true }}{{ range $i, $_ := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "user" }}
  {{- if and $first $last }}%(only)s
  {{- else if $first }}%(first)s
  {{- else if $last }}%(last)s
  {{- else }}%(user)s{{ end }}
  {{- .Content }}{{ $first = false }}{{ if $last }}%(ask)s{{ end }}
{{- else if eq .Role "assistant" }}
  {{- if $last }}%(prefill)s{{ else }}%(assistant)s{{ end }}{{ .Content }}
{{- end }}{{ end }}"""


def modelfile(source: Source, file: str, positions: int) -> str:
    how, features = source.generation(), source.featuriser().features
    end = next(piece for piece, n in source.tokenizer.pieces().items() if n == source.tokenizer.end)
    parameters = {
        "stop": f'"{end}"',
        "temperature": how.get("temperature", 0),
        "top_p": how.get("top_p", 1),
        "top_k": 0,
        "repeat_penalty": 1,
        "num_predict": how["max_new_tokens"],
        "num_ctx": min(positions, max(4096, features.context_length + how["max_new_tokens"])),
    }
    template = (
        f"{{{{- $system := or .System {_quoted(features.system_prompt)} }}}}{{{{ if $system }}}}\n"
        f"{_messages(source, _SYSTEM)}\n{{{{- else }}}}\n{_messages(source, '')}\n{{{{- end }}}}"
    )
    lines = [f"FROM ./{file}", f'TEMPLATE """{template}"""']
    # SYSTEM has no escape for its own quotes. The template's default then stands in for it.
    if features.system_prompt and '"""' not in features.system_prompt:
        lines.append(f'SYSTEM """{features.system_prompt}"""')
    return "\n".join([*lines, *(f"PARAMETER {k} {v}" for k, v in parameters.items())]) + "\n"


def _messages(source: Source, system: str) -> str:
    featuriser = source.featuriser(system_prompt=system, pass_length=0)
    start = gguf_vocabulary.added_start(source.tokenizer)  # Ollama adds it too.

    def between(replies: int) -> list[str]:
        asking, reply = Turn("speaker", _MESSAGE), Turn("listener", _MESSAGE)
        text = source.tokenizer.render(featuriser.messages([*[asking, reply] * replies, asking]))
        if len(found := text.removeprefix(start).split(_MESSAGE)) != 2 * replies + 2:
            raise errors.UserError(
                "It cannot be exported as GGUF: its chat template drops or repeats messages, so "
                "no Modelfile can follow it. Use --format=transformers."
            )
        return found

    (only, _), (first, assistant, user, _, last, ask) = between(0), between(2)
    texts = {"only": only, "first": first, "assistant": assistant, "user": user, "last": last}
    texts |= {"ask": ask, "prefill": ask + source.tokenizer.reply_lead}
    return _MESSAGES % {name: _printed(text) for name, text in texts.items()}


def _printed(text: str) -> str:
    pieces = filter(None, re.split(f"({_SYSTEM})", text))
    return "".join(f"{{{{ {'$system' if x == _SYSTEM else _quoted(x)} }}}}" for x in pieces)


def _quoted(text: str) -> str:
    """Go reads JSON's escapes, apart from the pairs that stand for one character."""
    return json.dumps(text, ensure_ascii=False)
