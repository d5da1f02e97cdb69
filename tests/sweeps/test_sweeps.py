import csv
import json
import pathlib
import sys
import typing

import pytest
from etils import epath

from red_jax import errors
from red_jax.checkpoints import parts, saved_model
from red_jax.corpora import sources
from red_jax.evaluation.reports import tables
from red_jax.sweeps import grid, results, runner
from red_jax.tasks import classification, empathy, generation

ROOT = pathlib.Path(__file__).parents[2]
RATES = "train.learning_rate=1e-3,2e-3,3e-3"


@pytest.fixture
def plan(tmp_path):
    def make(*vary, fixed=(), config="configs/epitome.py:tiny"):
        return grid.trials(config.split(), vary, fixed, epath.Path(tmp_path))

    return make


def finish(trial, provenance=(), **figures):
    """Leaves what a finished run does, as far as a sweep reads it."""
    model = pathlib.Path(trial.folder) / "model"
    saved_model.SavedModel(model, trial.config.model_dump(), (), dict(provenance)).write_manifest()
    facts = model / trial.config.task / "weights/9/facts"
    facts.mkdir(parents=True, exist_ok=True)
    (facts / "metadata").write_text(json.dumps({"step": 9, "validation": figures}))
    return 0


def test_trials_are_every_combination_with_the_fixed_keys(plan):
    trials = plan(
        "train.seed=1,2", "config.precision = auto, float32", fixed=["--config.model.layers=3"]
    )
    found = [(t.config.train.seed, t.config.precision, t.config.model.layers) for t in trials]
    assert found == [(1, "auto", 3), (1, "float32", 3), (2, "auto", 3), (2, "float32", 3)]


def test_a_trial_keeps_its_folder_when_the_grid_is_respelled_or_grows(plan):
    [before] = plan("train.seed=1", "train.learning_rate=1e-3")
    _, after = plan("train.learning_rate=0.1,0.001", "train.seed=1")
    assert before.folder == after.folder
    assert before.folder.name == "train.learning_rate=0.001,train.seed=1"


def test_several_configs_are_each_tried_with_every_value(plan):
    both = "configs/meed.py:tiny configs/epimeed.py:tiny"
    trials = plan("train.seed=1,2", config=both)
    assert [trial.folder.name for trial in trials[1:3]] == [
        "config=meed,train.seed=2",
        "config=epimeed,train.seed=1",
    ]
    assert [trial.config.model.communication_embedding for trial in plan(config=both)] == [0, 1]
    with pytest.raises(errors.UserError, match="cannot rank emobert and generator"):
        plan(config="configs/meed.py:tiny configs/emobert.py:tiny")


def test_any_text_is_a_value_and_gets_its_own_folder_inside_the_sweeps(plan, tmp_path):
    sources = ["../a/b", "../a b", "a, b|c", "x" * 300, "x" * 301]
    trials = plan("data.source=" + ",".join(f'"{source}"' for source in sources))
    assert [trial.config.data.source for trial in trials] == sources
    for trial in trials:
        trial.folder.mkdir()
    assert len(list(tmp_path.iterdir())) == len(sources)


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ([], {}, "Name a key to vary"),
        (["train.seed"], {}, "lacks a value"),
        (["train.seed=1,2,"], {}, "lacks a value"),
        (["train.sead=1"], {}, "Did you mean 'train.seed'"),
        (["model.heads=2,4,5"], {}, "multiple of heads.*--config.model.heads=5"),
        (["loss.rationale_weight=0,1,0,2"], {}, "twice.*point for decimals"),
        (["train.seed=1", "train.seed=2"], {}, "given twice"),
        (["train.seed=1"], {"fixed": ["--config.train.seed", "2"]}, "given twice"),
        (["train.seed=1"], {"fixed": ["--distrbuted"]}, "Unexpected argument"),
        (["train.seed=1"], {"config": "configs/epitome.py"}, "configs/epitome.py:paper"),
        (["train.seed=" + ",".join(map(str, range(1001)))], {}, "over 1,000 trials"),
    ],
)
def test_a_bad_grid_is_refused_whole(plan, vary, options, message):
    with pytest.raises(errors.UserError, match=message):
        plan(*vary, **options)


def test_a_sweep_goes_on_past_a_failure_ranks_the_rest_and_then_retries_only_that(plan):
    trials, trained = plan(RATES), []

    def train(number, trial):
        trained.append(number)
        return finish(trial, loss=float(number), macro_f1=number / 10) if number else -9

    table = results.table(runner.run(trials, train))
    assert tables.to_text(table).splitlines() == [
        "Validation figures, by macro_f1, highest first.",
        "",
        "train.learning_rate  macro_f1  loss   step  status",
        "0.003                0.200     2.000  9     finished",
        "0.002                0.100     1.000  9     finished",
        "0.001                n/a       n/a    n/a   failed (SIGKILL)",
    ]
    assert results.table(runner.run(trials, train)) == table and trained == [0, 1, 2, 0]


def test_a_model_of_other_settings_or_a_damaged_one_is_no_result(plan):
    [trial] = plan("train.seed=1")
    finish(trial, macro_f1=0.5)
    [longer] = plan("train.seed=1", fixed=["--config.train.epochs=99"])
    assert results.read(trial).finished and not results.read(longer).finished
    (trial.folder / "model/epitome/weights/9/facts/metadata").write_text("{")
    assert results.read(trial).status.startswith("unreadable")


def test_a_trial_whose_data_has_changed_is_no_result(plan, tmp_path):
    (table := tmp_path / "pairs.csv").write_text("prompt,response\na,b")
    [trial] = plan("train.seed=1", fixed=[f"--config.data.source={table}"])
    origin = {"corpus": {"fingerprint": sources.fingerprint(str(table))}}
    finish(trial, provenance={"parts": {"epitome": origin}}, macro_f1=0.5)
    assert results.read(trial).finished
    table.write_text("prompt,response\na,c")
    assert results.read(trial).status == "has other data"


def test_trials_are_ranked_by_the_figure_that_keeps_a_checkpoint():
    tasks = {
        "emobert": classification.EmoBertTask,
        "epitome": empathy.EpitomeTask,
        "predictor": classification.PredictorTask,
        "generator": generation.GeneratorTask,
    }
    for kind in typing.get_args(parts.Kind):
        figure, sign = results.SELECTED_BY[kind]
        assert tasks[kind].cost(None, {figure: 2.0}) == sign * 2.0


@pytest.mark.parametrize(("vary", "best"), [("train.seed=0,1", "0"), ("loss.floor=0,1", "1.0")])
def test_generators_with_different_losses_are_ranked_by_perplexity(plan, vary, best):
    trials = plan(vary, config="configs/epimeed_plus.py:tiny")
    finish(trials[0], loss=1, perplexity_given_labels=90)
    finish(trials[1], loss=2, perplexity_given_labels=30)
    assert results.table([results.read(trial) for trial in trials]).rows[0][0] == best


def stand_in(code, **options):
    return runner.Trainer(program=[sys.executable, "-ISc", code], **options)


def test_each_trial_gets_its_flags_and_a_port_of_its_own(plan, capfd, monkeypatch):
    monkeypatch.setenv("JAX_COORDINATOR_PORT", "7000")
    show = "import os, sys; print(os.environ['JAX_COORDINATOR_PORT'], *sys.argv[3:])"
    runner.run(plan("train.seed=1,2"), stand_in(show, flags=["--host=1"], coordinator="[::1]:9000"))
    out, err = capfd.readouterr()
    assert not out
    assert "7000 --config.train.seed=1 --host=1 --coordinator=[::1]:9000\n" in err
    assert "7001 --config.train.seed=2 --host=1 --coordinator=[::1]:9001\n" in err


@pytest.mark.parametrize("target", ["os.getppid()", "os.getpid()"], ids=["sweep", "trial"])
def test_sigterm_lets_the_trial_save_and_starts_no_other(plan, capfd, target):
    code = f"""
import os, signal, sys, time
def save(*_):
    print("saved")
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
os.kill({target}, signal.SIGTERM)
time.sleep(60)
"""
    with pytest.raises(SystemExit, match="143"):
        runner.run(plan(RATES), stand_in(code))
    assert capfd.readouterr().err.count("saved") == 1


def test_the_example_is_the_grid_of_the_thesis_even_as_notepad_saves_it(command, tmp_path):
    text = (ROOT / "launch/epitome_grid.flags").read_text()
    (tmp_path / "grid").write_text(text, encoding="utf-16", newline="\r\n")
    flags = f"--flagfile={tmp_path / 'grid'}", f"--workdir={tmp_path / 'runs'}", "--distributed"
    result = command("sweep", *flags, "--dry_run")
    assert [tuple(map(float, row.split()[:2])) for row in result.stdout.splitlines()[3:]] == [
        (rate, weight) for rate in (1e-5, 2e-5, 5e-5, 1e-4, 5e-4) for weight in (0.1, 0.2, 0.5, 1)
    ]
    assert result.stderr.count("--config.train.seed=12 --distributed\n") == 20
    assert not (tmp_path / "runs").exists()


@pytest.mark.system
def test_a_real_sweep_shares_finished_stages_and_goes_on_past_a_failed_trial(
    command, workdir, tmp_path
):
    stages = json.loads((workdir / "run.json").read_text())["config"]
    steps = [
        f"--config.{stage}.train.max_steps={stages[stage]['train']['max_steps']}"
        for stage in ("emobert", "epitome", "predictor")
    ]
    flags = "--config=configs/epimeed_plus.py:tiny", "--config.train.max_steps=2", *steps
    flags += f"--workdir={tmp_path}", "--vary=data.source=missing.csv,starter_v1"
    result = command("sweep", *flags, f"--output={tmp_path / 'table.csv'}", status=1)
    [model] = tmp_path.glob("*/model")
    loss = parts.read_report(model / "generator")["validation"]["loss"]
    _, finished, failed = csv.reader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert finished[:2] == ["starter_v1", str(loss)] and failed[-1] == "failed (status 1)"
    assert "emobert: reusing" in result.stderr and "done in" not in result.stderr
    assert (
        f"The best model is {model}" in result.stderr
        and "1 of 2 trials did not finish" in result.stderr
    )
