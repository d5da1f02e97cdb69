"""Chooses how the included EPITOME's probabilities become levels and rationales.

python -m experiments.labellers.cross_validate WORKDIR [FLAGS OF red_jax.train]

The validation split has too few of the rare levels to choose with. So this trains on four folds of
the public training and validation pairs, and stores its choice in the model in `WORKDIR`.
"""

import dataclasses
import pathlib
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from experiments.labellers import pairs
from red_jax import labels
from red_jax.checkpoints import parts, saved_model
from red_jax.corpora import jsonl, sources
from red_jax.inference import labellers
from red_jax.inference.network import Network
from red_jax.pipeline import calibration
from red_jax.runtime import hardware

_FOLDS = 4
# Below this, more rationales are found, but "I'm glad. You had it coming." gets a level.
_LEAST_THRESHOLD = {"interpretations": 0.2}


def held_out(workdir: pathlib.Path, flags: Sequence[str]) -> Iterator[tuple]:
    """Yields for each fold the evidence of a model that did not see it, and its true levels."""
    public = [one for one in sources.read("epitome") if one.split != "test"]
    for fold in range(_FOLDS):
        own, source = workdir / f"fold-{fold}", workdir / f"fold-{fold}.jsonl"
        held = [one for one in public if zlib.crc32(one.turns[0].text.encode()) % _FOLDS == fold]
        training = [dataclasses.replace(one, split="train") for one in public if one not in held]
        dialogues = pairs.with_extra(training)
        source.write_text("".join(jsonl.dumps(one) + "\n" for one in dialogues), "utf-8")
        where = f"--workdir={own}", f"--config.data.source={source}"
        # A fold has no validation split, and would be validated on all its training examples.
        config = (
            "--config=experiments/labellers/epitome.py",
            "--config.train.validation_examples=32",
        )
        subprocess.run([sys.executable, "-m", "red_jax.train", *config, *where, *flags], check=True)
        network = Network.load(saved_model.find(own).part("epitome"), hardware.detect())
        posts, replies = ([one.turns[n].text for one in held] for n in range(2))
        evidence = labellers.Epitome(network).evidence(posts, replies)
        yield list(evidence), [one.turns[1].empathy for one in held]


def decisions(folds: Sequence[tuple]) -> Iterator[parts.Decision]:
    evidence, true = ([one for fold in folds for one in fold[n]] for n in range(2))
    for m, name in enumerate(labels.MECHANISMS):
        own = [group[m] for group in evidence], [one[m] for one in true]
        candidates = calibration.candidates(np.array([one[m].level for one in true]))
        least = _LEAST_THRESHOLD.get(name, 0)
        allowed = [c for c in candidates if c.whole_sentences and (c.level_threshold or 1) >= least]
        best = calibration.choose(allowed, *own)
        print(name, best, "token-F1 and macro-F1:", calibration.measure(best, *own))
        yield best


if __name__ == "__main__":
    folder = saved_model.find(sys.argv[1]).part("epitome")
    chosen = tuple(decisions(list(held_out(pathlib.Path(sys.argv[1]), sys.argv[2:]))))
    parts.read(folder).spec.replace(decisions=chosen).write(folder)
