"""METEOR 1.5 (Denkowski and Lavie 2014), from the Java program that pycocoevalcap bundles.

We call it directly, since that package's wrapper hides the counts that a corpus-level
interval needs, and hangs if Java stops.
"""

import collections
import contextlib
import functools
import pathlib
import shutil
import subprocess
from collections.abc import Sequence

import numpy as np

from red_jax import errors
from red_jax.corpora import words
from red_jax.evaluation.metrics.bootstrap import Bootstrap, Estimate
from red_jax.system import extras

_JAVA_OPTIONS = ("-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_OPTIONS = ("-", "-", "-stdio", "-l", "en", "-norm")
# A segment's counts start with its two lengths, and end with its chunks and two counts of matches.
_LENGTHS, _CHUNKS, _MATCHES = slice(0, 2), -3, slice(-2, None)
# Aligning two texts takes it minutes if both have 8,000 words, or one word 1,000 times.
_MAX_WORDS, _MAX_REPEATS = 1000, 200


class Meteor:
    """Java takes seconds to start, and runs until `close`."""

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()

    def __call__(
        self, references: Sequence[Sequence[str]], replies: Sequence[str], bootstrap: Bootstrap
    ) -> Estimate:
        """Corpus-level: counts are summed over the replies before any division.

        Each reply is scored against its best reference.
        """
        counts_NK = np.array([
            self._ask("SCORE", *map(_segment, wanted), _segment(reply))
            for wanted, reply in zip(references, replies, strict=True)
        ])  # fmt: skip
        # As METEOR does when it adds segments up: a perfect match is not fragmented.
        is_whole_N = (counts_NK[:, _LENGTHS] == counts_NK[:, _MATCHES]).all(axis=1)
        counts_NK[is_whole_N & (counts_NK[:, _CHUNKS] == 1), _CHUNKS] = 0
        return bootstrap.estimate(lambda drawn_N: self._score(drawn_N @ counts_NK))

    def start(self) -> None:
        """Lets Java load its tables during other work. Any failure is reported at the first use."""
        with contextlib.suppress(errors.UserError):
            _ = self._java

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._cleanup.close()

    def _score(self, counts_K: np.ndarray) -> float:
        # It answers with the score of each segment, and then with that of their sum.
        (score,) = self._ask("EVAL", " ".join(f"{count:.1f}" for count in counts_K))
        self._answer()
        return score

    def _ask(self, *fields: str) -> list[float]:
        with contextlib.suppress(BrokenPipeError):  # There will be no answer, which is reported.
            print(" ||| ".join(fields), file=self._java.stdin, flush=True)
        return self._answer()

    def _answer(self) -> list[float]:
        assert self._java.stdout
        line = self._java.stdout.readline()
        with contextlib.suppress(ValueError):
            if numbers := [float(number) for number in line.split()]:
                return numbers
        self._java.kill()  # Its later answers would be out of sync.
        said = f" It said: {line.strip()[:100]}" if line.strip() else ""
        raise errors.UserError(f"METEOR stopped. It needs a working Java and 2 GB of memory.{said}")

    @functools.cached_property
    def _java(self) -> subprocess.Popen[str]:
        wrapper = extras.require("pycocoevalcap.meteor.meteor", "metrics")
        if not (java := shutil.which("java")):
            raise errors.UserError("METEOR needs Java, and there is no `java` on the PATH.")
        jar = pathlib.Path(wrapper.__file__).with_name(wrapper.METEOR_JAR)
        process = subprocess.Popen(
            [java, *_JAVA_OPTIONS, "-jar", jar, *_OPTIONS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process


def _segment(text: str) -> str:
    if len(said := words.split(text)[:_MAX_WORDS]) <= _MAX_REPEATS:
        return " ".join(said)
    counts, kept = collections.Counter[str](), []
    for word in said:
        counts[word] += 1
        if counts[word] <= _MAX_REPEATS:
            kept.append(word)
    return " ".join(kept)
