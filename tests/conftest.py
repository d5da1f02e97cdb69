import os
import subprocess
import sys

import jax
import pytest

from tests import bucket, processes

pytest_plugins = ["tests.browsing"]

jax.config.update("jax_num_cpu_devices", 8)


def pytest_configure(config):
    # Toy models spend their time in the compiler's last stages. The parity tests leave them on.
    if config.option.markexpr != "parity":
        quick = [
            "--xla_backend_optimization_level=0",
            "--xla_cpu_parallel_codegen_split_count=1",
            "--xla_cpu_use_fusion_emitters=false",
        ]
        os.environ.setdefault("XLA_FLAGS", " ".join(quick))


@pytest.fixture(scope="session", autouse=True)
def _isolated(request, tmp_path_factory):
    """Gives the tests a cache of their own and, but for the parity tests, no network."""
    with pytest.MonkeyPatch.context() as patch:
        cache = tmp_path_factory.mktemp("cache")
        patch.setenv("RED_JAX_CACHE", str(cache))
        patch.setenv("RED_JAX_DOWNLOADS", str(tmp_path_factory.mktemp("downloads")))
        patch.setenv(bucket.VARIABLE, str(tmp_path_factory.mktemp("bucket")))
        if request.config.option.markexpr != "parity":
            patch.setenv("HF_HUB_OFFLINE", "1")
            patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
            # Results must not depend on which encoders this machine has downloaded.
            patch.setenv("HF_HUB_CACHE", str(cache / "hub"))
            patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache / "hub"))
        yield cache


@pytest.fixture(scope="session")
def command(_isolated):
    """Runs one of our commands as a user would, in a process of its own."""

    def run(name, *flags, status=0):
        words = [sys.executable, "-m", f"red_jax.{name}", *map(str, flags)]
        options = {
            "cwd": processes.ROOT,
            "env": os.environ | {"JAX_PLATFORMS": "cpu"},
            "encoding": "utf-8",
        }
        result = subprocess.run(words, capture_output=True, timeout=600, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture
def start(tmp_path_factory):
    """Starts a command. Keywords are environment variables. It ends with the test at the latest."""
    started = []

    def run(*words, **variables):
        started.append(processes.Process(words, variables, tmp_path_factory.mktemp("log") / "log"))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def train(command):
    def run(workdir, *flags, config="configs/epimeed_plus.py:tiny", **options):
        return command(
            "train",
            f"--config={config}",
            f"--workdir={workdir}",
            *processes.BRIEF,
            *flags,
            **options,
        )

    return run


@pytest.fixture(scope="session")
def first_run(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "epimeed_plus"
    return folder, train(folder, "--config.train.max_steps=60")


@pytest.fixture(scope="session")
def workdir(first_run):
    """A finished run of EPIMEED+ at tiny size. Tests must not change it."""
    return first_run[0]
