"""What can befall a real process, and that nothing is lost by it."""

import resource
import shutil
import signal

import numpy as np
import pytest

from red_jax.checkpoints import parts
from tests import toys

pytestmark = pytest.mark.system

EMOBERT = [
    "train",
    "--config=configs/emobert.py:tiny",
    "--config.train.checkpoint_every=4",
    "--config.train.validate_every=8",
    "--config.train.log_every=2",
    "--config.train.patience=0",
    "--config.train.max_steps=64",
]


def outcome(folder):
    part = folder / "model" / "emobert"
    weights = parts.read_params(part, parts.read(part))
    lines = toys.json_lines((folder / "metrics.jsonl").read_text())
    return toys.on_host(weights), [(line["step"], line["loss"]) for line in lines]


def steps(folder):
    return sorted(int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdigit())


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    command(*EMOBERT, f"--workdir={folder}")
    return folder


@pytest.fixture
def cache(_isolated, unbroken, tmp_path):
    """A cache with no finished stages. Compiled programs are kept, to save time."""
    programs = str(_isolated / "compiled")
    return {"RED_JAX_CACHE": str(tmp_path / "cache"), "JAX_COMPILATION_CACHE_DIR": programs}


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(
    unbroken, start, cache, tmp_path
):
    run = tmp_path / "run"

    def interrupt(condition, how, status):
        process = start(*EMOBERT, f"--workdir={run}", **cache)
        process.wait_until(condition)
        process.send_signal(how)
        return process.finish(status)

    interrupt(lambda: any(tmp_path.glob("cache/stages/corpus-*/")), signal.SIGKILL, -9)
    interrupt(lambda: steps(run) and any(run.glob("checkpoints/*tmp*")), signal.SIGKILL, -9)
    killed = steps(run)[-1]
    log = interrupt(lambda: max(steps(run)) > killed, signal.SIGTERM, 143)
    assert f"resuming from step {killed}." in log
    assert f"saved step {steps(run)[-1]}." in log
    told = steps(run)[-1]
    assert f"resuming from step {told}." in start(*EMOBERT, f"--workdir={run}", **cache).finish()
    np.testing.assert_equal(outcome(run), outcome(unbroken))


def test_runs_share_a_cache_but_never_a_work_folder(unbroken, start, cache, tmp_path):
    endless = start(
        *EMOBERT, f"--workdir={tmp_path / 'a'}", "--config.train.max_steps=1000000", **cache
    )
    beside = start(*EMOBERT, f"--workdir={tmp_path / 'b'}", **cache)
    endless.wait_until(lambda: steps(tmp_path / "a"))
    endless.send_signal(signal.SIGSTOP)
    second = start(*EMOBERT, f"--workdir={tmp_path / 'a'}", **cache)
    assert "Another run is working" in second.finish(1)
    beside.finish()
    np.testing.assert_equal(outcome(tmp_path / "b"), outcome(unbroken))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It limits another process's files.")
def test_a_disk_that_takes_no_more_stops_the_run_and_spares_its_checkpoints(
    unbroken, start, tmp_path
):
    run = shutil.copytree(unbroken, tmp_path / "run")
    process = start(*EMOBERT, f"--workdir={run}", "--config.train.max_steps=72")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert "Step 68 could not be saved" in (log := process.finish(1))
    assert "File too large" in log
    assert steps(run) == [60, 64]


def test_a_loss_that_is_not_finite_stops_the_run_with_its_cause(start, tmp_path):
    process = start(*EMOBERT, f"--workdir={tmp_path}", "--config.train.learning_rate=1e30")
    assert "is nan at step 2" in process.finish(1)
    assert not steps(tmp_path)
