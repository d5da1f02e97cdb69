"""Serves a model: an OpenAI-compatible API, drafts, empathy levels, and a page for them.

python -m red_jax.serve --port=8000
"""

import logging
import os
import re
from collections.abc import Sequence

from absl import flags

import red_jax
from red_jax import cli, errors
from red_jax.cli import safety_flags
from red_jax.system import extras

_KEY_VARIABLE = "RED_JAX_API_KEY"
_MODEL = flags.DEFINE_string("model", "included", "A saved model, a work folder, or a chat model.")
_HOST = flags.DEFINE_string("host", "127.0.0.1", "The address. Non-loopback needs an API key.")
_PORT = flags.DEFINE_integer("port", 8000, "The port. 0 takes a free one.", 0, 65535)
_API_KEY = flags.DEFINE_string(
    "api_key", None, f"The key that clients must send. {_KEY_VARIABLE} keeps it out of `ps`."
)
_MAX_QUEUE = flags.DEFINE_integer(
    "max_queue", None, "The queue length; further requests get a 429. Default: 32 on a CPU.", 1
)
_BEAM_SIZE = flags.DEFINE_integer("beam_size", None, "The beam's width. By default, the model's.")
_RAW = flags.DEFINE_bool("raw", False, "Skips the safety screens of chat replies, for research.")
flags.adopt_module_key_flags(safety_flags)

_LOG = logging.getLogger("red_jax")


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    for library in ("fastapi", "uvicorn"):
        extras.require(library, "serve")
    from red_jax.apps.web import server

    api_key = _api_key(needed=not server.is_loopback(_HOST.value))
    bound = server.bind(_HOST.value, _PORT.value)

    # JAX takes seconds to import, so the flags are checked first.
    from red_jax.apps.serving import app, batching, service
    from red_jax.runtime import hardware

    hardware.prepare_process()
    model = red_jax.load(_MODEL.value, **safety_flags.for_load())
    decoding = {} if _BEAM_SIZE.value is None else {"beam_size": _BEAM_SIZE.value}
    _LOG.info("Compiling. Later starts reuse the result.")
    batch_size = model.warm_up(**decoding)
    batcher = batching.Batcher(batch_size, _MAX_QUEUE.value or max(4 * batch_size, 32))
    if _RAW.value:
        _LOG.warning("--raw: chat replies are not screened, and a crisis gets no helplines.")
    labeller = red_jax.load(learned_screen=False) if model.needs_included_epitome else None
    served = service.Service(model, batcher, decoding, _RAW.value, labeller)
    server.run(app.create(served, api_key), bound)


def _api_key(*, needed: bool) -> str:
    key = (_API_KEY.value or os.environ.get(_KEY_VARIABLE, "")).strip()
    if needed and not key:
        raise errors.UserError(
            f"--host={_HOST.value} can be reached from other machines, so it needs an API key. "
            f"Set {_KEY_VARIABLE}, or pass --api_key."
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise errors.UserError("An API key may hold only ASCII letters, digits and punctuation.")
    return key


if __name__ == "__main__":
    cli.run(main)
