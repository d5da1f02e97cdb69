import pytest

from experiments import benchmarks, overlap, public_data, summary
from experiments.design import Design, Evaluation, Run, Table, model_of
from experiments.execution import ExperimentRunner
from red_jax.evaluation.metrics import catalogue
from tests import processes

DESIGN = benchmarks.DESIGN.joined(public_data.DESIGN)
BRIEF = dict(flag.removeprefix("--config.").split("=") for flag in processes.BRIEF)


def test_every_run_is_a_valid_config_that_some_experiment_needs(tmp_path):
    design = DESIGN
    needed = {name for experiment in design.experiments for name in design.runs_for(experiment)}
    assert needed == set(design.runs)
    configs = [ExperimentRunner(design, tmp_path).trial(name).config for name in design.runs]
    assert len(set(configs)) == len(configs)


def test_every_table_names_real_metrics_and_systems_and_no_report_is_claimed_twice():
    wanted = [table for own in DESIGN.experiments.values() for table in own]
    known = {metric for group in catalogue._groups() for metric in group.metrics}
    reports = {table.evaluation.name: table.evaluation for table in wanted}
    for table in wanted:
        assert set(table.metrics) <= known
        assert set().union(*(table.columns or {}).values()) <= set(table.evaluation.runs)
        assert reports[table.evaluation.name] == table.evaluation


def test_the_predictors_two_arms_differ_only_in_the_embedding(tmp_path):
    runner = ExperimentRunner(public_data.DESIGN, tmp_path)
    one, other = (runner.trial(f"predictor_{arm}_seed1").config for arm in ("with", "without"))
    assert one.model.communication_embedding
    assert one.replace(model=one.model.replace(communication_embedding=False)) == other


def test_the_ablation_differs_only_in_the_level_and_the_rationale_weights(tmp_path):
    runner = ExperimentRunner(DESIGN, tmp_path)
    full, plain = (runner.trial(name).config for name in ("esconv_smollm", "esconv_smollm_plain"))
    assert full.model.communication_embedding and full.loss.token_weights == "rationale"
    assert plain.loss.token_weights == "uniform"
    without = full.model.replace(communication_embedding=False)
    assert full.replace(model=without, loss=plain.loss) == plain
    assert full.predictor.train == runner.trial("esconv_strategy").config.train


def test_a_table_shows_the_paired_difference_that_it_asks_for():
    def scores(value):
        return {"length": {"value": value, "low": None, "high": None}}

    details = {
        "metrics": {"a": scores(1.0), "b": scores(3.0)},
        "differences": [{"system": "b", "minus": "a", "metrics": scores(2.0)}],
    }
    table = summary._table(Table("", None, ["length"], difference=("a", "b")), details)
    assert table.header[-1] == "b minus a" and float(table.rows[0][-1]) == 2


def test_overlap_counts_shared_sentences_but_not_stock_phrases():
    trained = ["I am so sorry. My cat ran up the old oak."]
    tested = ["Well! my cat ran up the old OAK", "I am so sorry.", "My dog ran up the old oak."]
    assert overlap.count_shared(tested, trained) == 1


def test_a_run_needs_those_that_it_starts_from():
    runs = {"a": {}, "other": {}, "b": {"x": model_of("a")}, "c": {"x": model_of("b")}}
    table = Table("", Evaluation("", ["c"], []), [])
    design = Design({name: Run("", keys) for name, keys in runs.items()}, {"last": [table]})
    assert design.runs_for("last") == ["a", "b", "c"]


def test_a_cell_holds_an_interval_or_the_seeds_and_never_makes_up_a_figure():
    def seed(value):
        return {"value": value, "low": 0.1, "high": 0.9}

    assert summary._cell([seed(0.5)]) == "0.500 (0.100 to 0.900)"
    assert summary._cell([seed(0.2), seed(0.3)]) == "0.250 [0.200, 0.300]"
    assert summary._cell([seed(0.2), seed(None)]) is summary._cell([None]) is None


@pytest.mark.system
def test_an_experiment_is_done_once_and_its_report_does_not_outlive_its_model(
    tmp_path, monkeypatch
):
    def runner(steps):
        first = BRIEF | {"train.max_steps": 4}
        second = BRIEF | {"train.max_steps": steps, "model.init_from": model_of("first")}
        runs = {
            "first": Run("configs/epimeed.py:tiny", first),
            "second": Run("configs/epimeed_plus.py:tiny", second),
        }
        evaluation = Evaluation("only", ["second"], ["--size=8", "--exact=0", "--nogenerate"])
        table = Table("Caption", evaluation, ["perplexity", "length"])
        return ExperimentRunner(Design(runs, {"continued": [table]}), tmp_path)

    monkeypatch.chdir(processes.ROOT)
    assert "Not finished." in summary.write(runner(2))
    assert runner(2).run("continued")
    details = runner(2).details(runner(2).design.experiments["continued"][0].evaluation)
    written = " ".join(summary.write(runner(2)).split())
    assert f"| perplexity | {details['metrics']['second']['perplexity']['value']:.1f} (" in written
    assert "| length | n/a |" in written
    assert "| first | 4 | 4 |" in written

    monkeypatch.setattr("subprocess.Popen", None)
    assert runner(2).run("continued")
    assert "Not finished." in summary.write(runner(3))
