"""Runs a real llama-server on loopback."""

import contextlib
import json
import os
import pathlib
import re
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any


def call(address: str, path: str, **body: Any) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = json.dumps(body).encode() if body else None
    with direct.open(address + path, data, timeout=120) as response:
        return json.load(response)


@contextlib.contextmanager
def running(file: pathlib.Path, log: pathlib.Path, options: str) -> Iterator[str]:
    """Yields the address of a server that has the GGUF file."""
    words = ["llama-server", "--model", str(file), "--host", "127.0.0.1", "--port", "0"]
    clean = {name: x for name, x in os.environ.items() if not name.startswith("LLAMA_")}
    with log.open("w") as sink:
        server = subprocess.Popen([*words, *options.split()], stdout=sink, stderr=sink, env=clean)
    try:
        deadline = time.monotonic() + 120
        while True:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            if address := re.search(r"http://127\.0\.0\.1:\d+(?=\s)", log.read_text()):
                with contextlib.suppress(urllib.error.URLError):
                    call(address[0], "/health")
                    break
            time.sleep(0.05)
        yield address[0]
    finally:
        server.kill()
        server.wait()
