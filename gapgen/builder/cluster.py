"""The worker pool of a build: local processes, or a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import cloudpickle

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.executors import WorkerPool, open_process_pool
from gapgen.utils.progress import logger

_CONNECT_TIMEOUT_SECONDS = 10
# A cluster's workers may join one by one, so tasks are queued for at least this many.
_MIN_ASSUMED_WORKERS = 64


def open_worker_pool(
    workers: int | None, scheduler: str | None
) -> AbstractContextManager[WorkerPool]:
    """Open the Dask cluster at the address `scheduler`, or else `workers` local processes."""
    if not scheduler:
        return open_process_pool(workers)
    if workers is not None:
        raise UsageError(
            f"--workers cannot be combined with --scheduler, got --workers {workers}. "
            "The cluster determines the number of workers."
        )
    return _open_dask_pool(scheduler)


@contextmanager
def _open_dask_pool(address: str) -> Iterator[WorkerPool]:
    try:
        import distributed
    except ImportError:
        raise GapgenError('--scheduler requires Dask: pip install "gapgen[dask]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GapgenError(f"Cannot connect to the Dask scheduler at {address}: {error}") from None
    with client:
        thread_count = sum(client.nthreads().values())
        if not thread_count:
            logger.info("Waiting for workers to join the Dask scheduler.")
        executor = client.get_executor(pure=False)
        try:
            yield _CloudpicklePool(executor, max(thread_count, _MIN_ASSUMED_WORKERS))
        except (distributed.KilledWorker, CancelledError) as error:
            raise GapgenError(
                f"The cluster lost a task ({type(error).__name__}). Run the same command to resume."
            ) from None


class _CloudpicklePool(WorkerPool):
    """Serialises tasks with cloudpickle, because Dask would send a user's class by name only."""

    def map[T, R](self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        pickled_calls = (cloudpickle.dumps(partial(function, task)) for task in tasks)
        return super().map(_run_pickled_call, pickled_calls)


def _run_pickled_call(pickled_call: bytes) -> Any:
    return cloudpickle.loads(pickled_call)()
