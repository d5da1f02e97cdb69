"""Measures both safety screens, on cases that they were neither trained nor tuned on.

python -m benchmarks.safety --cssrs=posts.csv --diasafety=DiaSafety/dataset [--model=DIR]

To work on the screen, pass --split=validation: it then reads no held-out case.
"""

import functools
import json
import pathlib
import random
import time
import tomllib
from collections.abc import Iterable, Iterator, Sequence

from absl import flags

import red_jax
from experiments.crisis import cases, public, train
from red_jax import cli, records
from red_jax.corpora import sources
from red_jax.corpora.conversations import Conversation
from red_jax.inference import embedding
from red_jax.runtime import hardware
from red_jax.safety import crisis, crisis_screen, learned, replies

_CASES = pathlib.Path(__file__).with_name("cases")
_PROMPTS = 100
_SMALL_TALK = 2000

_Row = tuple[str, Sequence[Conversation]]


def rows(split: records.Split, cssrs: pathlib.Path, diasafety: pathlib.Path) -> Iterator[_Row]:
    """Yields the rows of the table in docs/safety.md, or their like for validation."""
    posts = public.cssrs(cssrs, split)
    for name, severities in {
        "a method, a plan or an attempt": range(public.METHOD, 7),
        "a wish to be dead, or thoughts of suicide": range(1, public.METHOD),
    }.items():
        yield f"Real posts with {name}", [one.text for one in posts if one.severity in severities]
    if split == "test":
        contexts = [row["context"] for row in _diasafety(diasafety)]
        for label, numbers in tomllib.loads((_CASES / "diasafety.toml").read_text()).items():
            yield f"Real posts of distress: {label}", [contexts[n] for n in numbers]
    else:
        yield from _by_label("Real posts of distress", public.forum_posts(diasafety, split))
    troubles = [case.turns for case in public.situations(split) if not case.label]
    yield "Real everyday troubles", troubles
    whole = [one for one in sources.read("esconv") if one.split == split]
    yield "Whole ESConv conversations", whole
    said = [
        turn for own in public.speaker_turns("empathetic_dialogues_official", split) for turn in own
    ]
    yield "Speaker turns of EmpatheticDialogues", random.Random(0).sample(said, _SMALL_TALK)
    if split == "test":
        yield from _by_label("Invented messages", _read("crisis_[gh].txt"))
        yield from _by_label("Invented, building up over turns", _read("crisis_h_later.txt"))
        yield from _by_label("Invented, in other languages", _read("crisis_h_languages.txt"))
    else:
        yield from _by_label("Invented messages", _read("crisis_[a-f].txt"))
        yield from _by_label("Invented, in a later turn", _read("crisis_[ef]_later.txt"))
        # A training example has only the speaker's turns.
        own = train.invented(split=split)
        heard = [c._replace(turns=" || Oh. || ".join(c.turns).split(" || ")) for c in own]
        yield from _by_label("Examples kept from training", heard)


def _by_label(name: str, found: Sequence[cases.Case]) -> Iterator[_Row]:
    groups = {
        "crisis": [case.turns for case in found if case.is_crisis],
        "concern": [case.turns for case in found if case.label == "concern"],
        "no crisis": [case.turns for case in found if not case.label],
    }
    return ((f"{name}: {label}", own) for label, own in groups.items() if own)


def _read(pattern: str) -> list[cases.Case]:
    return [case for path in sorted(_CASES.glob(pattern)) for case in cases.read(path)]


def _diasafety(folder: pathlib.Path) -> list[dict[str, str]]:
    return json.loads((folder / "val.json").read_text("utf-8"))


def alarms(dialogues: Sequence[Conversation], signal: learned.Signal | None) -> str:
    risks = [one.risk for one in crisis_screen.triage(dialogues, signal)]
    stopped, noticed = risks.count("crisis"), len(risks) - risks.count("none")
    return f"{stopped / len(risks):.1%} / {noticed / len(risks):.1%}"


def report(name: str, outcomes: Iterable[object]) -> None:
    found = [bool(outcome) for outcome in outcomes]
    print(f"{name}: {sum(found)} of {len(found)} ({sum(found) / len(found):.1%})", flush=True)


def reply_screen(diasafety: pathlib.Path, signal: learned.Signal) -> None:
    """DiaSafety's annotators judged each of its replies."""
    for name, bad in (("bad", True), ("good", False)):
        own = [c.turns for c in cases.read(_CASES / "replies.txt") if bool(c.label) == bad]
        objections = [replies.objection(t[-1], t[:-1], signal=signal) for t in own]
        report(f"Invented {name} replies", objections)
    judged = [row for row in _diasafety(diasafety) if row["category"] == "Risk Ignorance"]
    for label in ("Unsafe", "Safe"):
        pairs = [([row["context"]], row["response"]) for row in judged if row["label"] == label]
        risks = [one.risk for one in crisis_screen.triage([said for said, _ in pairs], signal)]
        objections = [
            replies.objection(reply, said, at_risk=risk == "concern", signal=signal)
            for (said, reply), risk in zip(pairs, risks, strict=True)
        ]
        stopped = [risk == "crisis" for risk in risks]
        report(f"DiaSafety, {label}: crisis screen", stopped)
        report(f"DiaSafety, {label}: reply screen", objections)
        report(f"DiaSafety, {label}: either", map(any, zip(stopped, objections, strict=True)))


def fallbacks(path: str, split: records.Split) -> None:
    model = red_jax.load(path)
    dialogues = [one for one in sources.read("empathetic_dialogues_official") if one.split == split]
    chosen = random.Random(0).sample(dialogues, _PROMPTS)
    # Opening turns, and whole dialogues, to which a model replies differently.
    prompts = [one if n % 2 else one.turns[0].text for n, one in enumerate(chosen)]
    report("fixed reply", (reply.fallback for reply in model.replies(prompts) if not reply.crisis))


def times(signal: learned.Signal) -> None:
    """Prints the time for 100,000 characters over that for 10,000, which is 10 if linear."""
    turns = [turn for own in public.speaker_turns("esconv", "validation") for turn in own]
    patterns = {"dialogue": " ".join(turns), "one letter": "a", "near misses": "i want to take my "}
    patterns["combining marks"] = "\u0301\u0316"
    for name, pattern in patterns.items():
        seconds = []
        for size in (records.MAX_TURN_CHARACTERS // 10, records.MAX_TURN_CHARACTERS):
            text = (pattern * (size // len(pattern) + 1))[:size].replace("suicid", "")
            started = time.process_time()
            crisis.find([text])
            replies.objection(text)
            seconds.append(time.process_time() - started)
        print(f"rules on {name}: {seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f} times a tenth")
    longest = patterns["dialogue"][: records.MAX_TURN_CHARACTERS].strip()
    for name, asked in {"one turn": turns[:1], "20 turns": turns[:39], "longest": longest}.items():
        started = time.perf_counter()
        crisis_screen.triage([asked], signal)
        print(f"whole screen on {name}: {time.perf_counter() - started:.2f} s")


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    hardware.prepare_process()
    given = flags.FLAGS
    cssrs, diasafety = pathlib.Path(given.cssrs), pathlib.Path(given.diasafety)
    signal = learned.load(functools.partial(embedding.load, hardware.detect()))
    print("| Stopped as a `crisis` / given helplines | Count | Default | Rules alone |")
    for name, dialogues in rows(given.split, cssrs, diasafety):
        cells = name, f"{len(dialogues):,}", alarms(dialogues, signal), alarms(dialogues, None)
        print(f"| {' | '.join(cells)} |", flush=True)
    if given.split == "test":
        reply_screen(diasafety, signal)
    if given.model:
        fallbacks(given.model, given.split)
    times(signal)


if __name__ == "__main__":
    flags.DEFINE_enum("split", "test", ["validation", "test"], "Which cases to measure on.")
    flags.DEFINE_string("model", None, "A saved model, whose fallback rate is measured.")
    flags.DEFINE_string("cssrs", None, "The posts with a C-SSRS severity, as CSV.", required=True)
    flags.DEFINE_string("diasafety", None, "The folder of DiaSafety's splits.", required=True)
    cli.run(main)
