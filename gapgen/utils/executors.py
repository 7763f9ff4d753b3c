"""Process and thread pools that return results in task order and leave no worker running."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import cv2
import loky
import psutil

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.interrupts import handle_interrupts
from gapgen.utils.memory import get_available_memory, raise_malloc_thresholds

_BYTES_PER_WORKER = 10**9
_PENDING_TASKS_PER_WORKER = 4
_MAX_DEFAULT_THREADS = 8  # More threads would wait for the single thread that does the I/O.
_PARENT_POLL_SECONDS = 0.2
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # By default loky restarts a worker that grows by 300 MB, which importing torch exceeds.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}


@dataclass(frozen=True)
class WorkerPool:
    """An executor, and the number of tasks that it runs concurrently."""

    executor: Executor | None
    """If None, tasks run in the calling thread."""
    workers: int

    def map[T, R](self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        """Return an iterator of `function(task)` in task order. `tasks` is consumed lazily."""
        executor = self.executor
        if executor is None:
            return map(function, tasks)
        max_pending = _PENDING_TASKS_PER_WORKER * self.workers
        return map_in_order(lambda task: executor.submit(function, task), tasks, max_pending)


def map_in_order[T, R](
    submit_task: Callable[[T], Future[R]], tasks: Iterable[T], max_pending: int
) -> Iterator[R]:
    """Yield the results of `tasks` in order, with at most `max_pending` of them outstanding.

    Unlike `Executor.map(buffersize=...)`, this never cancels a future. If a cancelled future is
    pending, loky's `shutdown(kill_workers=True)` crashes its manager thread with a traceback.

    Raises:
        GapgenError: A worker process died.
    """
    futures = map(submit_task, tasks)
    pending_futures: deque[Future[R]] = deque()
    try:
        pending_futures.extend(islice(futures, max_pending))
        while pending_futures:
            yield pending_futures.popleft().result()
            pending_futures.extend(islice(futures, 1))
    except BrokenExecutor:
        raise GapgenError(
            "A worker died, possibly because it ran out of memory. Run the same command again, "
            "and lower --workers if the error recurs."
        ) from None


@contextmanager
def open_process_pool(workers: int | None = None) -> Iterator[WorkerPool]:
    """Yield a pool of local single-threaded processes, and kill them on exit.

    Args:
        workers: The number of processes. The default is one per core, limited to one per GB of
            available memory. With 1, tasks run in the calling process.
    """
    validate_worker_count(workers)
    if workers is None:
        workers = max(1, min(loky.cpu_count(), get_available_memory() // _BYTES_PER_WORKER))
    with _open_inline_pool() if workers == 1 else _open_loky_pool(workers) as pool:
        yield pool


@contextmanager
def open_thread_pool(workers: int | None = None) -> Iterator[WorkerPool]:
    """Yield a pool of threads, for work that releases the GIL, such as image decoding."""
    validate_worker_count(workers)
    thread_count = workers or min(loky.cpu_count(), _MAX_DEFAULT_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        yield WorkerPool(executor if thread_count > 1 else None, thread_count)


def validate_worker_count(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be at least 1, got {workers}.")


@contextmanager
def _open_inline_pool() -> Iterator[WorkerPool]:
    """Configure the calling process as a worker, and yield a pool that runs tasks in it."""
    previous_thread_count = cv2.getNumThreads()
    _configure_for_rendering()
    try:
        yield WorkerPool(executor=None, workers=1)
    finally:
        cv2.setNumThreads(previous_thread_count)


@contextmanager
def _open_loky_pool(workers: int) -> Iterator[WorkerPool]:
    # Unlike the standard library, loky needs no `if __name__ == "__main__"` in the user's script.
    executor = loky.ProcessPoolExecutor(
        workers, initializer=_initialise_worker, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT
    )
    try:
        with handle_interrupts(signal.SIG_IGN):
            # A trivial task starts the workers, whose imports then overlap the parent's work.
            executor.submit(int)
        yield WorkerPool(executor, workers)
    finally:
        executor.shutdown(kill_workers=True)


def _initialise_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    _configure_for_rendering()
    threading.Thread(target=_exit_when_parent_dies, args=(parent_pid,), daemon=True).start()


def _configure_for_rendering() -> None:
    cv2.setNumThreads(1)
    raise_malloc_thresholds()


def _exit_when_parent_dies(parent_pid: int) -> None:
    try:
        parent = psutil.Process(parent_pid)
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    finally:  # psutil raises NoSuchProcess once the parent has been reaped.
        os._exit(1)
