"""Single-threaded BLAS, because the rounding of a parallel sum depends on the thread count."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run the block's matrix products on one thread.

    This runs for each piece, and threadpoolctl's own `limit` takes 0.2 ms to inspect the libraries.
    """
    thread_counts = [(library, library.num_threads) for library in _find_blas_libraries()]
    for library, _ in thread_counts:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, thread_count in thread_counts:
            library.set_num_threads(thread_count)


@cache
def _find_blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
