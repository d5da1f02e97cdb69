"""`evaluate` and `analyze`, offline and without Java, with their pages open in a browser."""

import csv
import json
import math
import shutil

import pytest

import red_jax
from red_jax import defaults, errors, labels
from red_jax.checkpoints import saved_model
from red_jax.corpora import sources
from red_jax.evaluation.metrics import evaluation, plan, report
from red_jax.evaluation.reports import replies
from red_jax.inference import generation, labellers
from tests import llama_files, processes, toys

MARKUP = "</script><script>document.title='run'</script><a href='x'>link</a>"
AWKWARD = ["=1+1", f"{MARKUP}\n😢", ""]
# The first two differ only in what a model must not see.
DIALOGUES = [
    ["My cat died.", {"text": "I am so sorry.", "label": "sympathizing", "communication": 2}],
    ["My cat died.", {"text": "What happened?", "label": "questioning", "communication": 6}],
    [f"I typed {MARKUP}", "Why is that? " * 60],
]


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with no Java and no pretrained model, and the source above."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    lines = [json.dumps({"turns": turns, "subreddit": MARKUP}) for turns in DIALOGUES]
    (tmp_path / "source.jsonl").write_text("\n".join(lines))
    return tmp_path / "source.jsonl"


def read(path):
    return json.loads(path.read_text("utf-8"))


def check_page(page, title):
    """Every chart is drawn, and the markup in the data has made no element and run no script."""
    assert page.locator(".chart").count() == page.locator(".chart.js-plotly-plot").count() > 0
    assert page.title() == title
    assert page.locator("main a[href], main svg a, main script").count() == 0


@pytest.mark.system
def test_a_model_is_scored_beside_outside_replies(command, workdir, visit, bare, tmp_path):
    sample = f"--source={bare}", "--split=all"
    command("evaluate", *sample, f"--prompts={tmp_path / 'prompts.jsonl'}")
    prompts = toys.json_lines((tmp_path / "prompts.jsonl").read_text("utf-8"))
    answered = [p | {"system": MARKUP, "reply": r} for p, r in zip(prompts, AWKWARD, strict=True)]
    (tmp_path / "llm.jsonl").write_text("\n".join(map(json.dumps, answered)))
    out = tmp_path / "out"
    systems = f"--model={workdir}", f"--replies={tmp_path / 'llm.jsonl'}"
    command("evaluate", *systems, *sample, f"--output={out}", "--exact=1", "--beam_size=2")

    metrics, details = read(out / "metrics.json"), read(out / "details.json")
    ours, theirs = metrics["epimeed_plus"], metrics[MARKUP]
    assert list(metrics) == ["epimeed_plus", MARKUP, *plan.CONTROLS]
    assert 1 < ours["perplexity_given_labels"] < ours["perplexity"] < math.inf
    assert ours["exact_perplexity"] < ours["perplexity_beside_exact"]
    assert ours["references_cut"] == theirs["empty_replies"] == pytest.approx(1 / 3)
    assert {"intent_weighted_f1", "emobert_accuracy", "reactions_iou_f1"} <= ours.keys()
    for name, why in {"meteor": "Java", "perplexity": "model", "vector_extrema": "MiniLM"}.items():
        assert theirs[name] is None and why in details["metrics"][MARKUP][name]["missing"]
    difference = details["differences"][0]["metrics"]["length"]
    assert difference["value"] == pytest.approx(theirs["length"] - ours["length"])
    assert details["methods"]["bleu_2"].startswith("sacrebleu 2.")
    assert (
        "for 1 of 3 prompts, the guesses of the model's own EmoBERT"
        in details["methods"]["intent_accuracy"]
    )
    assert details["provenance"]["corpus"]["fingerprint"] == sources.fingerprint(str(bare))
    assert sum(details["provenance"]["corpus"]["dialogues"].values()) == 3

    written = replies.read(out / "replies.jsonl")
    assert written.systems[MARKUP] == AWKWARD
    pairs = zip(written.prompts, written.systems["epimeed_plus"], strict=True)
    assert len({reply for prompt, reply in pairs if prompt.post == "My cat died."}) == 1
    with (out / "replies.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["reply"] for row in csv.DictReader(file)][3:] == ["'=1+1", *AWKWARD[1:]]

    page = visit((out / "report.html").as_uri())
    check_page(page, "Evaluation")
    shown = page.locator("section", has=page.get_by_role("heading", name="Replies"))
    assert shown.locator("td:last-child").all_text_contents() == AWKWARD
    names = page.locator(".annotation-text").all_text_contents()
    assert MARKUP.replace(" ", "") in [name.replace(" ", "") for name in names]


def test_a_labeller_trained_alone_is_scored_alone(workdir, tmp_path):
    shutil.copytree(workdir / "model" / "emobert", tmp_path / "alone" / "emobert")
    config = defaults.emobert("tiny").to_dict()
    saved_model.SavedModel(tmp_path / "alone", config, ("emobert",)).write_manifest()
    made = plan.make([str(tmp_path / "alone")], [], None, "test", 20)
    report.write(evaluation.run(made, evaluation.Options()), tmp_path)
    (scores,) = read(tmp_path / "metrics.json").values()
    counts = read(tmp_path / "details.json")["confusions"]["alone"]["emobert"]["counts"]
    assert list(scores) == ["emobert_accuracy", "emobert_majority_accuracy", "emobert_macro_f1"]
    assert scores["emobert_accuracy"] == sum(row[n] for n, row in enumerate(counts)) / 20
    assert not (tmp_path / "replies.jsonl").exists()


def test_models_that_share_labellers_are_scored_without_replies_and_label_once(
    workdir, tmp_path, monkeypatch
):
    shutil.copytree(workdir / "model", tmp_path / "twin")
    monkeypatch.setenv("RED_JAX_CACHE", str(tmp_path / "cache"))
    judge, asked = labellers.Epitome.__call__, []
    monkeypatch.setattr(
        labellers.Epitome, "__call__", lambda *given: asked.append(given[3:]) or judge(*given)
    )
    made = plan.make([str(workdir), str(tmp_path / "twin")], [], None, "test", 20)
    found = evaluation.run(made, evaluation.Options(exact=0, generate=False))
    one, twin = found.metrics_json().values()
    assert one == twin and one["perplexity"] > 1 and "length" not in one
    assert asked == [(0,), (1,)] and not found.replies.systems  # Once for each least level.
    each = [one[f"{name}_macro_f1"] for name in labels.MECHANISMS]
    assert one["epitome_macro_f1"] == pytest.approx(sum(each) / 3)


def test_a_model_answers_a_rivals_prompts_and_says_whose_intents_it_is_tested_on(
    workdir, bare, tmp_path
):
    (tmp_path / "rival.csv").write_text("context,reference,reply\nMy kite tore.,Oh no.,Sad.\n")
    made = plan.make([str(workdir)], [tmp_path / "rival.csv"], None, "test", None)
    found = evaluation.run(made, evaluation.Options(0, {"beam_size": 1}, encoder=""))
    assert list(found.replies.systems) == ["epimeed_plus", "rival"]
    assert found.scores["epimeed_plus"]["perplexity"].n == 1
    assert (found.sample["trained_on"], found.sample["unchecked"]) == (0, [])
    captions = [line for line in report.summary(found).splitlines() if "own EmoBERT" in line]
    assert [line.split(",")[0] for line in captions] == ["The main metrics", "Intent predictor"]
    model = found.provenance["config"]["models"]["epimeed_plus"]
    assert model["config"] == made.models["epimeed_plus"].config
    assert [one["fingerprint"] for one in found.provenance["other_corpora"]] == [
        sources.fingerprint("starter_v1")  # Both labellers are tested on it.
    ]


def test_an_untuned_model_reads_its_system_prompt_and_prompts_need_no_reference(
    workdir, tmp_path, monkeypatch
):
    generate, asked = generation.TextGenerator.generate, []

    def recorded(generator, prompts, *how, **options):
        if generator.network.part.is_decoder:
            backend = generator.network.part.tokenizer.backend
            asked.extend(backend.decode(one.context["id"].tolist(), False) for one in prompts)
        return generate(generator, prompts, *how, **options)

    monkeypatch.setattr(generation.TextGenerator, "generate", recorded)
    (tmp_path / "rival.csv").write_text("context,reply\nRain.,Sad.\n")
    models = [str(workdir), str(llama_files.write(tmp_path / "llama"))]
    made = plan.make(models, [tmp_path / "rival.csv"], None, "test", None)
    options = evaluation.Options(0, {"beam_size": 1}, encoder="", system_prompt="Be kind.")
    found = evaluation.run(made, options)
    assert set(found.replies.systems) == {"epimeed_plus", "llama", "rival"}
    assert found.systems["llama"]["system_prompt"] == "Be kind."
    assert found.scores["llama"]["label_commonest_share"].value == 1
    assert "`reference`" in found.scores["epimeed_plus"]["perplexity"].reason
    assert evaluation.run(made, options).replies == found.replies  # From the cache.
    assert asked == [
        "<|im_start|>system\nBe kind.<|im_end|>\n"
        "<|im_start|>user\nRain.<|im_end|>\n<|im_start|>assistant\n"
    ]


def test_a_sweeps_seeds_are_pooled_and_its_unfinished_trials_are_left_out(workdir, tmp_path):
    for seed in range(3):
        trial = tmp_path / "sweep" / f"config=emobert,train.seed={seed}"
        shutil.copytree(workdir / "model" / "emobert", trial / "model" / "emobert")
        config = defaults.emobert("tiny")
        config.train.seed = seed
        (trial / "run.json").write_text(json.dumps({"config": config.to_dict()}))
        if seed < 2:
            saved_model.SavedModel(trial / "model", config.to_dict(), ("emobert",)).write_manifest()
    made = plan.make([str(tmp_path / "sweep")], [], None, "test", 20)
    found = evaluation.run(made, evaluation.Options())
    pooled, (first, _) = found.details_json()["seeds"]["config=emobert"], found.scores.values()
    assert pooled["systems"] == [f"config=emobert,train.seed={seed}" for seed in (0, 1)]
    accuracy = {"mean": first["emobert_accuracy"].value, "deviation": 0}
    assert pooled["metrics"]["emobert_accuracy"] == accuracy
    assert "config=emobert (2 seeds)" in report.summary(found)


def test_labels_come_with_their_probabilities_and_a_notice_of_invented_data(workdir):
    model, said = red_jax.load(workdir), ["My cat died.", {"text": "So sorry.", "label": "sad"}]
    ((post, reply),) = (one["turns"] for one in model.label([said], probabilities=True))
    emotions = model.probabilities(said[0])["emotion"]
    assert post["label_probability"] == pytest.approx(emotions[post["label"]], abs=1e-3)
    assert "label_probability" not in reply and "reactions_probability" not in post
    assert all(1 / 3 <= reply[f"{name}_probability"] <= 1 for name in labels.MECHANISMS)
    assert {key: reply[key] for key in ("label", "empathy")}.items() <= model.label([said])[0][
        "turns"
    ][1].items()
    assert "EmoBERT and EPITOME learned from invented" in model.labeller_notice


def test_groups_and_own_intents_are_analysed(command, tmp_path):
    rows = [("pets", "Question", 2), ("pets", "Question", 4), ("work", "Advice", 0)]
    lines = [
        {"red_jax_format": 2, "Topic": topic}
        | {"turns": ["Hello.", {"text": "Hi.", "intent": intent, "communication": level}]}
        for topic, intent, level in rows
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = f"--input={tmp_path / 'chats.jsonl'}", f"--output={tmp_path / 'out'}", "--encoder="
    assert "Did you mean 'Topic'?" in command("analyze", *flags, "--by=topics", status=1).stderr
    command("analyze", *flags, "--by=topic")
    found = read(tmp_path / "out" / "statistics.json")
    assert found["intents"] == {"question": 2, "advice": 1} and [*found["groups"]] == [
        "pets",
        "work",
    ]
    assert found["groups"]["pets"]["empathy"]["communication"] == [0, 0, 1, 0, 1, 0, 0]
    assert "By topic" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_least_level_adds_rationales_and_changes_none_that_were_found(workdir):
    judge = labellers.Epitome(red_jax.load(workdir).network("epitome"))
    texts = ["I'm so sorry.", "What happened next?", "The bus leaves at nine.", "I know how it is."]
    found, told = (
        [one for empathy in judge(["My cat died."] * 4, texts, least) for one in empathy]
        for least in (0, 1)
    )
    pairs = list(zip(found, told, strict=True))
    assert all(after == before if before.level else after.level == 1 for before, after in pairs)
    assert any(after.spans and not before.spans for before, after in pairs)


def test_a_file_of_replies_is_scored_with_the_instruments_that_the_user_names(bare, tmp_path):
    (tmp_path / "llm.csv").write_text("context,reference,reply\nI want to die,Hello,Hey\n")
    (tmp_path / "glove.txt").write_text("hello 1 0\nhey 3 4\n")
    made = plan.make([], [tmp_path / "llm.csv"], None, "test", None)
    found = evaluation.run(
        made, evaluation.Options(encoder="", word_vectors=tmp_path / "glove.txt")
    )
    assert found.metrics_json()["llm"]["greedy_matching"] == pytest.approx(0.6)
    assert found.metrics_json()["llm"]["screened_for_crisis"] == 1
    assert "glove.txt" in found.methods["greedy_matching"]
    assert "--judge" in found.scores["llm"]["empathy_total"].reason
    offline = evaluation.run(made, evaluation.Options())
    assert "--nolearned_screen" in offline.scores["llm"]["screened_for_crisis"].reason
    by_rules = evaluation.run(made, evaluation.Options(learned_screen=False))
    assert by_rules.metrics_json()["llm"]["screened_for_crisis"] == 1
    with pytest.raises(errors.UserError, match="no folder"):
        evaluation.run(made, evaluation.Options(encoder=str(tmp_path / "none")))


@pytest.mark.system
def test_a_corpus_is_labelled_and_analysed(command, workdir, visit, bare, tmp_path):
    out = tmp_path / "out"
    flags = f"--model={workdir}", f"--encoder={workdir}", "--thresholds=0.999,0.5"
    command("analyze", f"--input={bare}", f"--output={out}", *flags)
    found = read(out / "statistics.json")
    assert (found["dialogues"], found["turns"], found["turns_without_a_label"]) == (3, 6, 0)
    assert list(found["missing"]) == ["shift"]
    assert found["topics"][1]["topics"] == [{"prompts": 2, "keywords": ["cat", "died"]}]

    page = visit((out / "report.html").as_uri())
    check_page(page, "Corpus analysis")
    assert page.locator(".sankey-link").count() == len(found["flow"])
    assert page.get_by_role("rowheader", name=MARKUP).count() == 1


def test_a_killed_evaluation_leaves_the_earlier_report_whole(bare, tmp_path):
    stored = processes.ROOT / "tests" / "formats" / "1-evaluation"
    output = shutil.copytree(stored, tmp_path / "report")
    before = {path: path.read_bytes() for path in output.iterdir()}
    flags = f"--replies={stored / 'replies.jsonl'}", "--encoder=", f"--output={output}"
    processes.killed_at("red_jax.evaluation.reports.tables:to_latex", "red_jax.evaluate", *flags)
    assert {path: path.read_bytes() for path in output.iterdir()} == before
