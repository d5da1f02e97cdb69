"""The training loop: updates, validation, early stopping, checkpoints and resuming."""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Callable, Generator

import jax

from red_jax.checkpoints import store
from red_jax.runtime import hosts, sharding
from red_jax.runtime.sharding import FSDP
from red_jax.system import folders, progress
from red_jax.training import loader, metrics_log, preemption, throughput, validation
from red_jax.training import step as step_lib
from red_jax.training.job import Job

_LOG = logging.getLogger(__name__)
_PROFILED_STEPS = range(2, 5)  # Counted from the start of this process, after compilation.


def train(job: Job) -> None:
    """Trains from the newest checkpoint, if there is one, to the last step or an early stop."""
    shared = job.shared or folders.Folder(job.folder)
    # One queue for both stores, so no checkpoint gets ahead of the best weights that it implies.
    with contextlib.closing(store.BackgroundWriter(shared.push)) as background:
        latest = store.CheckpointStore(job.folder / "checkpoints", background, shared)
        state = _restored_or_new(job, latest)
        start, best = int(state.step), validation.BestWeights(job, background)
        if start and best.facts is None:  # Someone has deleted them.
            best.keep_if_best(start, state.params)
        if start >= job.schedule.max_steps:
            _LOG.info("%s: already trained, to step %d.", job.name, start)
            return
        best.drop_provisional()
        if best.out_of_patience(start):
            _LOG.info("%s: stopped early at step %d; more patience would go on.", job.name, start)
            return
        if start:
            _LOG.info("%s: resuming from step %d.", job.name, start)

        def save(step: int, state: step_lib.State) -> None:
            stored = state._replace(params=job.to_store(state.params))
            if job.hardware.mesh.shape[FSDP] > 1:
                latest.save_shards(step, stored, {"step": step})
            else:
                whole = jax.tree.map(lambda x: x.addressable_data(0), stored)
                latest.save(step, whole, {"step": step})

        with preemption.watch() as preempted:
            stopped_at = _run(job, start, state, best, save, preempted)
            background.wait()
    hosts.all_gather(None)  # No host goes on, or ends, before the leader's files are complete.
    if stopped_at:
        _LOG.info("%s: told to end; saved step %d. The same command resumes.", job.name, stopped_at)
        sys.exit(preemption.EXIT_STATUS)


def _restored_or_new(job: Job, latest: store.CheckpointStore) -> step_lib.State:
    begin = functools.partial(step_lib.initial_state, job.task, job.schedule)
    shapes = jax.eval_shape(begin, job.to_store(job.task.module.param_shapes()))
    state = latest.newest_arrays(shapes)
    if state is None:
        params = job.initial_params()
        return step_lib.sharded_initial_state(job.task, job.schedule, job.hardware, params)
    if job.task.module.frozen_base:
        state = state._replace(params=job.initial_params() | state.params)
    return sharding.shard(state, job.hardware)


def _run(
    job: Job,
    start: int,
    state: step_lib.State,
    best: validation.BestWeights,
    save: Callable[[int, step_lib.State], None],
    preempted: Callable[[], bool],
) -> int | None:
    """Takes the remaining steps. If it is told to end, returns the step that it saved."""
    source = loader.BatchLoader(job.task, job.training, job.schedule, job.hardware)
    schedule, steps = job.schedule, _steps(job, source, start, state)
    with (
        contextlib.closing(metrics_log.MetricsLog(job.folder, start)) as log,
        contextlib.closing(steps),
    ):
        logged_step, logged_at = start, time.monotonic()
        for step, state, metrics in steps:
            saves, last = step % schedule.checkpoint_every == 0, step == schedule.max_steps
            due = last or step % schedule.validate_every == 0
            validates = due or (saves and best.facts is None)  # So that the run can be loaded.
            logs = validates or saves or step == 1 or step % schedule.log_every == 0
            ends = preempted()
            if not (logs or ends):
                continue
            line = {name: float(value) for name, value in metrics.items()}
            job.require_finite(step, line)
            seconds = time.monotonic() - logged_at
            line["examples_per_second"] = (step - logged_step) * schedule.batch_size / seconds
            tokens = source.tokens(range(logged_step, step))
            line |= throughput.figures(job.task, job.hardware, tokens, seconds)
            line["epoch"] = step * schedule.batch_size / job.training.size
            if validates:
                summary = best.keep_if_best(step, state.params)
                line |= {f"validation_{name}": value for name, value in summary.items()}
            if logs:
                log.write(step, line)
            stops = validates and best.out_of_patience(step)
            if saves or stops or ends or last:
                save(step, state)
            if ends:
                return step
            if stops:
                _LOG.info("%s: stopping early, since validation no longer improves.", job.name)
                break
            logged_step, logged_at = step, time.monotonic()
    return None


def _steps(
    job: Job, source: loader.BatchLoader, start: int, state: step_lib.State
) -> Generator[tuple[int, step_lib.State, step_lib.Metrics], None, None]:
    """Yields each step as soon as it is queued. Its state lasts until the next is asked for."""
    schedule = job.schedule
    train_step = step_lib.make_step(job.task, schedule, job.hardware)
    updates = source.updates(range(start, schedule.max_steps))
    shown = progress.meter(job.name, schedule.max_steps, "updates", initial=start)
    with shown, contextlib.ExitStack() as profiler:
        earlier = None
        for step, update in enumerate(updates, start + 1):
            if job.profile and hosts.is_leader() and step - start == _PROFILED_STEPS.start:
                profiler.enter_context(jax.profiler.trace(job.folder / "tensorboard"))
            state, metrics = train_step(state, update)
            # Reading the step before keeps one step queued, so the devices never wait for us.
            if earlier:
                shown.set_postfix_str(f"loss {float(earlier['loss']):.3f}", refresh=False)
            shown.update()
            earlier = metrics
            if not job.hardware.static_shapes:  # On a CPU, a queued step doubles the scratch space.
                jax.block_until_ready(metrics)
            if step - start == _PROFILED_STEPS[-1]:
                jax.block_until_ready(state)
                profiler.close()
            yield step, state, metrics
