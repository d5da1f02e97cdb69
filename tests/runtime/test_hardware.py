import os
import platform
import subprocess
import sys

import jax
import pytest

from red_jax.runtime import hardware, tracing_cache
from red_jax.system import machine

# The block is never written to, so it takes address space and no memory.
FREE_THREE_GIGABYTES = """
import ctypes
from red_jax.runtime import hardware

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
hardware.keep_freed_memory()
end = lambda: libc.sbrk(ctypes.c_ssize_t(0))
before = end()
libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(3 << 30))))
print(round((end() - before) / 2**30))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
def test_a_freed_block_as_large_as_a_steps_scratch_space_stays_on_the_heap():
    output = subprocess.check_output([sys.executable, "-c", FREE_THREE_GIGABYTES], text=True)
    assert int(output) == 3


COMPILE_ONE_PROGRAM = """
import jax
from red_jax.runtime import hardware

hardware.prepare_process()
jax.monitoring.register_event_listener(print)
jax.jit(jax.numpy.sin)(1.0)
"""


def test_a_command_loads_a_cached_program_without_logging_errors(tmp_path):
    environment = os.environ | {"RED_JAX_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    for _ in range(2):
        command = [sys.executable, "-c", COMPILE_ONE_PROGRAM]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "/jax/compilation_cache/cache_hits" in result.stdout
    assert result.stderr == ""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
def test_for_a_large_model_such_a_block_never_joins_the_heap():
    program = FREE_THREE_GIGABYTES.replace("\nend =", "\nhardware.return_freed_memory()\nend =")
    assert int(subprocess.check_output([sys.executable, "-c", program], text=True)) == 0


@pytest.mark.parametrize(("backend", "cached"), [("gpu", False), ("tpu", True)])
def test_the_first_of_several_gpu_processes_uses_no_compilation_cache_either(
    monkeypatch, backend, cached
):
    changed = {}
    monkeypatch.setattr(jax.config, "update", changed.__setitem__)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(machine, "has_accelerator", lambda: True)
    monkeypatch.setattr(tracing_cache, "enable", lambda folder: None)
    hardware.prepare_process()
    assert changed.get("jax_enable_compilation_cache", True) == cached


@pytest.mark.parametrize(
    "message",
    [
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.",
        "RESOURCE_EXHAUSTED: XLA:TPU compile error. Ran out of memory in memory space hbm.",
        "RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 2.00G.",
        "RESOURCE_EXHAUSTED: Attempting to reserve 9.1G at the bottom of memory.",
    ],
)
def test_each_way_that_a_device_runs_out_of_memory_gets_our_advice(message):
    program = f"from red_jax import cli\ndef main(_): raise ValueError({message!r})\ncli.run(main)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.startswith("error: A device ran out of memory")
