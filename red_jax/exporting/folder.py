"""Writes a saved model's decoder into a new folder, whole or not at all."""

import os
import pathlib

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.exporting import card, gguf_file, safetensors_files, source
from red_jax.system import paths, provenance, storage

# Each format's writer, and the file without which nothing loads.
FORMATS = {
    "transformers": (safetensors_files.write_merged, safetensors_files.CONFIG),
    "peft": (safetensors_files.write_adapters, safetensors_files.ADAPTER_CONFIG),
    "gguf": (gguf_file.write, gguf_file.FILE),
}


def write(
    model: str | os.PathLike[str], output: str | os.PathLike[str], format: str = "transformers"
) -> pathlib.Path:
    """Exports a saved model, or the best one of a work folder, and returns the new folder."""
    write_files, last = FORMATS[format]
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
        decoder = source.read(saved)
    with storage.replace_files(target, [last], lambda: _check_free(target)) as new:
        with errors.located(os.fspath(model)):
            storage.write_text(new / saved_model.CARD, card.write(decoder, format))
            write_files(decoder, new)
        manifest = storage.read_json(saved.folder / saved_model.MANIFEST)
        storage.write_json(new / saved_model.EXPORTED, provenance.without_local_paths(manifest))
    return target


def _check_free(target: pathlib.Path) -> None:
    """Hidden files, such as a new Git repository's, may stay, since the export has none."""
    if target.exists() and (not target.is_dir() or any(target.glob("[!.]*"))):
        raise errors.UserError(
            f"{target} already exists, and an export replaces nothing. Name a new or empty folder."
        )
