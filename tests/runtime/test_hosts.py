"""Real processes on loopback, each standing for a host with two devices.

As on a TPU slice, JAX numbers them differently from `--host`: here, in reverse.
"""

import json
import shutil
import signal
import socket

import numpy as np
import pytest

import red_jax
from red_jax.system import folders
from tests import bucket, processes, toys, tpu_slice

pytestmark = pytest.mark.system

WORKDIR = "gs://stand-in/run"


@pytest.fixture(autouse=True)
def _like_a_slice(monkeypatch):
    monkeypatch.setenv(tpu_slice.REVERSED, "1")


def together(hosts=2):
    """Returns each host's flags, in the order of `jax.process_index()`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        ["--distributed", f"--coordinator={address}", f"--hosts={hosts}", f"--host={host}"]
        for host in reversed(range(hosts))
    ]


def test_two_hosts_train_in_a_bucket_stop_together_and_resume_on_other_meshes(
    workdir, start, tmp_path
):
    words = ["train", *processes.TINY, f"--workdir={WORKDIR}", "--config.train.checkpoint_every=10"]
    shared = {"RED_JAX_CACHE": "gs://stand-in/cache", "XDG_CACHE_HOME": str(tmp_path)}
    hosts = [
        start(*words, "--config.mesh.fsdp=4", *flags, JAX_NUM_CPU_DEVICES="2", **shared)
        for flags in together()
    ]
    hosts[0].wait_until(lambda: any("run/checkpoints/10/" in name for name in bucket.names()))
    hosts[1].send_signal(signal.SIGTERM)
    leader, follower = (host.finish(143) for host in hosts)
    assert "on 4 cpu device(s) of 2 host(s)" in leader
    assert "generator" not in follower
    saved = int(leader.split("saved step ")[1].split(".")[0])

    for host in (0, 1):
        assert any(f"checkpoints/{saved}/arrays/ocdbt.process_{host}/" in n for n in bucket.names())

    end = f"--config.train.max_steps={saved + 10}"
    hosts = [
        start(*words, end, "--config.mesh.fsdp=2", *flags, JAX_NUM_CPU_DEVICES="1", **shared)
        for flags in together()
    ]
    assert f"resuming from step {saved}." in hosts[0].finish()
    hosts[1].finish()
    end = f"--config.train.max_steps={saved + 20}"
    assert f"resuming from step {saved + 10}." in start(*words, end, **shared).finish()
    kept = {name.split("/")[3] for name in bucket.names() if "run/checkpoints/" in name}
    assert len(kept) == 2
    ours = toys.json_lines(folders.at(WORKDIR).read("metrics.jsonl").decode())
    alone = toys.json_lines((workdir / "metrics.jsonl").read_text())
    losses = {line["step"]: line["loss"] for line in ours}
    assert len(losses) == len(ours)
    for line in (line for line in alone if line["step"] <= saved + 20):
        assert losses[line["step"]] == pytest.approx(line["loss"], rel=1e-3)

    def predictor_figures(folder):
        card = folders.at(folder).read("model/README.md").decode()
        return next(line for line in card.splitlines() if line.startswith("| predictor"))

    assert predictor_figures(WORKDIR) == predictor_figures(workdir)
    assert red_jax.load(WORKDIR).label(["I failed my exam."])[0]["turns"][0]["label"]


def test_two_hosts_answer_each_input_once_and_in_order(workdir, start, tmp_path):
    source = tmp_path / "prompts.csv"  # Two whole chunks and a bit.
    source.write_text("prompt,response\n" + "".join(f"I lost {n} keys.,Oh.\n" for n in range(131)))
    words = ["generate", f"--model={workdir}", f"--input={source}", "--beam_size=1"]
    words.append("--nolearned_screen")
    runs = [*together(), []]
    for number, process in enumerate(
        [start(*words, *flags, f"--output={tmp_path}/{n}") for n, flags in enumerate(runs)]
    ):
        process.finish()
        assert (tmp_path / str(number)).exists() == (number != 1)
    assert (tmp_path / "0").read_text() == (tmp_path / "2").read_text()
    assert len((tmp_path / "0").read_text().splitlines()) == 131


def test_two_hosts_train_validate_and_save_a_decoder_that_is_divided_between_them(start, tmp_path):
    stored = processes.ROOT / "tests/formats/3-decoder"
    run = shutil.copytree(stored / "run", tmp_path / "run")
    shutil.rmtree(run / "best/generator/weights")  # So the hosts gather and save them again.
    words = ["train", f"--flagfile={stored}/train.flags", f"--workdir={run}"]
    words += ["--config.train.max_steps=110", "--config.mesh.fsdp=4"]
    for host in [start(*words, *flags, JAX_NUM_CPU_DEVICES="2") for flags in together()]:
        host.finish()
    last = toys.json_lines((run / "metrics.jsonl").read_text())[-1]
    expected = json.loads((stored / "expected.json").read_text())["loss at step 110"]
    assert last["loss"] == pytest.approx(expected, rel=1e-3) and "validation_loss" in last
    both = (red_jax.load(folder, step=100).part("generator") for folder in (run, stored / "run"))
    assert (run / "best/generator/weights/100").is_dir()
    np.testing.assert_equal(*(toys.on_host(part.params) for part in both))


def test_two_hosts_label_and_the_one_without_device_0_caches_no_program(workdir, start, tmp_path):
    words = ["label", f"--model={workdir}", "--input=starter_v1", "--relabel"]
    runs = [
        start(*words, *flags, f"--output={tmp_path}/{n}", RED_JAX_CACHE=f"{tmp_path}/cache{n}")
        for n, flags in enumerate([*together(), []])
    ]
    for process in runs:
        process.finish()
    assert (tmp_path / "0").read_text() == (tmp_path / "2").read_text()
    # JAX would write on the host that has --host=0, which here lacks device 0.
    assert not list(tmp_path.glob("cache1/compiled/*")) and list(tmp_path.glob("cache2/compiled/*"))


def test_the_self_test_passes_on_two_hosts_and_leaves_the_bucket_as_it_was(start):
    before = bucket.names()
    for host in [start("check", "--workdir=gs://stand-in/check", *flags) for flags in together()]:
        host.finish()
    assert bucket.names() == before


def test_hosts_that_do_not_share_the_work_folder_are_told_so(start, tmp_path):
    hosts = [
        start("train", *processes.TINY, f"--workdir={tmp_path / str(host)}", *flags)
        for host, flags in enumerate(together())
    ]
    for host in hosts:
        assert "Host 1 does not share the work folder" in host.finish(1)


def test_one_hosts_failure_is_reported_on_the_other(workdir, start):
    hosts = [
        start("label", f"--model={model}", "--input=starter_v1", *flags)
        for model, flags in zip((workdir, "absent"), together(), strict=True)
    ]
    assert "Host 1 stopped: There is no folder absent" in hosts[0].finish(1)
    hosts[1].finish(1)


def test_a_host_that_never_joins_ends_in_a_time_out(start):
    process = start("train", *processes.TINY, *together()[0], "--join_timeout=1")
    assert "Timed out after 1 s, since not every host has joined" in process.finish(1)


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ([], {"TPU_WORKER_HOSTNAMES": "a,b,c"}, "one of 3 hosts"),
        ([], {"SLURM_STEP_NUM_TASKS": "2"}, "Add --distributed"),
        (["--distributed", "--hosts=2"], {}, "go together"),
    ],
)
def test_several_hosts_without_the_right_flags_get_a_message(start, flags, variables, message):
    assert message in start("train", *processes.TINY, *flags, **variables).finish(1)
