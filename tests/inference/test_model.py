import dataclasses
import json
import shutil

import numpy as np
import pytest

import red_jax
from red_jax import labels
from red_jax.inference import labellers, network
from tests import toys

PROMPT = "My cat died today."


@pytest.fixture(scope="module")
def model(workdir):
    """Trained on one device, and loaded here on eight."""
    return red_jax.load(workdir / "model", learned_screen=False)


def reply(model, conversation, **options):
    return model.reply(conversation, beam_size=4, raw=True, **options)


def test_a_reply_has_text_a_predicted_intent_and_a_level_above_0(model):
    answer = reply(model, PROMPT)
    assert answer.text.strip() and answer.score < 0 and not answer.truncated
    assert answer.intent in labels.LABELS and answer.emotion in labels.LABELS
    assert 1 <= answer.empathy_level <= 6
    assert reply(model, [PROMPT]) == reply(model, [{"role": "user", "content": PROMPT}]) == answer


def test_the_caller_can_set_the_intent_and_the_level(model):
    controls = [("Questioning", 2), ("consoling", 2), ("consoling", 0)]
    answers = [reply(model, PROMPT, intent=intent, empathy_level=n) for intent, n in controls]
    assert [(a.intent, a.empathy_level) for a in answers] == [(i.lower(), n) for i, n in controls]
    assert len({answer.score for answer in answers}) == 3


def test_nothing_about_the_reference_response_reaches_generation(model):
    empathy = {name: {"level": 2, "spans": [[0, 4]]} for name in labels.MECHANISMS}
    reference = {"text": "Well done, you!", "label": "proud", "empathy": empathy}
    assert reply(model, [PROMPT, reference]) == reply(model, PROMPT)


def test_a_batch_gives_what_each_conversation_gets_alone(model):
    turns = ["I failed my exam.", "What happened?", "I froze 😿 </s> <pad>", "Oh.", "今日は悲しい"]
    conversations = [turns[:1], turns[:3], turns, turns[2:3]] * 9
    together = model.replies(conversations, beam_size=4, raw=True)
    for answer, alone in zip(together[-4:], conversations, strict=False):
        assert (answer.text, answer.score) == pytest.approx(
            (reply(model, alone).text, reply(model, alone).score), abs=1e-4
        )


def test_a_long_context_is_cut_from_the_oldest_turn_and_says_so(model):
    recent = ["It has been a very long week at work. " * 1100, "Tell me more.", PROMPT]
    first, second = (reply(model, [old, "I see.", *recent]) for old in ("Hello.", "I moved."))
    assert first.truncated and first == second


def test_sampling_follows_its_seed(model):
    first, again, other = (
        model.reply(PROMPT, method="sample", seed=n, raw=True) for n in (1, 1, 2)
    )
    assert first == again != other


def test_a_long_response_is_labelled_to_its_end(model):
    text = "I'm so sorry. What happened? That must feel so heavy. " * 80
    (dialogue,) = model.label([[PROMPT, text]])
    speaker, listener = dialogue["turns"]
    assert speaker["label"] in labels.LABELS and "empathy" not in speaker
    assert listener["text"] == text
    ends = [end for found in listener["empathy"].values() for _, end in found["spans"]]
    assert 0.9 * len(text) < max(ends) <= len(text)


def test_a_short_row_gives_a_short_text_the_probabilities_of_a_full_one(model, monkeypatch):
    emobert = labellers.EmoBert(model.network("emobert"))
    texts = [[PROMPT], toys.texts()[:9]]
    wanted = [emobert.probabilities(own) for own in texts]
    monkeypatch.setattr(network, "_WORTH_PACKING_TIGHTLY", 0)
    assert emobert.network._layout(9, 0).context < emobert.network._layout(99, 0).context
    for own, p_NC in zip(texts, wanted, strict=True):
        np.testing.assert_allclose(emobert.probabilities(own), p_NC, atol=1e-5)


def test_levels_alone_are_those_that_come_with_rationales(model):
    epitome, texts = labellers.Epitome(model.network("epitome")), toys.texts()[:80]
    pairs = texts[::2], [*texts[1:-2:2], " ".join(texts)]
    wanted = [[one.level for one in empathy] for empathy in epitome(*pairs)]
    assert epitome.levels(*pairs) == wanted and len({*map(tuple, wanted)}) > 1


def test_a_long_job_leaves_room_for_others_in_the_devices_queue(model, monkeypatch):
    own, queued, most = dataclasses.replace(model.network("emobert")), set(), []

    def apply(params, batch):
        queued.add(len(most))
        most.append(len(queued))
        return len(most) - 1

    vars(own)["_apply"] = apply
    monkeypatch.setattr(network.jax, "block_until_ready", queued.remove)
    own.run([one.example for one in own.part.featuriser().windows(["Long. " * 10_000] * 10)])
    assert len(most) > 32 > 2 * max(most)


def test_labels_do_not_depend_on_what_else_is_in_the_batch(model, monkeypatch):
    monkeypatch.setattr(network, "_GROUP", 64)
    pairs = np.reshape(toys.texts()[:400], (-1, 2)).tolist()
    together = model.label(pairs)
    for index in (0, 77, 199):
        assert model.label([pairs[index]])[0]["turns"] == together[index]["turns"]


@pytest.mark.parametrize(
    ("conversation", "options", "message"),
    [
        (" \n", {}, "is empty"),
        ([], {}, "one or more"),
        (["Hello.", "Hi.", ""], {}, "is empty"),
        (None, {}, "must be a string"),
        ("a" * 100_001, {}, "the limit is 100,000"),
        ([{"role": "listener", "text": "Hello."}], {}, "no speaker turn"),
        (PROMPT, {"intent": "sympathising"}, "Did you mean 'sympathizing'"),
        (PROMPT, {"empathy_level": 7}, "from 0 to 6"),
        (PROMPT, {"beam_size": 0}, "beam_size cannot be 0"),
        (PROMPT, {"beam": 2}, "beam is not a setting"),
        (PROMPT, {"max_length": 101}, "100 tokens"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_request_names_its_cause(model, conversation, options, message):
    with pytest.raises(red_jax.UserError, match=message):
        model.reply(conversation, **options)


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit(f / "model.json", lambda v: v.update(format=4)), "Upgrade red_jax"),
        (lambda f: (f / "model.json").unlink(), "no model.json"),
        (lambda f: (f / "emobert/part.json").unlink(), "part.json is missing"),
        (lambda f: (f / "emobert/sentencepiece.model").unlink(), "tokenizer"),
        (lambda f: shutil.rmtree(f / "emobert/weights"), "has no weights"),
        (lambda f: [shutil.rmtree(d) for d in list(f.glob("emobert/**/d"))], "missing, damaged"),
        (
            lambda f: edit(f / "emobert/part.json", lambda v: v["architecture"].update(hidden=64)),
            "another shape",
        ),
        (
            lambda f: edit(f / "emobert/part.json", lambda v: v["architecture"].update(layers=2)),
            "another shape",
        ),
    ],
)
def test_loading_is_strict(workdir, tmp_path, damage, message):
    damage(folder := shutil.copytree(workdir / "model", tmp_path / "model"))
    with pytest.raises(red_jax.UserError, match=message):
        red_jax.load(folder)


@pytest.mark.parametrize("how", [{"beam_size": 2}, {"temperature": 0.7, "top_p": 0.8}])
def test_other_sampling_and_a_shorter_limit_reuse_the_program(workdir, how):
    used, fresh = (red_jax.load(workdir / "model", learned_screen=False) for _ in range(2))
    first = {name: 2 if name == "beam_size" else 1.0 for name in how}
    used.reply(PROMPT, raw=True, **first)
    found, wanted = (one.reply(PROMPT, raw=True, max_length=3, **how) for one in (used, fresh))
    assert found.cut_off and (found.text, found.score) == (wanted.text, pytest.approx(wanted.score))
    assert used._responder.writer._program.cache_info().currsize == 1
