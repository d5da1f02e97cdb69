import collections

import numpy as np
import pytest

from red_jax import labels
from red_jax.corpora import jsonl
from red_jax.features.featuriser import Features, Featuriser
from tests import toys

REPLY = "I'm so sorry 😿. Rest now. What was he like?"
EMPATHY = {
    "reactions": {"level": 2, "spans": [[0, 15]]},
    "interpretations": {"level": 0, "spans": [[16, 25]]},
    "explorations": {"level": 1, "spans": [[25, 43]]},
}
TURNS = [
    {"text": "My cat died.", "label": "sad"},
    {"text": REPLY, "label": "sympathizing", "empathy": EMPATHY},
    {"text": "He was kind.", "label": "nostalgic"},
    {"text": "He sounds lovely.", "label": "acknowledging", "communication": 1},
]


def featuriser(kind="bpe", rank=None, **changes):
    limits = Features(**{"context_length": 100, "response_length": 100} | changes)
    return Featuriser(toys.tokenizer(kind), limits, rank)


def dialogue(turns=TURNS):
    return jsonl.from_json({"turns": turns}, "d")


def responses(featuriser, turns=TURNS, counts=None):
    counts = collections.Counter() if counts is None else counts
    return list(featuriser.responses([dialogue(turns)], counts))


def ids(text):
    return list(toys.tokenizer("bpe").encode([text])[0].ids)


def test_every_listener_turn_is_a_target_after_the_turns_before_it():
    first, second = responses(featuriser())
    turns = [ids(turn["text"]) for turn in TURNS]
    assert list(first.context["id"]) == [0, *turns[0], 2]
    assert list(second.context["id"]) == [0, *turns[0], 2, 2, *turns[1], 2, 2, *turns[2], 2]
    assert list(second.response["id"]) == [*turns[3], 2]
    lengths = [len(turn) + 2 for turn in turns[:3]]
    assert list(second.context["segment"]) == list(np.repeat([0, 1, 0], lengths))
    assert list(second.context["label"]) == list(np.repeat([27, 36, 24], lengths))
    assert list(second.context["communication"]) == list(np.repeat([0, 3, 0], lengths))
    assert (second.label, second.communication) == (labels.index("acknowledging"), 1)


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "sentencepiece"])
def test_spans_land_on_the_right_tokens(kind):
    response = responses(featuriser(kind))[0].response

    def marked(mechanism, level):
        return list(response["id"][response["rationale"][:, mechanism] == level])

    def alone(text):
        return list(toys.tokenizer(kind).encode([text])[0].ids)

    # A lone space before the emoji is in no rationale; nor does a span's leading space mark "now.".
    space = [] if kind == "wordpiece" else alone("")
    assert marked(0, 2) == [token for token in alone("I'm so sorry 😿.") if [token] != space]
    assert not response["rationale"][:, 1].any()  # Level 0 has no rationale.
    assert marked(2, 1) == [token for token in alone("What was he like?") if [token] != space]


def test_spans_survive_masked_numerals():
    empathy = {"explorations": {"level": 1, "spans": [[20, 33]]}}
    turns = ["Hello.", {"text": "It is 1,000,000 now. How are you?", "empathy": empathy}]
    response = responses(featuriser(mask_numerals=True), turns)[0].response
    assert list(response["id"][:-1]) == ids("It is <NUM> now. How are you?")
    assert list(response["id"][response["rationale"][:, 2] > 0]) == ids("How are you?")


def test_per_token_communication_follows_the_rationales_but_never_reaches_the_decoder():
    first, second = responses(featuriser(communication_per_token=True))
    listener = second.context[second.context["segment"] == 1]
    assert list(listener["id"][listener["communication"] == 1]) == ids("What was he like?")
    assert set(listener["communication"]) == {0, 1, 2}
    assert set(first.response["communication"]) == {3}


@pytest.mark.parametrize("limit", range(8, 48))
def test_a_long_context_is_cut_from_its_oldest_turn(limit):
    (whole,) = featuriser().contexts([dialogue(TURNS[:3])])
    (cut,) = featuriser(context_length=limit).contexts([dialogue(TURNS[:3])])
    kept = list(cut.tokens["id"])
    assert min(limit - 2, len(whole.tokens)) <= len(kept) <= limit
    assert kept == [0, *whole.tokens["id"][len(whole.tokens) - len(kept) + 1 :]]
    assert cut.truncated == (len(whole.tokens) > limit)


def test_a_long_response_is_cut_without_an_end_token_or_dropped_and_counted():
    counts = collections.Counter()
    cut, _ = responses(featuriser(response_length=12), counts=counts)
    assert list(cut.response["id"]) == ids(REPLY)[:12]
    assert len(responses(featuriser(response_length=12, long_responses="drop"), counts=counts)) == 1
    assert counts["responses cut to the length limit"] == 1
    assert counts["responses dropped for their length"] == 1


def test_a_listener_who_opens_is_counted_and_is_no_target():
    counts = collections.Counter()
    turns = [{"role": "listener", "text": "Hello."}, "I am low.", "Tell me."]
    assert len(responses(featuriser(), turns, counts)) == 1
    assert counts["listener turns that open a dialogue, used only as context"] == 1


@pytest.mark.parametrize(("count", "words"), [(1, "nostalgic"), (3, "nostalgic sad lonely")])
def test_the_last_speaker_turns_top_labels_precede_the_context(count, words):
    prefixed = featuriser(
        label_prefix=count, rank=lambda texts: [["sad", "nostalgic", "lonely"]] * len(texts)
    )
    with_prefix, plain = responses(prefixed)[1], responses(featuriser())[1]
    assert list(with_prefix.context["id"]) == [*ids(words), *plain.context["id"]]
    assert with_prefix.response.tobytes() == plain.response.tobytes()


def test_windows_cover_a_long_text_exactly_once():
    text = "It has been a long and heavy year for you. " * 30
    windows = featuriser(response_length=16).windows([text], ["A post."])
    assert max(len(window.example.response) for window in windows) <= 16
    assert [n for window in windows for n in window.example.response["id"][1:-1]] == ids(text)


def test_a_labeller_reads_the_same_in_training_as_in_use():
    both = featuriser()
    (trained,) = both.rated_pairs([dialogue()], collections.Counter())
    (used,) = both.windows([REPLY], ["My cat died."])
    assert trained.levels == (2, 0, 1)
    for field in ("id", "segment"):
        assert list(trained.context[field]) == list(used.example.context[field])
        assert list(trained.response[field]) == list(used.example.response[field])


@pytest.mark.parametrize("both", [False, True])
def test_a_long_turn_keeps_its_end_and_if_asked_its_start(both):
    long = "My cat died. " + "It rained. " * 99 + "So I cried."
    cutter = featuriser(context_length=31, keep_both_ends=both)
    ((tokens, truncated),) = cutter.contexts([dialogue([long])])
    text = cutter.tokenizer.decode(tokens["id"].tolist())
    assert truncated and len(tokens) == 31 and (tokens["id"][0], tokens["id"][-1]) == (0, 2)
    assert text.endswith("So I cried.") and text.startswith("My cat died.") == both
