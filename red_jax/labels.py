"""The 41 labels of EmpatheticIntents and the three mechanisms of EPITOME."""

from collections.abc import Sequence

from red_jax import errors

EMOTIONS = (
    "afraid", "angry", "annoyed", "anticipating", "anxious", "apprehensive", "ashamed", "caring",
    "confident", "content", "devastated", "disappointed", "disgusted", "embarrassed", "excited",
    "faithful", "furious", "grateful", "guilty", "hopeful", "impressed", "jealous", "joyful",
    "lonely", "nostalgic", "prepared", "proud", "sad", "sentimental", "surprised", "terrified",
    "trusting",
)  # fmt: skip
INTENTS = (
    "agreeing", "acknowledging", "encouraging", "consoling", "sympathizing", "suggesting",
    "questioning", "wishing", "neutral",
)  # fmt: skip
# The emotions of a clearly bad or a clearly good experience. The others can be of either.
UNPLEASANT = (
    "afraid", "angry", "annoyed", "anxious", "apprehensive", "ashamed", "devastated",
    "disappointed", "disgusted", "embarrassed", "furious", "guilty", "jealous", "lonely", "sad",
    "terrified",
)  # fmt: skip
PLEASANT = (
    "anticipating", "confident", "content", "excited", "faithful", "grateful", "hopeful",
    "impressed", "joyful", "prepared", "proud", "trusting",
)  # fmt: skip
# The order is that of the public data and of every saved model, so it never changes.
LABELS = EMOTIONS + INTENTS
_INDEX = {label: index for index, label in enumerate(LABELS)}

MAX_OWN_INTENTS = 64  # Of a corpus. With the 41 labels, they are numbered in one signed byte.

LABELLERS = {"emobert": "EmoBERT", "epitome": "EPITOME"}
MECHANISMS = ("reactions", "interpretations", "explorations")
MAX_LEVEL = 2
MAX_COMMUNICATION = MAX_LEVEL * len(MECHANISMS)


def index(label: str) -> int:
    """Returns the number of a label, written in any letter case."""
    name = str(label).strip().lower()
    if name not in _INDEX:
        raise errors.UserError(f"Unknown label {name[:40]!r}. {errors.suggest(name, LABELS)}")
    return _INDEX[name]


def plain(intent: str) -> str:
    """Returns an intent's name as it is stored: in lower case, with single spaces."""
    return " ".join(str(intent).lower().split())


def intent_index(intent: str, own: Sequence[str]) -> int:
    """Returns an intent's number among a corpus's `own` or, without any, among the 41 labels."""
    if not own:
        return index(intent)
    if (name := plain(intent)) not in own:
        raise errors.UserError(f"Unknown intent {name[:40]!r}. This model has: {', '.join(own)}.")
    return own.index(name)
