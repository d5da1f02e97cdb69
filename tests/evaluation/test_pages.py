"""The two reports in a browser, on a desktop and on a phone."""

import itertools
import json
import random
import re

import pytest

from red_jax import errors, labels
from red_jax.corpora import jsonl
from red_jax.evaluation.analysis import report as analysis_report
from red_jax.evaluation.analysis import statistics
from red_jax.evaluation.metrics import evaluation, plan, report
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies

pytestmark = pytest.mark.system

LONG = "runs/sweep/epimeed_plus_smollm-learning_rate=0.0003-label_smoothing=0.1-seed=2/model"
# For each chart, its box and those of its plotting area and its labels.
BOXES = """charts => charts.map(chart => {
    const box = one => one.getBoundingClientRect().toJSON();
    const labels = ".annotation-text, .xtick text, .ytick text, .node-label, .legendtext";
    return {
        chart: box(chart),
        area: box(chart.querySelector(".nsewdrag, .sankey")),
        labels: [...chart.querySelectorAll(labels)].map(box),
    };
})"""


@pytest.fixture
def evaluated(tmp_path, monkeypatch):
    """Three systems, whose replies have one, two and five words."""
    monkeypatch.setenv("PATH", str(tmp_path))
    prompts = [Prompt.of(str(n), (f"Day {n}.",), f"Oh no, {n}.") for n in range(4)]
    systems = {"one": ["Oh"] * 4, LONG: ["Oh no"] * 4, "five": ["Oh no, that is sad"] * 4}
    replies.write(tmp_path / "in.jsonl", replies.Replies(prompts, systems))
    made = plan.make([], [tmp_path / "in.jsonl"], None, "test", None)
    report.write(evaluation.run(made, evaluation.Options(encoder="")), tmp_path)
    return tmp_path / "report.html"


def check_readable(page, least_share):
    """Nothing widens the page, and no chart's labels are cut off, overlap or take its width."""
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    charts = page.locator(".chart").evaluate_all(BOXES)
    assert charts
    for one in charts:
        chart = one["chart"]
        assert one["area"]["width"] > least_share * chart["width"]
        for label in one["labels"]:
            assert chart["left"] - 1 <= label["left"] < label["right"] <= chart["right"] + 1, label
        for a, b in itertools.combinations(one["labels"], 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
            assert min(across, down) < 2, (a, b)


def test_any_two_systems_can_be_compared_and_the_comparisons_are_counted(visit, evaluated):
    page = visit(evaluated.as_uri())
    length = page.locator(".chosen tr", has=page.get_by_role("rowheader", name="length")).locator(
        "td"
    )
    assert length.first.text_content() == "1.000 (1.000 to 1.000) *"
    page.get_by_role("combobox").first.select_option(label=LONG)
    page.get_by_role("combobox").last.select_option(label="five")
    assert length.all_text_contents() == ["-3.000 (-3.000 to -3.000) *", "2.000", "5.000", "4"]
    page.get_by_role("combobox").first.select_option(label="five")
    assert "two different systems" in page.locator(".chosen").text_content()
    pairs = json.loads(evaluated.with_name("details.json").read_text())["differences"]
    count = sum(len(pair["metrics"]) for pair in pairs)
    assert len(pairs) == 10 and page.get_by_text(f"makes {count} comparisons").count() == 1
    assert re.search(f"each system minus {LONG}", evaluated.with_name("tables.md").read_text())


@pytest.mark.parametrize("phone", [False, True])
def test_a_summary_is_first_what_is_missing_is_last_and_long_names_fit(visit, evaluated, phone):
    page = visit(evaluated.as_uri(), phone=phone)
    titles = page.locator("h2").all_text_contents()
    assert (titles[0], titles[-1]) == ("Summary", "What is missing") and "Perplexity" not in titles
    assert "It needs the model itself" in page.locator("section").last.text_content()
    check_readable(page, least_share=0.85)


@pytest.mark.parametrize("phone", [False, True])
def test_the_charts_of_an_analysis_can_be_read(visit, tmp_path, phone):
    rng = random.Random(0)

    def turn(number):
        level = {"communication": rng.randrange(7)} if number % 2 else {}
        return {"text": "Hi", "label": rng.choice(labels.LABELS)} | level

    corpus = [jsonl.from_json({"turns": [*map(turn, range(4))]}, str(n)) for n in range(300)]
    found = statistics.gather(corpus, errors.Missing("No encoder.")) | {
        "source": LONG,
        "model": None,
    }
    (tmp_path / "report.html").write_text(analysis_report.render(found), "utf-8")
    page = visit((tmp_path / "report.html").as_uri(), phone=phone)
    assert set(labels.LABELS) <= set(page.locator(".ytick text").all_text_contents())
    check_readable(page, least_share=0.55)
