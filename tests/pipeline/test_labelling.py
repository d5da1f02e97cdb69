import dataclasses

import jax.numpy as jnp
import pytest

from red_jax.config import settings
from red_jax.pipeline import corpus, labelling
from tests import toys


def test_interrupted_labelling_carries_on_from_its_last_shard(monkeypatch, tmp_path):
    monkeypatch.setattr(labelling, "_SHARD", 500)
    source = tmp_path / "prompts.jsonl"
    source.write_text(
        "".join(f'{{"turns": ["Day {n}."], "split": "train"}}\n' for n in range(1200))
    )
    prepared, calls = corpus.prepare(settings.Source(source=str(source))), []

    machine = toys.devices()

    class Failing(labelling.Labellers):
        def fingerprint(self):
            return self.folder

        def classify(self, texts):
            calls.append(texts[0])
            if len(calls) == 2:
                raise KeyboardInterrupt
            return ["sad"] * len(texts)

    with pytest.raises(KeyboardInterrupt):
        labelling.label(prepared, Failing("a", machine), again=False)
    for _ in range(2):
        labelled = labelling.label(prepared, Failing("a", machine), again=False)
    assert calls == ["Day 0.", "Day 500.", "Day 500.", "Day 1000."]
    assert [(d.turns[0].text, d.turns[0].label) for d in labelled.read()] == [
        (f"Day {n}.", "sad") for n in range(1200)
    ]
    for other in (
        Failing("b", machine),
        Failing("a", dataclasses.replace(machine, dtype=jnp.bfloat16)),
    ):
        calls[:] = ["before", "before"]
        assert labelling.label(prepared, other, again=False).fingerprint != labelled.fingerprint
        assert calls[2:] == ["Day 0.", "Day 500.", "Day 1000."]
