"""The checks of `python -m red_jax.check`, on a generator with random weights and examples."""

import contextlib
import functools
import platform
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from red_jax import errors
from red_jax.checkpoints import store
from red_jax.config import recipes, settings
from red_jax.decoding import responses
from red_jax.decoding.rules import Rules
from red_jax.features import examples, packing
from red_jax.models.architecture import Architecture
from red_jax.models.generator import Generator
from red_jax.models.inputs import Params
from red_jax.pipeline import workdir
from red_jax.runtime import hardware as hardware_lib
from red_jax.runtime import hosts, sharding
from red_jax.runtime.hardware import Hardware
from red_jax.system import folders, provenance
from red_jax.tasks.generation import GeneratorTask
from red_jax.training import loader, step, throughput

_SIZES = Architecture(
    vocabulary=4000, positions=32, width=300, heads=6, hidden=1200, layers=1, decoder_layers=1,
    dropout=0.1, label_embedding=True, communication_embedding=True,
)  # fmt: skip
_START, _END = 0, 2
_BATCH = 32
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}  # Of a norm, relative to the CPU's in float32.
_TIMED_STEPS = 10


class _MismatchError(Exception):
    """A check ran, and its result is wrong."""


def run(address: str | None, show: Callable[[str], None]) -> bool:
    """Runs every check on every host. `address` is a work folder that they share."""
    facts = provenance.environment()
    show(f"red_jax {facts['red_jax']}, Python {facts['python']} on {platform.platform()}")
    show(", ".join(f"{name} {version}" for name, version in facts["libraries"].items()))
    show(f"{jax.device_count()} x {jax.devices()[0].device_kind}, on {hosts.count()} host(s)")
    checks: dict[str, Callable[[], str]] = {
        "compiler": _compiler,
        "update in float32": functools.partial(_update, "float32"),
        "update in bfloat16": functools.partial(_update, "bfloat16"),
        "beam search": _search,
        "work folder and sharded checkpoint": functools.partial(_checkpoint, address),
    }
    passed = True
    for name, check in checks.items():
        try:
            outcome = True, check()
        except _MismatchError as error:
            outcome = False, str(error)
        outcomes = hosts.all_gather(outcome)
        failures = [f"host {n}: {note}" for n, (good, note) in enumerate(outcomes) if not good]
        show(f"FAIL  {name}: {'; '.join(failures)}" if failures else f"ok    {name}: {outcome[1]}")
        passed &= not failures
    show(f"speed {_speed()}")
    show("All is well." if passed else "Something is wrong. Please report all of the above.")
    return passed


def _compiler() -> str:
    """jaxlib 0.10.2 gets this wrong on a CPU (jax-ml/jax#39103)."""
    x_N3 = np.random.default_rng(0).random((32769, 3), np.float32)
    with jax.default_matmul_precision("highest"):
        found_N = jax.jit(jax.vmap(lambda row: ((jax.numpy.eye(3) @ row) ** 2).sum()))(x_N3)
    return _compare(found_N, (x_N3**2).sum(axis=1), 1e-5)


def _update(precision: settings.Precision) -> str:
    """After one update, Adam's moments are the gradient, which is compared along with the loss."""
    found, expected = _first_update(_all_devices(precision)), _first_update(_cpu())
    _compare(found[0], expected[0], _TOLERANCE[precision])
    return _compare(found[1], expected[1], _TOLERANCE[precision])


def _search() -> str:
    """Compares the beams' scores, since rounding may swap two beams that are nearly tied."""
    hardware = hardware_lib.detect("float32")
    rows = hardware.devices
    contexts = packing.one_to_a_row(_examples(rows), _SIZES.positions)
    controls = np.ones(rows, np.int32), np.ones(rows, np.int32), np.zeros(rows, np.uint32)
    rules = Rules(_START, _END, 8, 1, 4, (_START,))

    def scores(hardware: Hardware) -> jax.Array:
        search = functools.partial(
            responses.write, _task(hardware).module, rules, settings.Decoding(beam_size=4)
        )
        request = responses.Request(contexts, *controls)
        return hardware.data_parallel(search)(hardware.replicate(_params()), request).scores_BK

    return _compare(scores(hardware), scores(_cpu()), _TOLERANCE["float32"])


def _checkpoint(address: str | None) -> str:
    if address is None and hosts.count() > 1:
        return "NOT TESTED, since there is no --workdir that the hosts share"
    hardware = _all_devices("float32")
    with contextlib.ExitStack() as stack:
        parent = address or stack.enter_context(tempfile.TemporaryDirectory())
        name = hosts.from_leader(lambda: f"check-{uuid.uuid4().hex[:8]}")
        folder = folders.at(f"{parent.rstrip('/')}/{name}")
        if hosts.is_leader():
            stack.callback(folder.delete)
            stack.enter_context(folder.hold(lambda: None))
        workdir.check_shared(folder, "the work folder", "--workdir")
        with contextlib.closing(store.BackgroundWriter(folder.push)) as background:
            writer = store.CheckpointStore(folder.path / "checkpoints", background, folder)
            writer.save_shards(1, sharding.shard(_params(), hardware), {"step": 1})
        hosts.all_gather(None)
        fresh = folders.at(str(folder))  # It holds none of the files that this host wrote.
        hosts.from_leader(fresh.pull)
        restored = store.CheckpointStore(fresh.path / "checkpoints", None, fresh).newest_arrays(
            _params()
        )
    _compare(restored, _params(), 0)
    return f"{hardware.devices} shard(s) saved and restored in {address or 'a temporary folder'}"


def _speed() -> str:
    hardware = hardware_lib.detect(devices=jax.devices())
    batch = _BATCH * hardware.devices * (16 if hardware.static_shapes else 1)
    state, train_step, source = _trainer(hardware, batch)
    for number, update in enumerate(source.updates(range(1 + _TIMED_STEPS))):
        state, _ = train_step(state, update)
        if number == 0:  # It compiles.
            jax.block_until_ready(state)
            started = time.monotonic()
    jax.block_until_ready(state)
    tokens, seconds = source.tokens(range(1, 1 + _TIMED_STEPS)), time.monotonic() - started
    rates = throughput.figures(_task(hardware), hardware, tokens, seconds)
    share = f", {rates['share_of_peak']:.1%} of the peak rate" if "share_of_peak" in rates else ""
    return (
        f"{rates['tokens_per_second']:,.0f} tokens a second{share}, training a generator of 1 + 1 "
        f"layers in {np.dtype(hardware.dtype).name}"
    )


def _compare(found: Any, expected: Any, tolerance: float) -> str:
    a, b = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(t)]) for t in (found, expected))
    error = float(np.linalg.norm(a - b) / np.linalg.norm(b))
    if not error <= tolerance:
        raise _MismatchError(f"relative error {error:.1e}, above {tolerance:g}")
    return f"relative error {error:.1e}"


def _all_devices(precision: settings.Precision) -> Hardware:
    return hardware_lib.detect(precision, jax.devices(), settings.Mesh(fsdp=jax.device_count()))


def _cpu() -> Hardware:
    try:
        return hardware_lib.detect("float32", jax.local_devices(backend="cpu")[:1])
    except RuntimeError as error:
        raise errors.UserError("The check needs the CPU too. Add cpu to JAX_PLATFORMS.") from error


def _task(hardware: Hardware) -> GeneratorTask:
    return GeneratorTask(Generator(_SIZES, hardware.dtype, _START, _END), chunk=hardware.loss_chunk)


@functools.cache
def _params() -> Params:
    rng = np.random.default_rng(0)
    return jax.tree.map_with_path(
        lambda path, x: rng.normal(path[-1].key == "scale", 0.05, x.shape).astype(np.float32),
        Generator(_SIZES).param_shapes(),
    )


def _examples(count: int) -> examples.Examples:
    rng = np.random.default_rng(0)

    def text() -> np.ndarray:
        tokens = np.zeros(rng.integers(8, _SIZES.positions), examples.TOKEN)
        tokens["id"] = [*rng.integers(_END + 1, _SIZES.vocabulary, len(tokens) - 1), _END]
        return tokens

    return examples.stack([examples.Example(text(), text()) for _ in range(count)])


def _trainer(
    hardware: Hardware, batch: int
) -> tuple[step.State, Callable[..., Any], loader.BatchLoader]:
    task = _task(hardware)
    schedule = recipes.complete(settings.Train(), recipes.Recipe(batch, 1e-3, epochs=20), batch)
    return (
        step.sharded_initial_state(task, schedule, hardware, _params()),
        step.make_step(task, schedule, hardware),
        loader.BatchLoader(task, _examples(batch), schedule, hardware),
    )


@functools.cache
def _first_update(hardware: Hardware) -> tuple[Any, Params]:
    state, train_step, source = _trainer(hardware, _BATCH)
    state, metrics = train_step(state, next(source.updates(range(1))))
    moments = optax.tree.get(state.optimizer, "mu")
    return jax.device_get(metrics), sharding.to_host(moments, _params())
