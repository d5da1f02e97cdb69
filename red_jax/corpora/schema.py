"""The TFDS features of a stored dialogue, and the conversions to and from them."""

import collections
from collections.abc import Mapping
from typing import Any

from red_jax import labels, records
from red_jax.corpora import turns

Example = Mapping[str, Any]

_ABSENT = -1  # A label or a level that the turn does not have yet.
_RATIONALE = ("turn", "mechanism", "start", "end")


def features() -> Any:
    """Returns the features of one dialogue. An absent label or level is -1."""
    import numpy as np
    import tensorflow_datasets as tfds

    turn = {
        "role": tfds.features.ClassLabel(names=records.ROLES),
        "text": tfds.features.Text(),
        "label": tfds.features.ClassLabel(names=labels.LABELS),
        "communication": np.int32,
        **dict.fromkeys(labels.MECHANISMS, np.int32),
        "intent": tfds.features.Text(),
    }
    # Rationales are stored apart from the turns, which keeps every feature a flat list.
    rationale = {
        "turn": np.int32,
        "mechanism": tfds.features.ClassLabel(names=labels.MECHANISMS),
        "start": np.int32,
        "end": np.int32,
    }
    return tfds.features.FeaturesDict(
        {
            "id": tfds.features.Text(),
            "subreddit": tfds.features.Text(),
            "turns": tfds.features.Sequence(turn),
            "rationales": tfds.features.Sequence(rationale),
            "situation": tfds.features.Text(),
            "separate_messages": np.int32,
        }
    )


def to_example(dialogue: records.Dialogue, separate_messages: bool = True) -> Example:
    """Returns the dialogue as `features` describes it. Its split is the one that it is put in."""
    said = dialogue.turns
    rationales = [
        (index, mechanism, start, end)
        for index, turn in enumerate(said)
        for mechanism, (_, spans) in enumerate(turn.empathy or ())
        for start, end in spans
    ]
    return {
        "id": dialogue.id,
        "subreddit": dialogue.subreddit or "",
        "situation": dialogue.situation or "",
        "separate_messages": int(separate_messages),
        "turns": {
            "role": [records.ROLES.index(turn.role) for turn in said],
            "text": [turn.text for turn in said],
            "intent": [turn.intent or "" for turn in said],
            "label": [labels.index(turn.label) if turn.label else _ABSENT for turn in said],
            "communication": [
                _ABSENT if turn.communication is None else turn.communication for turn in said
            ],
            **{
                name: [turn.empathy[m].level if turn.empathy else _ABSENT for turn in said]
                for m, name in enumerate(labels.MECHANISMS)
            },
        },
        "rationales": {name: [row[i] for row in rationales] for i, name in enumerate(_RATIONALE)},
    }


def from_fields(fields: Mapping[str, Any], split: records.Split) -> records.Dialogue:
    """Returns the dialogue in the fields of a parsed `tf.Example`, of either format."""

    def numbers(group: str, *names: str) -> list[list[int]]:
        return [fields[f"{group}/{name}"].int64_list.value[:] for name in names]

    spans = collections.defaultdict(list)
    for turn, mechanism, start, end in zip(*numbers("rationales", *_RATIONALE), strict=True):
        spans[turn, mechanism].append((start, end))

    def texts(name: str) -> list[str]:
        return [one.decode() for one in fields[name].bytes_list.value] if name in fields else []

    said, intents = [], texts("turns/intent")
    apart = "separate_messages" in fields and bool(fields["separate_messages"].int64_list.value[0])
    columns = numbers("turns", "role", "label", "communication", *labels.MECHANISMS)
    rows = zip(fields["turns/text"].bytes_list.value, *columns, strict=True)
    for index, (text, role, label, communication, *levels) in enumerate(rows):
        parts = (records.Mechanism(n, tuple(spans[index, m])) for m, n in enumerate(levels))
        said.append(
            records.Turn(
                role=records.ROLES[role],
                text=text.decode(),
                label=None if label == _ABSENT else labels.LABELS[label],
                empathy=None if levels[0] == _ABSENT else records.Empathy(*parts),
                communication=None if communication == _ABSENT else communication,
                intent=(intents and intents[index]) or None,
            )
        )
    return records.Dialogue(
        id=fields["id"].bytes_list.value[0].decode(),
        turns=tuple(said) if apart else turns.merge(said),
        split=split,
        subreddit=fields["subreddit"].bytes_list.value[0].decode() or None,
        situation="".join(texts("situation")) or None,
    )
