import os
import platform
import subprocess
import sys

import pytest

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
