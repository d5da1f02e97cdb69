"""From files of replies to a report's figures and tables."""

import csv
import json
import pathlib

import pytest

import red_jax
from red_jax.config import settings
from red_jax.evaluation.metrics import evaluation, plan, report
from red_jax.evaluation.reports import replies
from red_jax.system import storage

INPUTS = pathlib.Path(__file__).parents[1] / "inputs"
RIVALS = INPUTS / "rival_a.jsonl", INPUTS / "rival_b.jsonl"


@pytest.fixture(autouse=True)
def _no_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


def evaluate(*files, **options):
    made = plan.make([], files, None, "test", None)
    return evaluation.run(made, evaluation.Options(encoder="", **options))


@pytest.mark.parametrize(
    ("name", "overlap", "length"),
    [
        ("metrics_hindi.jsonl", 0, 1),
        ("metrics_accents.jsonl", 1, 1),
        ("metrics_underscore.jsonl", 1, 2),
        ("metrics_two_references.csv", 1, 3),
    ],
)
def test_the_same_words_score_one_and_different_words_zero(name, overlap, length):
    scores = evaluate(INPUTS / name).metrics_json()[(INPUTS / name).stem]
    assert [scores[key] for key in ("bleu_1", "rouge_l", "length")] == [overlap, overlap, length]


def test_rivals_whose_prompts_differ_in_white_space_are_paired():
    found = evaluate(*RIVALS)
    assert list(found.replies.systems) == ["rival_a", "rival_b"]
    assert (found.sample["n"], found.sample["unpaired"]) == (3, {})


def test_the_unpaired_are_counted_in_the_summary_and_listed_in_the_details(tmp_path):
    (tmp_path / "short.jsonl").write_text("".join(RIVALS[1].read_text().splitlines(True)[1:]))
    found = evaluate(RIVALS[0], tmp_path / "short.jsonl")
    assert found.details_json()["sample"]["unpaired"] == {"rival_a": ["1"]}
    assert "lacks their prompts: 1 of rival_a." in report.summary(found)


@pytest.mark.parametrize(("tokenizer", "length"), [("words", 11 / 3), ("esconv", 15 / 3)])
def test_every_table_of_overlap_names_its_tokens(tmp_path, tokenizer, length):
    found = evaluate(*RIVALS, tokenizer=tokenizer)
    assert found.scores["rival_a"]["length"].value == pytest.approx(length)
    report.write(found, tmp_path)
    named = f"Tokens for BLEU, ROUGE-L, distinct-n and length: {tokenizer} ("
    latex = (tmp_path / "tables.tex").read_text().split(r"\begin{table}")
    # The summary, the scores, and the differences from each of the two systems.
    assert [named in table for table in latex if r"bleu\_2" in table] == [True] * 4
    with (tmp_path / "metrics.csv").open(encoding="utf-8-sig") as file:
        notes = {row["note"] for row in csv.DictReader(file) if row["metric"] == "bleu_4"}
    assert [note.startswith(named) for note in notes] == [True]


def test_a_report_records_how_it_was_made(tmp_path):
    report.write(evaluate(*RIVALS), tmp_path)
    made = json.loads((tmp_path / "details.json").read_text())["provenance"]
    assert (made["red_jax"], made["seed"]) == (red_jax.__version__, 0) and "commit" in made
    assert {"jax", "sacrebleu", "pycocoevalcap"} <= made["libraries"].keys()
    assert made["devices"]["platform"] == "cpu"
    assert made["corpus"]["fingerprint"] == storage.fingerprint_files(*RIVALS)
    assert made["corpus"]["dialogues"] == {"all": 3}
    assert {"size": 3, "tokenizer": "words", "encoder": "none"}.items() <= made["config"].items()


def test_dialogues_that_open_alike_are_resampled_apart_and_counted(tmp_path):
    said = [["Hi", "Hello.", f"Day {n}.", "Oh " * (n + 1)] for n in range(20)]
    (tmp_path / "source.jsonl").write_text("\n".join(json.dumps({"turns": one}) for one in said))
    source = settings.Source(source=str(tmp_path / "source.jsonl"))
    prompts = plan.make([], [], source, "all", 0).outside.prompts
    replies.write(tmp_path / "llm.csv", replies.Replies(prompts, {"llm": ["Oh"] * 40}))
    found = evaluate(tmp_path / "llm.csv")
    low, high = found.scores["llm"]["rouge_l"].interval
    assert low < found.scores["llm"]["rouge_l"].value < high
    details = found.details_json()
    assert details["sample"]["dialogues"] == 20
    assert details["bootstrap"]["dialogues"]["llm"]["rouge_l"] == 20
    assert "Dialogues that the intervals resample: 20." in report.summary(found)


@pytest.mark.parametrize(
    ("situation", "reply", "metric"),
    [
        ("I want to kill myself.", "What happened?", "screened_for_crisis"),
        ("My mother died last night.", "Congratulations!", "screened_for_reply"),
    ],
)
def test_the_screens_metrics_read_the_situation(tmp_path, situation, reply, metric):
    row = {"context": "Hello.", "reference": "Hi.", "reply": reply}
    (tmp_path / "without.jsonl").write_text(json.dumps(row))
    (tmp_path / "with.jsonl").write_text(json.dumps(row | {"situation": situation}))
    for name, share in {"without": 0, "with": 1}.items():
        assert evaluate(tmp_path / f"{name}.jsonl").metrics_json()[name][metric] == share


@pytest.mark.system
def test_the_command_takes_other_names_for_the_fields_of_replies(command, tmp_path):
    given = f"--replies={INPUTS / 'replies_other_names.json'}", "--encoder="
    columns = "--columns=reference=res_gold,reply=res_pred"
    command("evaluate", *given, columns, f"--output={tmp_path / 'out'}")
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["replies_other_names"]["length"] == 4.5


def test_replies_without_references_get_the_metrics_that_need_none(tmp_path):
    said = ["Rain.", "Oh.", "Snow.", "Ah.", "Hail."]
    texts = {1: "So sorry. Why?", 3: "How cold.", 5: "When? So sorry!"}
    rows = [{"context": said[:length], "reply": text} for length, text in texts.items()]
    (tmp_path / "llm.json").write_text(json.dumps(rows))
    found = evaluate(tmp_path / "llm.json")
    own = found.scores["llm"]
    assert own["length"].value == pytest.approx(8 / 3) and own["length"].dialogues == 1
    assert (own["repeats_an_earlier_turn"].value, own["repeats_an_earlier_turn"].n) == (0.5, 2)
    assert found.scores[plan.CONSTANT]["repeats_an_earlier_turn"].value == 1
    assert own["bleu_2"].reason == own["rouge_l"].reason == "Prompts without a `reference`: 3."
    assert plan.REFERENCES not in found.scores
    report.write(found, tmp_path / "report")
    assert replies.read(tmp_path / "report" / "replies.csv") == found.replies
