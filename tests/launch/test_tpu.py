"""tpu.sh and worker.sh, against a stand-in gcloud with two workers."""

import json
import os
import pathlib
import shlex
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.system

# It ends by itself, in case a test fails.
WAIT = """trap 'touch ~/saved; exit 143' TERM; touch ~/started
for _ in {1..1200}; do [[ -e ~/go ]] && exit; sleep 0.1; done"""
INSTALL = """echo "$1" >~/installed; mkdir -p red_jax/.venv/bin
printf '#!/usr/bin/env bash\\nexec self_test "$@"' >red_jax/.venv/bin/python
chmod +x red_jax/.venv/bin/python"""
BUCKET = "--workdir=gs://invented/run"
SPOT = "v5litepod-16", "--spot", "--description=it's  mine"
TOKEN = "hf_invented'$(id)*&"
RECORD_TOKEN = 'echo "${HF_TOKEN-unset}" >>~/seen'


class Cloud:
    def __init__(self, shell):
        self.shell, self.folder = shell, shell.folder / "cloud"
        self.folder.mkdir()
        self.homes = [self.folder / "workers" / str(number) for number in range(2)]
        gcloud = [sys.executable, "-IS", str(pathlib.Path(__file__).with_name("gcloud.py"))]
        shell.script("gcloud", f'exec {shlex.join(gcloud)} "$@"')
        shell.script(shell.checkout / "launch/install.sh", INSTALL)
        shell.script("self_test", 'echo "$*" >~/checked; [[ ! -e ~/faulty ]]')
        subprocess.run(["git", "init", "-q"], cwd=shell.checkout, env=shell.env, check=True)
        shell.env |= {"TPU_PROJECT": "project", "TPU_ZONE": "zone", "TPU_NAME": "red"}
        shell.env |= {"TPU_POLL_SECONDS": "0.01", "CLOUD": str(self.folder)}

    def __call__(self, *words, **options):
        return self.shell.run("tpu.sh", *words, **options)

    def calls(self, action=None):
        file = self.folder / "calls"
        calls = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        return [call for call in calls if action in (None, call[3])]

    def read(self, name):
        return [(home / name).read_text() for home in self.homes]

    def files_with(self, text):
        """Returns the files that hold the text, on the user's computer or on a worker."""
        files = (path for path in self.shell.folder.rglob("*") if not path.is_symlink())
        return {path for path in files if path.is_file() and text.encode() in path.read_bytes()}

    def before_gcloud(self, line):
        script = self.shell.bin / "gcloud"
        script.write_text(script.read_text().replace("\nexec ", f"\n{line}\nexec "))

    def then(self, *states):
        """Returns shell words with which a worker changes the states to come."""
        state = shlex.quote(str(self.folder / "state"))
        return f"printf '%s\\n' {shlex.join(states)} >~/next; mv ~/next {state}"

    def waiting(self, *options):
        """Starts a run that lasts until `release`."""
        process = self.shell.start("tpu.sh", "run", *options, "bash", "-c", WAIT, BUCKET)
        self.shell.wait_for(*(home / "started" for home in self.homes))
        return process

    def release(self):
        for home in self.homes:
            if home.exists():
                (home / "go").touch()


@pytest.fixture
def cloud(shell):
    cloud = Cloud(shell)
    yield cloud
    cloud.release()


@pytest.fixture
def ready(cloud):
    cloud("create", *SPOT)
    cloud("install")
    return cloud


def test_create_waits_for_a_machine_with_the_runtime_of_its_type_and_a_time_limit(cloud):
    said = cloud("create", *SPOT).stderr
    assert "WAITING_FOR_RESOURCES" in said and "is up" in said and "billed" in said
    [call] = cloud.calls("create")
    assert {*SPOT[1:], "--runtime-version=v2-alpha-tpuv5-lite"} < set(call)
    assert {"--accelerator-type=v5litepod-16", "--valid-until-duration=6h"} < set(call)
    assert "already there" in cloud("create", "v4-8", status=1).stderr
    assert len(cloud.calls("create")) == 1


def test_a_request_that_fails_is_reported(cloud):
    (cloud.folder / "granted").write_text("PROVISIONING\nFAILED")
    assert "not granted: it is FAILED" in cloud("create", "v4-8", status=1).stderr


def test_install_tests_the_devices_and_the_bucket_and_fails_with_them(cloud):
    cloud("create", "v4-8")
    cloud.shell.env["RED_JAX_CACHE"] = "gs://invented/cache"
    cloud("install")
    expected = "-m red_jax.check --distributed --workdir=gs://invented/cache\n"
    assert cloud.read("checked") == [expected] * 2
    (cloud.homes[1] / "faulty").touch()
    assert "self-test failed" in cloud("install", status=1).stderr


def test_install_sends_what_git_does_not_ignore_to_every_worker(cloud):
    checkout = cloud.shell.checkout
    for name, text in {
        ".gitignore": "private",
        "private": "",
        "my config.py": "1",
        "old": "",
    }.items():
        (checkout / name).write_text(text)
    subprocess.run(["git", "add", "old"], cwd=checkout, env=cloud.shell.env, check=True)
    (checkout / "old").unlink()
    cloud("create", "v4-8")
    assert "Has 'install' been run?" in cloud("run", "true", status=1).stderr
    cloud("install")
    assert cloud.read("installed") == ["tpu\n"] * 2
    for home in cloud.homes:
        assert {path.name for path in (home / "red_jax").iterdir()} == {
            ".venv",
            ".gitignore",
            "launch",
            "my config.py",
        }


def test_arguments_and_a_buckets_cache_reach_every_worker_intact_and_once(ready):
    ready.shell.env["RED_JAX_CACHE"] = "gs://invented/my cache"
    (ready.folder / "repeat").touch()
    record = r'printf "%s\0" "$RED_JAX_CACHE" "$@" >>~/words; printf "@ exited 1\nno line end"'
    result = ready("run", "bash", "-c", record, "-", *ready.shell.awkward)
    expected = ["gs://invented/my cache", *ready.shell.awkward, ""]
    assert [words.split("\0") for words in ready.read("words")] == [expected] * 2
    (ready.folder / "repeat").unlink()
    lines = [f"[{worker}] {text}" for worker in "01" for text in ("@ exited 1", "no line end")]
    assert sorted(result.stdout.splitlines()) == lines
    assert ready("logs", "1").stdout.splitlines() == lines[1::2]
    assert ready("status").stdout == "red is ACTIVE.\n[0] exited 0\n[1] exited 0\n"
    assert not ready.calls("delete") and "billed" in result.stderr


def test_a_failure_on_one_worker_ends_the_others_and_is_not_retried(ready):
    script = f"echo run >>~/runs; [[ $HOME == */1 ]] && echo Bad key >&2 && exit 7; {WAIT}"
    result = ready("run", "bash", "-c", script, status=7)
    assert "[1] Bad key" in result.stdout and "not started again" in result.stderr
    assert ready.read("runs") == ["run\n"] * 2
    assert ready("status").stdout.endswith("[0] stopped\n[1] exited 7\n")
    assert not ready.calls("delete")


@pytest.mark.parametrize("lag", [0, 2])
def test_a_pre_empted_machine_is_replaced_as_it_was_made_with_the_code_it_had(ready, lag):
    (ready.shell.checkout / "launch/install.sh").write_text("Edited since the install.")
    (ready.homes[1] / "first").touch()
    # With a lag, the command is seen to crash before the API tells of the pre-emption.
    taken = ready.then(*["ACTIVE"] * lag, *["SUSPENDING SERVICE"] * 4, "SUSPENDED SERVICE")
    result = ready("run", "bash", "-c", f"[[ -e ~/first ]] || exit 0; {taken}; exit 1")
    assert "pre-empted. Restart 1 of" in result.stderr and "Restart 2" not in result.stderr
    first, second = ready.calls("create")
    [deletion] = ready.calls("delete")
    assert first == second and "--force" not in deletion
    assert ready.read("installed") == ["tpu\n"] * 2


def test_restarts_are_limited(ready):
    (ready.folder / "state").write_text("SUSPENDED SERVICE")
    (ready.folder / "granted").write_text("PROVISIONING\nSUSPENDED SERVICE")
    assert "are spent" in ready("run", "--restarts=2", "true", status=143).stderr
    assert len(ready.calls("create")) == 1 + 3


@pytest.mark.parametrize("end", ["exit 143", "kill -KILL 0"], ids=["SIGTERM", "reboot"])
def test_an_interrupted_command_starts_again_on_the_same_machine(ready, end):
    (ready.homes[1] / "first").touch()
    script = f"echo run >>~/runs; if rm ~/first; then {end}; fi"
    assert "interrupted" in ready("run", "bash", "-c", script).stderr
    assert ready.read("runs") == ["run\nrun\n"] * 2 and not ready.calls("delete")


def test_a_machine_that_its_owner_deletes_stays_deleted(ready):
    script = f"[[ $HOME == */0 ]] && exit; {ready.then('SUSPENDING USER')}; exit 143"
    assert "no pre-emption" in ready("run", "bash", "-c", script, status=1).stderr
    assert len(ready.calls("create")) == 1 and not ready.calls("delete")


def test_a_machine_at_the_full_price_is_never_asked_for_again(cloud):
    cloud("create", "v4-8")
    cloud("install")
    (cloud.folder / "state").write_text("SUSPENDED SERVICE")
    assert "Only a spot machine" in cloud("run", "true", status=1).stderr
    assert len(cloud.calls("create")) == 1 and not cloud.calls("delete")


def test_a_command_outlives_its_watcher_which_can_take_it_up_again(ready):
    watcher = ready.waiting()
    os.killpg(watcher.pid, signal.SIGHUP)  # Its terminal has closed.
    ready.shell.finish(watcher, status=-signal.SIGHUP)
    assert "Another command is running" in ready("run", "true", status=1).stderr
    assert "Stop it first" in ready("install", status=1).stderr
    watcher = ready.waiting()
    assert "already running" in watcher.stderr.readline()
    ready.release()
    ready.shell.finish(watcher)


def test_a_stopped_command_is_not_started_again_and_its_machine_is_kept(ready):
    watcher = ready.waiting("--delete")
    ready("stop")
    assert ready.read("saved") == [""] * 2
    assert "Restart" not in ready.shell.finish(watcher, status=143).stderr
    assert not ready.calls("delete")


def test_a_lost_connection_is_waited_out_for_a_time_and_deletes_nothing(ready):
    watcher = ready.waiting("--delete")
    (ready.folder / "outage").write_text("25")
    (ready.folder / "outage").rename(ready.folder / "offline")
    said = ready.shell.finish(watcher, status=1).stderr
    assert "problem connecting" in said and "may still be running" in said
    assert (ready.folder / "offline").read_text() == "5"
    assert len(ready.calls("create")) == 1 and not ready.calls("delete")


@pytest.mark.parametrize("ending", ["", "\r\n"])
def test_the_token_reaches_every_worker_and_no_command_line_trace_or_file(ready, ending):
    shell, lines = ready.shell, ready.folder / "command lines"
    bash = (shell.bin / "bash").resolve()
    for tool in [path for path in shell.bin.iterdir() if path.is_symlink()]:
        real = tool.readlink()
        tool.unlink()
        tool.write_text(f'#!{bash}\necho "$0 $*" >>"{lines}"\nexec "{real}" "$@"\n')
        tool.chmod(0o755)
    ready.before_gcloud('echo "${HF_TOKEN:-}" >>~/environment_of_gcloud')
    shell.env["HF_TOKEN"] = TOKEN + ending
    (ready.folder / "repeat").touch()
    traced = shell.run(shell.bin / "bash", "-x", "launch/tpu.sh", "run", "bash", "-c", RECORD_TOKEN)
    assert ready.read("seen") == [f"{TOKEN}\n"] * 2
    assert "+ send_token" in traced.stderr and "hf_invented" not in traced.stdout + traced.stderr
    assert "worker.sh supervise" in lines.read_text()
    assert ready.files_with("hf_invented") == {home / "seen" for home in ready.homes}


@pytest.mark.parametrize("cause", ["pre-empted", "interrupted"])
def test_a_restarted_command_gets_the_token_again(ready, cause):
    ready.shell.env["HF_TOKEN"] = TOKEN
    (ready.homes[1] / "first").touch()
    taken = ready.then("SUSPENDED SERVICE") if cause == "pre-empted" else ":"
    script = f"if rm ~/first; then {taken}; exit 143; fi; {RECORD_TOKEN.replace('>>', '>')}"
    assert f"{cause}. Restart 1 of" in ready("run", "bash", "-c", script).stderr
    assert ready.read("seen") == [f"{TOKEN}\n"] * 2
    assert ready.files_with(TOKEN) == {home / "seen" for home in ready.homes}


def test_a_token_that_the_command_prints_is_masked_and_its_status_is_kept(ready):
    ready.shell.env["HF_TOKEN"] = TOKEN
    script = '[[ $HOME == */0 ]] && exit; echo "a $HF_TOKEN"; printf %s "$HF_TOKEN" >&2; exit 7'
    result = ready("run", "bash", "-c", script, status=7)
    assert result.stdout == "[1] a [HF_TOKEN]\n[1] [HF_TOKEN]\n"
    assert not ready.files_with(TOKEN)


def test_a_command_with_a_token_can_still_write_while_it_saves(ready):
    ready.shell.env["HF_TOKEN"] = TOKEN
    script = WAIT.replace("touch ~/saved", "sleep 0.2; echo Saved")
    watcher = ready.shell.start("tpu.sh", "run", "bash", "-c", script)
    ready.shell.wait_for(*(home / "started" for home in ready.homes))
    ready("stop")
    ready.shell.finish(watcher, status=143)
    assert ready("logs", "1").stdout == "[0] Saved\n[1] Saved\n"


@pytest.mark.parametrize("later", [{}, {"HF_TOKEN": ""}], ids=["unset", "empty"])
def test_the_token_of_an_abandoned_run_is_private_and_never_used(ready, later):
    shell = ready.shell
    shell.env["HF_TOKEN"] = TOKEN
    ready.before_gcloud('[[ $* == *"sh start"* && ! -e ~/held ]] && touch ~/holding && sleep 60')
    watcher = shell.start("tpu.sh", "run", "true")
    shell.wait_for(shell.folder / "holding")
    copies = sorted(ready.files_with(TOKEN))
    os.killpg(watcher.pid, signal.SIGKILL)
    shell.finish(watcher, status=-signal.SIGKILL)
    assert [(copy.parent, copy.stat().st_mode & 0o777) for copy in copies] == [
        (home, 0o600) for home in ready.homes
    ]

    (shell.folder / "held").touch()
    del shell.env["HF_TOKEN"]
    shell.env |= later
    copied = ready.calls("scp")
    ready("run", "bash", "-c", RECORD_TOKEN)
    assert ready.read("seen") == ["unset\n"] * 2
    assert ready.calls("scp") == copied and not ready.files_with(TOKEN)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_local_copy_of_the_token_is_private_and_goes_when_run_is_interrupted(ready, number):
    ready.shell.env["HF_TOKEN"] = TOKEN
    ready.before_gcloud("[[ $4 == scp ]] && touch ~/holding && sleep 60")
    watcher = ready.shell.start("tpu.sh", "run", "true")
    ready.shell.wait_for(ready.shell.folder / "holding")
    modes = [copy.stat().st_mode & 0o777 for copy in ready.files_with(TOKEN)]
    os.killpg(watcher.pid, number)
    ready.shell.finish(watcher, status=130 if number == signal.SIGINT else -number)
    assert modes == [0o600] and not ready.files_with(TOKEN)


def test_nothing_starts_unless_every_worker_has_the_token(ready):
    ready.shell.env["HF_TOKEN"] = TOKEN
    (ready.homes[1] / "full").touch()
    said = ready("run", "true", status=1).stderr
    assert "HF_TOKEN could not be copied" in said and "No space left" in said and TOKEN not in said
    assert ready("status").stdout.endswith("[0] idle\n[1] idle\n")
    assert not ready.files_with(TOKEN)


def test_a_dry_run_shows_the_copy_but_not_the_token(cloud):
    cloud.shell.env["HF_TOKEN"] = TOKEN
    result = cloud("--dry-run", "run", "true")
    assert "red:.red_jax_token." in result.stdout and "hf_invented" not in result.stdout
    assert not result.stderr and not cloud.files_with(TOKEN)


@pytest.mark.parametrize("first", [[], ["--dry-run"]])
def test_a_command_that_holds_the_token_is_refused(cloud, first):
    cloud.shell.env["HF_TOKEN"] = TOKEN
    result = cloud(*first, "run", "env", f"HF_TOKEN={TOKEN}", "true", status=1)
    assert "Leave it out" in result.stderr and "hf_invented" not in result.stderr
    assert not result.stdout and not cloud.calls()


@pytest.mark.parametrize("status", [0, 3])
def test_run_deletes_the_machine_at_the_end_if_asked(ready, status):
    words = "bash", "-c", f"exit {status}", BUCKET
    assert "billed" not in ready("run", "--delete", *words, status=status).stderr
    assert ready("status").stdout == "red is ABSENT.\n"


def test_delete_needs_the_machines_name(cloud):
    cloud("create", "v4-8")
    for typed in ("", "y\n"):
        assert "Nothing was deleted" in cloud("delete", typed=typed, status=1).stderr
    assert not cloud.calls("delete")
    cloud("delete", typed="red\n")
    assert cloud("status").stdout == "red is ABSENT.\n"


@pytest.mark.parametrize(
    ("words", "actions"),
    [
        (["create", *SPOT], "list create"),
        (["install"], "list ssh ssh scp ssh ssh"),
        (["run", "true"], "list ssh ssh list ssh delete create scp ssh"),
        (["status"], "list ssh"),
        (["logs"], "list ssh"),
        (["stop"], "list ssh"),
        (["delete"], "delete"),
    ],
)
def test_a_dry_run_prints_its_commands_and_changes_nothing(cloud, words, actions):
    before = set(cloud.shell.folder.rglob("*"))
    result = cloud("--dry-run", *words)
    calls = [shlex.split(line) for line in result.stdout.splitlines() if line[0] != "#"]
    assert [call[4] for call in calls] == actions.split() and not result.stderr
    assert set(cloud.shell.folder.rglob("*")) == before


def test_a_dry_run_prints_what_a_real_one_calls(cloud):
    printed = cloud("--dry-run", "create", *SPOT).stdout.splitlines()
    cloud("create", *SPOT)
    assert [shlex.split(line)[1:] for line in printed] == cloud.calls()[:2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["create", "--spot"], "Name a type"),
        (["create", "v5e-8"], "v5e is v5litepod"),
        (["create", "v4-8", "--dry-run"], "--dry-run goes first"),
        (["delete", "--dry-run"], "--dry-run goes first"),
        (["run"], "Name a command"),
        (["run", "--restarts=many", "true"], "whole number"),
        (["run", "--delete", "train", "--workdir=runs/a"], "delete the results too"),
    ],
)
def test_a_mistake_is_refused_before_any_call(cloud, words, message):
    assert message in cloud(*words, status=1).stderr
    assert not cloud.calls()


def test_a_missing_setting_or_gcloud_is_named(cloud):
    (cloud.shell.bin / "gcloud").unlink()
    assert "gcloud is not installed" in cloud("status", status=1).stderr
    del cloud.shell.env["TPU_ZONE"]
    assert "Set TPU_ZONE" in cloud("status", status=1).stderr
