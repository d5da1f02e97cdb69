"""One reply from the included model in int8, against llama.cpp's Q8_0 with its best settings."""

import contextlib
import itertools
import json
import pathlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator

import numpy as np

import red_jax
from benchmarks import llama_server, pytorch, timing
from red_jax import errors
from red_jax.config import settings
from red_jax.corpora import sources
from red_jax.exporting import folder
from red_jax.features import examples
from red_jax.inference.generation import TextGenerator

_PROMPT, _TOKENS = 200, 40
# With operations offloaded, it reads a prompt with its BLAS library.
_SETTINGS = "--flash-attn 0,1 --no-op-offload 0,1 --ubatch-size 64,512"


@contextlib.contextmanager
def benchmark() -> Iterator[timing.Benchmark]:
    """Both sides decode greedily, and keep no cache of the prompt."""
    if not shutil.which("llama-server"):
        raise errors.UserError("Put llama.cpp's programs on the PATH, or leave this out of --only.")
    with tempfile.TemporaryDirectory() as scratch:
        exported = pathlib.Path(folder.write("included", f"{scratch}/exported", "gguf"))
        file = exported / "q8.gguf"
        _run("llama-quantize", exported / "model.gguf", file, "Q8_0")
        _refuse_slow_build(file)
        options = _best_options(file)
        print(f"llama-server {options}", flush=True)

        network = red_jax.load(precision="int8").network("generator")
        text = " ".join(d.turns[0].text for d in itertools.islice(sources.read("starter"), 100))
        context = np.zeros(_PROMPT, examples.TOKEN)
        context["id"] = network.part.tokenizer.encode([text])[0].ids[:_PROMPT]
        ours = TextGenerator(network)
        how = settings.Decoding(beam_size=1, min_length=_TOKENS, max_length=_TOKENS)
        asked = {"prompt": context["id"].tolist(), "n_predict": _TOKENS, "ignore_eos": True}
        asked |= {"temperature": 0, "cache_prompt": False}

        with llama_server.running(file, exported / "server.log", options) as address:

            def theirs() -> None:
                counts = llama_server.call(address, "/completion", **asked)["timings"]
                assert (counts["prompt_n"], counts["predicted_n"]) == (_PROMPT, _TOKENS)

            runs = {timing.OURS: lambda: ours.generate([examples.Example(context)], how)}
            size = file.stat().st_size  # About a byte for each weight.
            work = 2 * size * (_PROMPT + _TOKENS), runs | {"llama.cpp": theirs}, size * _TOKENS
            yield timing.Benchmark("reply", "replies", 1, *work)


def _refuse_slow_build(file: pathlib.Path) -> None:
    """A build for any x86 processor, as conda-forge's is, would make a poor baseline."""
    log = file.with_name("features.log")
    with llama_server.running(file, log, "--ctx-size 512 --verbosity 4"):
        features = re.findall(r"CPU : (.*)", log.read_text())[0]
    print(f"llama.cpp uses {features}", flush=True)
    if "SSE3" in features and "AVX2" not in features:
        raise errors.UserError("This llama.cpp has no AVX2. Build it with -DGGML_NATIVE=ON.")


def _best_options(file: pathlib.Path) -> str:
    work = f"-p 0 -n 0 -pg {_PROMPT},{_TOKENS} -r 1 -o json --threads {pytorch.THREADS}"
    tried = json.loads(_run("llama-bench", "-m", file, *work.split(), *_SETTINGS.split()))
    best = min(tried, key=lambda one: one["avg_ns"])
    return (
        f"--threads {best['n_threads']} --ubatch-size {best['n_ubatch']} --ctx-size 512 "
        f"--parallel 1 --flash-attn {'on' if best['flash_attn'] else 'off'}"
        + " --no-op-offload"
        * bool(best["no_op_offload"])
    )


def _run(*words: str | pathlib.Path) -> str:
    return subprocess.run(words, check=True, capture_output=True, encoding="utf-8").stdout
