"""A stand-in for `gcloud compute tpus`, whose workers are folders under $CLOUD.

It accepts only flags that gcloud's reference lists, and runs each worker's command for real.
Tests steer it through files: `state` has the machine's states to come, one for each listing, of
which the last stays; `granted` replaces the states of a new request; `offline` fails that many
listings; `repeat` sends each remote command twice, as gcloud does when a connection breaks; and a
worker with a file `full` in its home takes no copies. `calls` records the arguments, as gcloud's
own log does.
"""

import json
import os
import pathlib
import shutil
import subprocess
import sys

CLOUD = pathlib.Path(os.environ["CLOUD"])
STATE = CLOUD / "state"
HOMES = [CLOUD / "workers" / str(number) for number in range(2)]
EVERYWHERE = {"project", "zone", "quiet", "format"}
FLAGS = {
    "queued-resources create": {
        *("node-id", "accelerator-type", "runtime-version", "spot", "valid-until-duration"),
        *("service-account", "description"),
    },
    "queued-resources list": set(),
    "queued-resources describe": set(),
    "queued-resources delete": {"force"},
    "tpu-vm ssh": {"worker", "command", "output-directory", "ssh-flag"},
    "tpu-vm scp": {"worker"},
}


def states():
    return STATE.read_text().splitlines() if STATE.exists() else []


def create(names, flags):
    assert not states(), "ALREADY_EXISTS"
    assert {"accelerator-type", "runtime-version"} <= set(flags) and [flags["node-id"]] == names
    for home in HOMES:
        home.mkdir(parents=True)
    granted = CLOUD / "granted"
    STATE.write_text(granted.read_text() if granted.exists() else "WAITING_FOR_RESOURCES\nACTIVE")


def listing(names, flags):
    assert flags["format"] == "value(name.basename(),state.state,state.stateInitiator)"
    offline = CLOUD / "offline"
    if offline.exists() and (left := int(offline.read_text())):
        offline.write_text(str(left - 1))
        sys.exit("ERROR: There was a problem connecting.")
    print(f"{os.environ['TPU_NAME']}-other\tSUSPENDED\tSERVICE")
    if coming := states():
        print(os.environ["TPU_NAME"], *coming[0].split(), sep="\t")
        if coming[1:]:
            STATE.write_text("\n".join(coming[1:]))


def describe(names, flags):
    print("state:", states()[0])


def delete(names, flags):
    allowed = ("SUSPENDED", "FAILED", "ACTIVE") if "force" in flags else ("SUSPENDED", "FAILED")
    assert states()[0].startswith(allowed), "FAILED_PRECONDITION"
    STATE.unlink()
    shutil.rmtree(CLOUD / "workers")


def reachable(flags):
    if states()[:1] != ["ACTIVE"]:
        sys.exit("ERROR: This TPU cannot be connected to.")
    return HOMES if flags["worker"] == "all" else [HOMES[int(flags["worker"])]]


def scp(names, flags):
    """As OpenSSH without -p: only a new file gets its source's mode, less the umask."""
    source = pathlib.Path(names[0])
    mode = source.stat().st_mode & 0o777
    failed = False
    for home in reachable(flags):
        print(f"SCP: Attempting to connect to worker {home.name}...", file=sys.stderr)
        target = home / names[1].partition(":")[2]
        if (home / "full").exists():  # The other workers still get theirs.
            print(f"scp: {target.name}: No space left on device", file=sys.stderr)
            failed = True
            continue
        if not target.exists():
            target.touch(mode)
        target.write_bytes(source.read_bytes())
    sys.exit(int(failed))


def ssh(names, flags):
    """Workers write straight to our own output, and gcloud's narration goes to standard error.

    All connections share our standard input, so what one has read is lost to the rest.
    """
    if "output-directory" in flags:  # As in command_lib/compute/tpus/tpu_vm/ssh.py.
        sys.exit("ERROR: Unable to write file [None/0.log]: No such file or directory")
    repeats = (CLOUD / "repeat").exists()
    statuses = []
    for home in reachable(flags) * (1 + repeats):
        print(f"SSH: Attempting to connect to worker {home.name}...", file=sys.stderr)
        environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
        shell = subprocess.run(["bash", "-c", flags["command"]], cwd=home, env=environment)
        statuses.append(shell.returncode)
    sys.exit(next(filter(None, statuses), 0))


def main(words):
    with (CLOUD / "calls").open("a") as calls:
        print(json.dumps(words), file=calls)
    assert words[:2] == ["compute", "tpus"]
    os.umask(0o022)  # The workers', whatever the caller's is.
    names = [word for word in words[4:] if not word.startswith("--")]
    flags = dict(word[2:].partition("=")[::2] for word in words[4:] if word.startswith("--"))
    assert {"project", "zone"} <= set(flags) <= FLAGS[" ".join(words[2:4])] | EVERYWHERE, flags
    actions = {action.__name__: action for action in (create, describe, delete, scp, ssh)}
    (actions | {"list": listing})[words[3]](names, flags)


if __name__ == "__main__":
    main(sys.argv[1:])
