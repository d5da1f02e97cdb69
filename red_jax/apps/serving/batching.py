"""Dynamic batching: runs the model on one thread, and batches the requests that are waiting."""

import concurrent.futures
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# Takes a list of inputs and keywords, and returns a result for each input.
Work = Callable[..., Sequence[Any]]


class _Job(NamedTuple):
    work: Work
    options: dict[str, Any]
    item: Any
    result: concurrent.futures.Future[Any]


class Batcher:
    """Batches the requests that arrived during the previous batch, without waiting for more."""

    def __init__(self, batch_size: int, max_waiting: int) -> None:
        self._batch_size, self._max_waiting = batch_size, max_waiting
        self._waiting: list[_Job] = []
        self._is_working = False
        self._lock = threading.Lock()
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "model")

    def submit(self, work: Work, item: Any, **options: Any) -> concurrent.futures.Future[Any]:
        """Returns a future of `work([item], **options)[0]`, or raises `queue.Full`."""
        job = _Job(work, options, item, concurrent.futures.Future())
        with self._lock:
            self._waiting = [one for one in self._waiting if not one.result.cancelled()]
            if len(self._waiting) >= self._max_waiting:
                raise queue.Full
            self._waiting.append(job)
            if not self._is_working:
                self._is_working = True
                self._thread.submit(self._work)
        return job.result

    def _work(self) -> None:
        while batch := self._take():
            if wanted := [job for job in batch if job.result.set_running_or_notify_cancel()]:
                _run(wanted)

    def _take(self) -> list[_Job]:
        """Dequeues a batch: the oldest job, and others with the same function and options."""
        batch: list[_Job] = []
        rest: list[_Job] = []
        with self._lock:
            for job in self._waiting:
                alike = not batch or (job.work, job.options) == (batch[0].work, batch[0].options)
                (batch if alike and len(batch) < self._batch_size else rest).append(job)
            self._waiting, self._is_working = rest, bool(batch)
        return batch


def _run(batch: Sequence[_Job]) -> None:
    try:
        results = batch[0].work([job.item for job in batch], **batch[0].options)
        answered = list(zip(batch, results, strict=True))
    except Exception as error:
        if len(batch) == 1:
            batch[0].result.set_exception(error)
        else:  # One bad request must not fail the rest of its batch.
            for job in batch:
                _run([job])
    else:
        for job, result in answered:
            job.result.set_result(result)
