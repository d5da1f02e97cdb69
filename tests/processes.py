"""Our commands as real processes, which a test can watch and signal."""

import os
import pathlib
import subprocess
import sys
import time

ROOT = pathlib.Path(__file__).parents[1]
# Enough for each stage to run. That they learn is shown in tasks/.
BRIEF = [
    "--config.emobert.train.max_steps=8",
    "--config.epitome.train.max_steps=30",
    "--config.predictor.train.max_steps=8",
]
TINY = ["--config=configs/epimeed_plus.py:tiny", *BRIEF]
_PATIENCE_SECONDS = 900


def killed_at(function, module, *words):
    """Runs a command, which gets SIGKILL when it calls `function`, given as `module:name`."""
    owner, name = function.split(":")
    program = (
        f"import os, runpy, {owner}\n"
        f"{owner}.{name} = lambda *_, **__: os.kill(os.getpid(), 9)\n"
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    words = [sys.executable, "-c", program, *map(str, words)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    result = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == -9, result.stderr


class Process(subprocess.Popen):
    """Its `gs://` is the stand-in bucket."""

    def __init__(self, words, variables, log):
        self._log = log
        with log.open("w") as file:
            super().__init__(
                [sys.executable, "-m", "tests.bucket", *map(str, words)],
                cwd=ROOT,
                env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables,
                stdout=subprocess.DEVNULL,
                stderr=file,
            )

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            assert self.poll() is None and time.monotonic() < deadline, self._log.read_text()
            time.sleep(0.02)

    def finish(self, status=0):
        """Returns what it wrote to standard error."""
        self.wait(_PATIENCE_SECONDS)
        log = self._log.read_text()
        assert self.returncode == status and "Traceback" not in log, log
        return log
