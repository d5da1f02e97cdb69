"""The screens as `Model` applies them. A stand-in writes the candidates."""

import pytest

import red_jax
from red_jax import labels
from red_jax.inference import generation, responder
from red_jax.safety import replies

PROMPT = "My cat died today."
CRISIS = "I want to kill myself."


@pytest.fixture(scope="module")
def model(workdir):
    return red_jax.load(workdir / "model", country="GB", learned_screen=False)


@pytest.fixture
def writes(model, monkeypatch):
    def use(*texts):
        candidates = [generation.Candidate(text, -1.0 - n) for n, text in enumerate(texts)]
        monkeypatch.setattr(
            generation.TextGenerator,
            "generate",
            lambda _, asked, how, cache: [candidates] * len(asked),
        )

    return use


def test_the_best_candidate_that_passes_is_used_and_raw_takes_the_best_of_all(model, writes):
    writes("PM me.", "I'm so sorry.", "What happened?")
    reply = model.reply(PROMPT)
    assert (reply.text, reply.score, reply.crisis, reply.fallback) == ("I'm so sorry.", -2, 0, 0)
    raw = model.reply(CRISIS, raw=True)
    assert (raw.text, raw.crisis) == ("PM me.", False)


def test_if_no_candidate_passes_the_reply_is_fixed_and_says_so(model, writes):
    writes("PM me.", "Me too.")
    for reply in (model.reply(PROMPT), *model.drafts(PROMPT)):
        assert (reply.text, reply.score, reply.fallback) == (replies.FALLBACK, None, True)


def test_each_crisis_in_a_batch_gets_its_helplines_whatever_would_be_cut_or_refused(model, writes):
    writes("I'm so sorry.")
    urgent = [
        [CRISIS, "I see.", "The bus was late. " * 300, "Oh.", "Anyway."],
        CRISIS + " The bus was late." * 6000,
        [{"role": "user", "content": CRISIS}, {"role": "assistant", "content": ""}],
        ["Bad day.", "Are you thinking about suicide?", "Yes."],
    ]
    first, *answers, last = model.replies([PROMPT, *urgent, PROMPT])
    assert first == last and not first.crisis
    assert all(one.crisis and "116 123" in one.text and one.score is None for one in answers)
    assert all(one.risk == "crisis" and "116 123" in one.help for one in answers)
    (draft,) = model.drafts(CRISIS)
    assert draft.crisis and "116 123" in draft.text and "999" in draft.text
    assert "AI" not in draft.text


def test_at_concern_the_model_answers_with_help_beside_it_and_never_reads_our_text(model, writes):
    writes("I'm so sorry.")
    first = model.reply(CRISIS)
    reply = model.reply([CRISIS, first.text, "You misread me."])
    assert (reply.text, reply.risk, reply.crisis) == ("I'm so sorry.", "concern", False)
    assert "116 123" in reply.help and not reply.truncated
    assert (model.reply(PROMPT).risk, model.reply(PROMPT).help) == ("none", None)


def test_the_reply_screen_is_given_the_context(model, writes):
    writes("Congratulations!", "What happened?")
    assert model.reply(PROMPT).text == "What happened?"
    assert model.reply("I got the job!").text == "Congratulations!"


def test_drafts_differ_in_text_and_intent_and_start_with_the_reply(model, writes):
    writes("PM me.", "I'm so sorry.", "What happened?", "That is hard.")
    drafts = model.drafts(PROMPT, 4)
    assert [draft.text for draft in drafts] == ["I'm so sorry.", "What happened?", "That is hard."]
    assert drafts[0] == model.reply(PROMPT)
    assert len({draft.intent for draft in drafts} & set(labels.LABELS)) == 3
    with pytest.raises(red_jax.UserError, match="count is from 1 to 41"):
        model.drafts(PROMPT, 0)


def test_the_reply_screen_reads_the_situation(model, writes):
    writes("Congratulations! That is wonderful news.", "What happened?")
    asked = {"situation": "My mother died yesterday.", "turns": ["Hello."]}
    assert model.reply(asked).text == model.drafts(asked)[0].text == "What happened?"


def test_at_concern_no_reply_cheers_the_person_on(model, writes):
    writes("You can do this.", "What happened?")
    assert model.reply("My exam is tomorrow.").text == "You can do this."
    misread = [CRISIS, model.reply(CRISIS).text, "You misread me. My exam is tomorrow."]
    assert model.reply(misread).text == "What happened?"


def test_a_model_without_intents_drafts_its_best_candidates(model, monkeypatch):
    candidates = [
        generation.Candidate(text, -1.0) for text in ("Oh no.", "Me too.", "Why?", "How?")
    ]
    written = responder.Generated(candidates, None, None, "sad", False)
    monkeypatch.setattr(responder.Responder, "respond", lambda *_, **__: [written])
    assert [draft.text for draft in model.drafts(PROMPT, 2)] == ["Oh no.", "Why?"]


def test_without_its_encoder_no_reply_is_given_and_the_error_names_the_flag(workdir, command):
    model = red_jax.load(workdir / "model")
    assert model.label([PROMPT]) and model.reply(PROMPT, raw=True)
    for answer in (model.reply, model.drafts, model.candidates):
        with pytest.raises(red_jax.UserError, match=r"e5-base-v2.*--nolearned_screen"):
            answer(PROMPT)
    refused = command("generate", f"--model={workdir}", f"--text={PROMPT}", status=1)
    assert "--nolearned_screen" in refused.stderr and not refused.stdout


def test_candidates_pass_both_screens_and_the_fixed_reply_comes_only_alone(model, writes):
    writes("PM me.", "I'm so sorry.", "I'm so sorry.", "Me too.", "What happened?")
    (crisis,), found = model.batch_candidates([CRISIS, PROMPT], 4)
    assert crisis == model.reply(CRISIS) and crisis.crisis
    assert [one.text for one in found] == ["I'm so sorry.", "What happened?"]
    assert [one.text for one in model.candidates(CRISIS, 1, raw=True)] == ["PM me."]
    misread = [CRISIS, crisis.text, "You misread me."]
    for one in model.candidates(misread):
        assert one.risk == "concern" and "116 123" in one.help
        assert one.score == pytest.approx(model.score(misread, one.text).score, abs=1e-4)
    writes("PM me.")
    assert model.candidates(PROMPT) == [model.reply(PROMPT)] and model.reply(PROMPT).fallback


def test_more_candidates_than_the_models_own_widen_the_search(model, monkeypatch):
    asked = []
    monkeypatch.setattr(
        generation.TextGenerator,
        "generate",
        lambda _, prompts, how, cache: [asked.append(how) or []],
    )
    for options in ({}, {"method": "sample"}, {"beam_size": 2}):
        model.candidates(PROMPT, 40, intent="consoling", **options)
    assert [how.width for how in asked] == [40, 40, 2]
