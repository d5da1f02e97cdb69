import shutil

import pytest

from benchmarks.llama_server import call, running

__all__ = ["call", "needed", "running"]

needed = pytest.mark.skipif(
    not shutil.which("llama-server"),
    reason="llama-server is not on PATH, so nothing is tested against it. See docs/export.md.",
)
