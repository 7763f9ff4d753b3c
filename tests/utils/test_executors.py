"""Pools return results in task order, and consume their tasks lazily."""

from concurrent.futures import BrokenExecutor, Future
from itertools import count

import pytest

from gapgen.errors import GapgenError
from gapgen.utils.executors import map_in_order, open_process_pool, open_thread_pool
from gapgen.utils.memory import raise_malloc_thresholds


def test_map_returns_results_in_task_order():
    with open_thread_pool(2) as pool:
        assert list(pool.map(str, range(50))) == [str(number) for number in range(50)]


def test_map_consumes_four_tasks_per_worker_before_the_first_result():
    tasks = count()
    with open_thread_pool(2) as pool:
        assert next(pool.map(str, tasks)) == "0"
    assert next(tasks) == 8


def test_dead_worker_is_reported_and_pending_futures_are_not_cancelled():
    failed_future = Future()
    failed_future.set_exception(BrokenExecutor())
    pending_future = Future()
    futures = [failed_future, pending_future]

    with pytest.raises(GapgenError, match="A worker died"):
        list(map_in_order(futures.__getitem__, range(2), max_pending=2))

    assert not pending_future.cancelled()


def test_single_process_pool_raises_the_malloc_thresholds():
    raise_malloc_thresholds.cache_clear()
    with open_process_pool(1):
        assert raise_malloc_thresholds.cache_info().misses == 1
