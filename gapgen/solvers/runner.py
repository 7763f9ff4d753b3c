"""Running a solver on many puzzles: in this process, and in workers if that would be slow."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gapgen.prediction import Solution
from gapgen.solvers.config import SolverConfig
from gapgen.solvers.interface import Solver, Task
from gapgen.utils.executors import WorkerPool, open_process_pool, validate_worker_count

# Workers are started only for more remaining work than this, since each must import torch.
_MIN_PARALLEL_SECONDS = 20.0


class SolverJob(NamedTuple):
    """The arguments of one call of `Solver.solve`."""

    task: Task
    rng: np.random.Generator


class SolverRunner(ExitStack):
    """A context manager that starts a worker pool when it is first needed, and reuses it.

    Args:
        workers: The number of processes, or None to decide from the measured solving time.
    """

    def __init__(self, workers: int | None) -> None:
        validate_worker_count(workers)
        super().__init__()
        self._worker_count = workers
        self._pool: WorkerPool | None = None

    def run_jobs(
        self, config: SolverConfig, solver: Solver, jobs: Iterable[SolverJob], job_count: int
    ) -> Iterator[Solution]:
        """Yield the solution of each job, in order, and identically for any number of workers.

        `solver` is the instance of `config` for this process, which runs at least the first job.
        """
        remaining_jobs = iter(jobs)
        start_time = time.perf_counter()
        # Built-in solvers gain little from threads, and lose much on a busy machine.
        with threadpool_limits(1 if config.is_builtin else None):
            for completed_count, job in enumerate(remaining_jobs, 1):
                yield solver.solve(job.task, job.rng)
                seconds_per_job = (time.perf_counter() - start_time) / completed_count
                remaining_seconds = seconds_per_job * (job_count - completed_count)
                if self._should_use_workers(config, remaining_seconds):
                    if self._pool is None:
                        self._pool = self.enter_context(open_process_pool(self._worker_count))
                    if self._pool.executor:
                        yield from self._pool.map(partial(_run_job, config), remaining_jobs)

    def _should_use_workers(self, config: SolverConfig, remaining_seconds: float) -> bool:
        if self._worker_count is not None:
            return self._worker_count > 1
        # A solver object may have state, and GPU memory is limited, so these need `workers`.
        if not isinstance(config.solver, str) or _is_gpu_device(config.device):
            return False
        return self._pool is not None or remaining_seconds > _MIN_PARALLEL_SECONDS


def _is_gpu_device(device: str) -> bool:
    if device != "auto":
        return device != "cpu"
    torch = sys.modules.get("torch")  # a solver that has not imported torch uses no GPU
    return torch is not None and (torch.cuda.is_available() or torch.backends.mps.is_available())


def _run_job(config: SolverConfig, job: SolverJob) -> Solution:
    """Solve one puzzle in a worker."""
    if isinstance(config.solver, str | type):
        solver = _get_cached_solver(config)
    else:
        solver = config.create_solver()  # an instance may be unhashable, and needs no loading
    return solver.solve(job.task, job.rng)


@lru_cache(maxsize=2)
def _get_cached_solver(config: SolverConfig) -> Solver:
    return config.create_solver()
