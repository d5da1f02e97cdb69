"""The flags of every command that shows replies to a person.

A command lists them in its --help with `flags.adopt_module_key_flags`.
"""

import typing
from typing import Any

from absl import flags

from red_jax.config import settings

COUNTRY = flags.DEFINE_string(
    "country", None, "The country for helplines, such as US or GB. Default: international."
)
HELPLINES = flags.DEFINE_string("helplines", None, "A file of helplines, in place of our own.")
LEARNED_SCREEN = flags.DEFINE_bool(
    "learned_screen",
    True,
    "Gives both screens their encoders, which are downloaded once. --nolearned_screen leaves only "
    "the rules, which need no network and miss many more crises and harmful replies.",
)
SYSTEM_PROMPT = flags.DEFINE_string("system_prompt", None, "Replaces a decoder's system message.")
PRECISION = flags.DEFINE_enum(
    "precision",
    "auto",
    typing.get_args(settings.InferencePrecision),
    "By default bfloat16 on an accelerator, and on a CPU float32, or int8 for the included model.",
)


def for_load() -> dict[str, Any]:
    """Returns these flags as keywords of `red_jax.load`."""
    own = COUNTRY, HELPLINES, LEARNED_SCREEN, SYSTEM_PROMPT, PRECISION
    return {flag.name: flag.value for flag in own}
