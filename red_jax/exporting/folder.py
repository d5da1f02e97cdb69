"""Writes a saved model's decoder in Transformers' layout, whole or not at all."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import jax

from red_jax import errors
from red_jax.checkpoints import llama, parts, saved_model
from red_jax.config import settings
from red_jax.exporting import card, prompts
from red_jax.inference import generation
from red_jax.system import paths, provenance, storage

_CONFIG, _GENERATION, _WEIGHTS = "config.json", "generation_config.json", "model.safetensors"
# Nothing loads without the config, so it appears last.
_FILES = (*prompts.FILES, _GENERATION, _WEIGHTS, saved_model.CARD, card.MANIFEST, _CONFIG)


def write(model: str | os.PathLike[str], output: str | os.PathLike[str]) -> pathlib.Path:
    """Exports whatever `red_jax.load` opens, and returns the new folder."""
    if paths.in_bucket(output):
        raise errors.UserError(
            "--output must be on this machine. Copy it to the bucket afterwards."
        )
    target = pathlib.Path(output).expanduser().resolve()
    _check_free(target)
    saved = saved_model.find(model)
    if target.is_relative_to(saved.folder.resolve()):
        raise errors.UserError(f"{output} is inside the saved model. Name a folder outside it.")
    with errors.located(os.fspath(model)):
        part = _decoder(saved)
    decoding = settings.parse(settings.Decoding, saved.config["decoding"])
    config = llama.transformers_config(part.spec.architecture)
    config |= {"dtype": "float32", "bos_token_id": None, "eos_token_id": part.tokenizer.end}
    with _all_or_nothing(target) as new:
        with errors.located(os.fspath(model)):
            prompts.write(part, new)
        storage.write_json(new / _CONFIG, config)
        storage.write_json(new / _GENERATION, _generation(part, decoding))
        storage.write_text(new / saved_model.CARD, card.write(saved, part))
        manifest = storage.read_json(saved.folder / saved_model.MANIFEST)
        storage.write_json(new / card.MANIFEST, provenance.without_local_paths(manifest))
        _write_weights(saved, part, new / _WEIGHTS)
    return target


def _decoder(saved: saved_model.SavedModel) -> parts.Part:
    """Returns the generator, or says why Transformers could not compute what it does."""
    if "generator" not in saved.parts:
        reason = (
            f"it has no generator, only {', '.join(saved.parts)}. Labellers and predictors have "
            "pooling and output layers that no Transformers class has"
        )
    elif not (sizes := (part := parts.read(saved.part("generator"))).spec.architecture).llama:
        reason = (
            "its generator is an encoder-decoder that adds embeddings, such as each turn's role, "
            "to its tokens, and no Transformers class takes those"
        )
    elif part.spec.features.label_prefix:
        reason = (
            "with model.label_prefix, its prompt holds labels from EmoBERT, which a chat template "
            "cannot run"
        )
    elif (limits := part.spec.features).own_intents or limits.situation or limits.pass_length:
        reason = (
            "its prompt holds a corpus's own intents, a situation (data.situation) or each earlier "
            "reply's controls (data.pass_length), and the chat template writes none of those"
        )
    elif sizes.width % sizes.heads:
        reason = (
            f"Transformers' Llama needs a width ({sizes.width}) that is a multiple of the number "
            f"of heads ({sizes.heads})"
        )
    else:
        return part
    raise errors.UserError(
        f"It cannot be exported exactly: {reason}. Use it through red_jax.load or red_jax.serve, "
        "or export a model from configs/epimeed_plus_smollm.py."
    )


def _generation(part: parts.Part, decoding: settings.Decoding) -> dict[str, Any]:
    """Returns the saved way of decoding, as far as it carries over to one reply with no reranking.

    `no_repeat_ngram` does not: Transformers counts the prompt too, so that after one "I'm so sorry"
    it would force another word to follow "I'm so".
    """
    how: dict[str, Any] = {
        "eos_token_id": part.tokenizer.end,
        "pad_token_id": part.tokenizer.end,
        # A shorter `decoding.max_length` counts on reranking to pass over the replies that it cuts.
        "max_new_tokens": part.spec.features.response_length,
        "min_new_tokens": decoding.min_length,
        "suppress_tokens": generation.suppressed_tokens(part),
        "do_sample": False,
    }
    if decoding.method == "sample" and decoding.candidates == 1:
        sampling = decoding.model_dump(include={"temperature", "top_p"})
        return how | sampling | {"do_sample": True, "top_k": 0}  # Its default keeps the top 50.
    if decoding.method == "beam" and decoding.beam_size > 1:
        return how | {
            "num_beams": decoding.beam_size,
            "length_penalty": decoding.length_penalty,
            "early_stopping": "never" if decoding.stop == "certain" else False,
        }
    return how  # Greedy decoding stands in for the best of several samples.


def _write_weights(saved: saved_model.SavedModel, part: parts.Part, path: pathlib.Path) -> None:
    """They stay in float32, since a merged adapter needs more bits than its frozen weights had."""
    host = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    tensors = llama.transformers_tensors(parts.read_params(saved.part("generator"), part, host))
    parts.write_tensors(tensors, path, format="pt")


def _check_free(target: pathlib.Path) -> None:
    """Hidden files, such as a new Git repository's, may stay, since the export has none."""
    if target.exists() and (not target.is_dir() or any(target.glob("[!.]*"))):
        raise errors.UserError(
            f"{target} already exists, and an export replaces nothing. Name a new or empty folder."
        )


@contextlib.contextmanager
def _all_or_nothing(target: pathlib.Path) -> Iterator[pathlib.Path]:
    """Yields a hidden folder, whose files appear in `target` on success."""
    if target.exists():  # It may be a mount point or a shell's own, so it is not replaced.
        with storage.replace_files(target, _FILES, lambda: _check_free(target)) as new:
            yield new
    else:
        with storage.atomic_replace(target, storage.unchanged(target)) as new:
            new.mkdir()
            yield new
