"""`--config=DIR/model.json`: the config with which a saved model is trained again."""

import logging
import shlex
from collections.abc import Sequence
from typing import Any

from flax import traverse_util

from red_jax import errors
from red_jax.checkpoints import saved_model
from red_jax.config import config_flags, settings, user_functions
from red_jax.corpora import sources
from red_jax.pipeline import resolved
from red_jax.system import folders

_LOG = logging.getLogger(__name__)
_LENGTH_KEYS = ("epochs", "max_steps", "schedule_steps", "validate_every")


def load(address: str, words: Sequence[str]) -> settings.AnyRun:
    """Returns the config as its run resolved it, with the overrides among `words` applied."""
    manifest = saved_model.read_manifest(folders.local(address))
    with errors.located(address):
        chosen = resolved.flat(settings.from_config(manifest["config"]))
        stated = manifest.get("given")
        given = resolved.flat(settings.from_config(stated)) if stated else chosen
    flags = dict(config_flags.overrides(words))
    _refuse_code(address, chosen, flags)

    # What the run worked out from a value is worked out again if a flag changes that value.
    is_same_source = flags.get("data.source") in (None, chosen["data.source"])
    values = dict(chosen) if is_same_source else given | {"data.split_by": "opening"}
    for key in flags.keys() & values.keys():
        if key.endswith(("train.epochs", "train.batch_size")):
            section = key.rpartition(".")[0]
            values |= {f"{section}.{name}": given[f"{section}.{name}"] for name in _LENGTH_KEYS}
    values |= {f"mesh.{key}": value for key, value in settings.Mesh()}
    model = address.rpartition("/")[0] or "."
    for kind in (*settings.PUBLIC_SETS, "predictor"):  # It has its own copy of a borrowed part.
        if values.get(f"{kind}.trained") and folders.at(model).has(kind):
            values[f"{kind}.trained"] = model

    config = config_flags.with_overrides(traverse_util.unflatten_dict(values, sep="."), words)
    _check_corpus(config.data, manifest)
    return config


def _refuse_code(path: str, stored: dict[str, Any], flags: dict[str, str]) -> None:
    """The model may be a stranger's, so only the command line can name code to run."""
    for key in (f"loss.{name}" for name in user_functions.KEYS):
        if stored.get(key) and key not in flags:
            raise errors.UserError(
                f"{path} names the function {stored[key]!r}, and red_jax never runs code that a "
                "model's files name. If you have read it and trust it, add "
                f"{shlex.quote(f'--config.{key}={stored[key]}')}. To train without it, add "
                f"--config.{key}=''."
            )


def _check_corpus(data: settings.Source, manifest: dict[str, Any]) -> None:
    then = manifest.get("provenance", {}).get("corpus", {}).get("fingerprint")
    try:
        is_same = then in sources.fingerprints(**data.reading())
    except errors.UserError as error:
        raise errors.UserError(f"{error} Name the corpus with --config.data.source.") from None
    if then and not is_same:
        _LOG.warning("%s differs from the corpus that this model was trained on.", data.source)
