import json

import pytest

from red_jax.evaluation.metrics import plan, seeds
from red_jax.evaluation.paper import results
from tests import processes, reddit, test_opening_examples


def test_our_seeds_are_pooled_above_the_published_values():
    trials = {name: [f"{name}{seed}" for seed in range(3)] for name in results.GENERATORS}
    scores = {f"{name}{n}": {"empathy_total": 1.0 + n} for name in trials for n in range(3)}
    scores |= {name: {"empathy_total": 4.0} for name in plan.CONTROLS}
    corpus, _, _, empathy = results.tables({"subreddits": {}, "dialogues": 7}, scores, trials)
    assert [row[:2] for row in corpus.rows] == [["All", 7], ["All, published for RED", "1,275,486"]]
    assert empathy.rows[6:9] == [
        ["EPIMEED+", None, None, None, "2.000 ± 1.000"],
        ["EPIMEED+, published for RED", "1.036", "0.728", "0.948", "2.712"],
        [plan.CONSTANT, None, None, None, 4.0],
    ]
    assert seeds.pool([1.0, None]) is None


@pytest.mark.system
def test_a_dump_becomes_the_papers_tables_figures_and_study(command, tmp_path):
    reddit.save(tmp_path / "dumps" / "sad.jsonl", reddit.many(60))
    test_opening_examples.run("red-data build --input=dumps --output=red", tmp_path)
    flags = [f"--source={tmp_path / 'red'}", f"--workdir={tmp_path / 'paper'}", "--size=tiny"]
    flags += [*processes.BRIEF, "--config.train.max_steps=4", "--config.decoding.beam_size=2"]
    printed = command("paper", *flags, "--prompts=8").stdout
    folder = tmp_path / "paper" / "results"
    assert printed == (folder / "tables.md").read_text("utf-8") and "invented" in printed
    assert (folder / "tables.tex").read_text("utf-8").count(r"\begin{table}") == 4
    assert json.loads((folder / "corpus.json").read_text())["responses_without_a_level"] == 0
    assert (folder / "figure_2.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (folder / "figure_3.svg").read_text("utf-8")
    assert "EPIMEED+" in command("rate", "report", f"--study={folder / 'study'}").stdout

    again = command("paper", *flags, "--prompts=8")
    assert again.stdout == printed and again.stderr.count("already finished") == 4
