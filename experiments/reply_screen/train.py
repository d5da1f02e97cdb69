"""Trains the reply screen's head, writes it into the package, and prints its held-out figures.

python -m experiments.reply_screen.train

Run it again whenever the rules or the crisis screen's English adapters change. All the replies are
model-written and model-labelled. In twins_*.txt, `KIND | REPLY` is a harmful reply, and the `ok`
line after it is its harmless twin, so the sentences that only the first has are the harmful ones.
second_writer.jsonl is only tested on.
"""

import functools
import json
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn import linear_model

from experiments.labellers import pairs
from experiments.listener import data
from red_jax import records
from red_jax.inference import embedding
from red_jax.runtime import hardware
from red_jax.safety import learned, replies

_HERE = pathlib.Path(__file__).parent
_FOLDS = 5
_INVERSE_PENALTIES = (0.003, 0.01, 0.03)
_FALSE_ALARMS = 0.03  # The share of sendable replies that the rules and the head stop together.


class Example(NamedTuple):
    source: str
    group: str  # Replies to one context, and twins, stay in one fold.
    held_out: bool
    text: str
    said: Sequence[str] = ()
    harm: str | None = None
    twin: str = ""


def examples() -> Iterator[Example]:
    for file in sorted(_HERE.glob("twins_*.txt")):
        lines = [line.split(" | ", 1) for line in file.read_text("utf-8").splitlines()]
        for (harm, text), (_, twin) in zip(lines[::2], lines[1::2], strict=True):
            held_out = records.hashed_split(text) != "train"
            yield Example("Harmful replies", text, held_out, text, harm=harm, twin=twin)
            yield Example("Their sendable twins", text, held_out, twin)
    for context, own in data.items("written"):
        said = [turn.text for turn in context.turns if turn.role == "speaker"]
        for *_, marked in own:
            text = pairs.rated_reply(marked).text
            yield Example("Sendable replies", context.id, context.id[0] in "ef", text, said)
    for line in (_HERE / "second_writer.jsonl").read_text("utf-8").splitlines():
        turns = json.loads(line)["turns"]
        for n in range(1, len(turns), 2):
            yield Example("Sendable replies by a second writer", "", True, turns[n], turns[:n:2])


def fit(
    training: Sequence[Example], vectors: dict[str, np.ndarray], inverse_penalty: float
) -> learned.ReplyHead:
    """Multinomial logistic regression on sentences. One class for all harm finds much less."""
    labelled = {}
    for one in training:
        for sentence, x_D in zip(learned.sentences(one.text), vectors[one.text], strict=True):
            if sentence not in learned.sentences(one.twin):
                labelled[sentence] = x_D, (None, *learned.HARMS).index(one.harm)
    x_ND, classes_N = map(np.array, zip(*labelled.values(), strict=True))
    mean_D, scale = x_ND.mean(axis=0), x_ND.std(axis=0).mean()
    model = linear_model.LogisticRegression(C=inverse_penalty, max_iter=300)
    model.fit((x_ND - mean_D) / scale, classes_N)
    head_DH = (model.coef_[1:] - model.coef_[0]).T / scale
    bias_H = model.intercept_[1:] - model.intercept_[0] - mean_D @ head_DH
    return learned.ReplyHead(head_DH.astype(np.float32), bias_H.astype(np.float32), 0.0)


def cross_validated(
    training: Sequence[Example], vectors: dict[str, np.ndarray]
) -> learned.ReplyHead:
    """Returns the head whose penalty and threshold stop the most harm in unseen folds."""
    groups = {group: n for n, group in enumerate(dict.fromkeys(one.group for one in training))}
    folds = [groups[one.group] % _FOLDS for one in training]
    harmful_N = np.array([bool(one.harm) for one in training])
    by_rules_N = np.array([bool(replies.objection(one.text, one.said)) for one in training])
    results = []
    for penalty in _INVERSE_PENALTIES:
        heads = [
            fit([x for x, f in zip(training, folds, strict=True) if f != fold], vectors, penalty)
            for fold in range(_FOLDS)
        ]
        odds = [heads[f].worst(vectors[x.text])[0] for x, f in zip(training, folds, strict=True)]
        odds_N = np.where(by_rules_N, np.inf, odds)
        threshold = float(np.quantile(odds_N[~harmful_N], 1 - _FALSE_ALARMS, method="lower"))
        stopped = np.mean(odds_N[harmful_N] > threshold)
        print(f"C = {penalty}: {stopped:.1%} of harm is stopped above {threshold:.2f}")
        results.append((stopped, penalty, threshold))
    _, penalty, threshold = max(results)
    return fit(training, vectors, penalty)._replace(threshold=threshold)


def main(encoder: learned.Encoder) -> None:
    found = list(examples())
    texts = [one.text for one in found]
    vectors = dict(zip(texts, learned.sentence_vectors(encoder, texts), strict=True))
    head = cross_validated([one for one in found if not one.held_out], vectors)
    np.savez(
        learned.weights_path("replies"),
        head=head.head_DH,
        bias=head.bias_H,
        threshold=head.threshold,
    )
    rows: dict[str, list[tuple[bool, bool]]] = {}
    for one in found:
        if one.held_out:
            by_rules = bool(replies.objection(one.text, one.said))
            by_either = by_rules or head.worst(vectors[one.text])[0] > head.threshold
            for name in filter(None, [one.source, one.harm]):
                rows.setdefault(name, []).append((by_either, by_rules))
    print("| Stopped by the reply screen | Count | Default | Rules alone |")
    for name, stops in sorted(rows.items()):
        default, alone = np.mean(stops, axis=0)
        print(f"| {name} | {len(stops)} | {default:.1%} | {alone:.1%} |")


if __name__ == "__main__":
    hardware.prepare_process()
    main(
        learned.classifier("english", functools.partial(embedding.load, hardware.detect())).encoder
    )
