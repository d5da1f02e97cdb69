import json
import pathlib

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from red_jax import errors
from red_jax.evaluation import ratings
from red_jax.evaluation.metrics import agreement, evaluation, plan, report
from red_jax.evaluation.metrics.bootstrap import Bootstrap
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import replies

NOTHING = replies.Replies([], {})
PROMPTS = [Prompt.of(f"{n // 2}/{n}", [f"Day {n}."], "", dialogue_id=str(n // 2)) for n in range(8)]
ANSWERED = replies.Replies(PROMPTS, {"ours": ["word " * (n + 1) for n in range(8)]})


def table(path, header, *rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return str(path)


def rows(found):
    return {(one.question, one.first, one.second): one for one in found}


def test_kappa_and_rank_correlation_are_those_of_the_libraries(tmp_path):
    rng = np.random.default_rng(0)
    step = rng.integers(4, size=60)
    x, y = np.array([1, 2, 3, 5])[[step, (step + rng.integers(-2, 2, 60)).clip(0, 3)]]
    files = [
        table(
            tmp_path / f"{name}.csv", ",id,warm,note", *((n, n, s, "Hm") for n, s in enumerate(own))
        )
        for name, own in {"ann": x, "bo": y}.items()
    ]
    (found,) = agreement.measure(ratings.read(files, NOTHING), {})
    kappa = sklearn.metrics.cohen_kappa_score(x, y, weights="quadratic")
    assert found[:3] == ("warm", "ann", "bo") and found.kappa.value == pytest.approx(kappa)
    assert found.spearman.value == pytest.approx(scipy.stats.spearmanr(x, y).statistic)
    plain = Bootstrap(list(map(str, range(60)))).estimate(
        lambda drawn: scipy.stats.spearmanr(*np.repeat([x, y], drawn.astype(int), axis=1)).statistic
    )
    assert found.spearman.interval == pytest.approx(plain.interval)


def test_a_metric_is_compared_with_the_median_on_the_ratings_own_range(tmp_path):
    given = [(n, rater, score) for n in range(4) for rater, score in enumerate([n + 1, n + 1, 1])]
    read = ratings.read([table(tmp_path / "all.csv", "dialogue_id,rater,warm", *given)], ANSWERED)
    bootstrap = Bootstrap([one.id for one in PROMPTS])
    scores = {
        "stepped": bootstrap.mean([0, 0, 1, 3, 4, 4, 6, 6], scale=(0, 6)),
        "falling": bootstrap.mean([9, 9, 7, 7, np.nan, 5, 1, 1]),
        "flat": bootstrap.mean([1] * 8),
    }
    found = rows(agreement.measure(read, scores))
    stepped, falling, flat = (found["warm", name, agreement.RATERS] for name in scores)
    assert (stepped.kappa.value, stepped.spearman.value) == pytest.approx((1, 1))
    assert (falling.spearman.value, falling.spearman.n) == (pytest.approx(-1), 3)
    assert isinstance(falling.kappa, errors.Missing) and isinstance(flat.spearman, errors.Missing)
    assert (
        found["warm", "0", "1"].kappa.value
        == 1
        > found["warm", "any rater", "any other"].kappa.value
    )


def test_a_metric_makes_a_choice_within_each_dialogue():
    read = ratings.Ratings()
    for prompt in PROMPTS[::2]:
        for text, score in {"chosen": 1, "other": 0}.items():
            read.add("choice", (prompt.id, text), "ann", score)
            read.replies[prompt.id, text] = [(prompt, text)]
    scores = {"metric": Bootstrap("abcdefgh").mean([2, 1, 20, 10, 200, 100, 7, 8])}
    (found,) = agreement.measure(read, scores)
    assert found.kappa.value == pytest.approx(0.5)


def test_a_report_says_how_each_metric_agrees_with_a_table(tmp_path):
    replies.write(tmp_path / "ours.jsonl", ANSWERED)
    file = table(
        tmp_path / "ann.csv", "id;Warm", *([f"{p.id};{n},5"] for n, p in enumerate(PROMPTS))
    )
    made = plan.make([], [tmp_path / "ours.jsonl"], None, "test", None)
    found = evaluation.run(made, evaluation.Options(encoder="", judge="", ratings=[file]))
    report.write(found, tmp_path / "report")
    details = json.loads((tmp_path / "report" / "details.json").read_text("utf-8"))
    (length,) = (one for one in details["agreement"] if one["first"] == "length")
    assert length["spearman"]["value"] == pytest.approx(1) and length["question"] == "warm"
    assert "Agreement on warm" in report.summary(found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,warm\n0,1", "no ratings under an `id`"),
        ("id,warm\n0,good", "no column of numbers"),
        ("id,warm\n0,1\n1,2\n2,l", "line 4: `warm` must be a number or empty, not 'l'"),
        ("id,warm\n0,1\n,2", "line 3: `id` is empty"),
        ("id,warm\n2.02E+19,1", "rates none of the prompts"),
        ("id,system,warm\n0,theirs,1", "must name one of ours, references, and not 'theirs'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(errors.UserError, match=message):
        ratings.read([table(tmp_path / "ann.csv", text)], ANSWERED)


def test_a_stored_study_is_enough_for_a_report(tmp_path):
    study = pathlib.Path(__file__).parents[2] / "formats" / "1" / "study"
    options = evaluation.Options(encoder="", judge="", ratings=[str(study)])
    found = evaluation.run(plan.make([], [], None, "test", None), options)
    report.write(found, tmp_path)
    assert ("grade", "length", agreement.RATERS) in rows(found.agreement) and not found.scores


def test_an_id_that_a_data_frame_wrote_as_a_float_names_its_dialogue(tmp_path):
    found = ratings.read([table(tmp_path / "ann.csv", "id,warm", ["1.0", 3])], ANSWERED)
    assert [prompt.id for prompt, _ in found.replies["1", ""]] == ["1/2", "1/3"]
