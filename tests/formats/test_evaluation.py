"""A report that an earlier release wrote. Every later release must pass this."""

import json
import pathlib
import shutil

import pytest

from red_jax.evaluation.metrics import evaluation, plan, report, results
from red_jax.evaluation.reports import folder, replies

STORED = pathlib.Path(__file__).with_name("1-evaluation")


@pytest.mark.parametrize("name", ["replies.jsonl", "replies.csv"])
def test_stored_replies_get_the_same_scores_under_the_same_keys(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # It was written without Java.
    made = plan.make([], [STORED / name], None, "test", None)
    new = evaluation.run(made, evaluation.Options(encoder="")).details_json()
    old = json.loads((STORED / "details.json").read_text("utf-8"))
    assert old.keys() <= new.keys() and old["sample"].items() <= new["sample"].items()
    for system, metrics in old["metrics"].items():
        for metric in ("bleu_1", "bleu_2", "rouge_l", "cider", "distinct_2", "length"):
            assert new["metrics"][system].get(metric) == pytest.approx(metrics.get(metric))


def test_a_new_report_may_replace_a_stored_one(tmp_path):
    old = shutil.copytree(STORED, tmp_path / "old")
    assert folder.check_output(str(old), report.FILES, results.FORMAT, []) == old


@pytest.mark.parametrize(("version", "situation"), [(3, None), (4, "The vet is shut.")])
def test_stored_replies_keep_their_roles_references_dialogues_and_situations(version, situation):
    found = replies.read(STORED.with_name(f"{version}-evaluation") / "replies.jsonl")
    first, other, later = found.prompts
    assert found.systems == {"llm": ["Poor cat.", "Hello.", "Is she eating?"]}
    assert [turn.role for turn in later.context] == ["speaker", "speaker", "listener"]
    assert other.references == ("Hello.", "Hey.")
    assert first.dialogue_id == later.dialogue_id != other.dialogue_id
    assert (first.situation, other.situation) == (situation, None)
