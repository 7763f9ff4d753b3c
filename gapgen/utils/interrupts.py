"""Temporary SIGINT handlers, which protect the start-up of threads and processes from Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def handle_interrupts(
    handler: Callable[[int, FrameType | None], object] | signal.Handlers,
) -> Iterator[None]:
    """Install `handler` for SIGINT during the block, if this is the main thread.

    Child processes that start in the block inherit `signal.SIG_IGN`.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        # The previous handler is None if it was not installed from Python.
        signal.signal(
            signal.SIGINT, signal.SIG_DFL if previous_handler is None else previous_handler
        )


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay a SIGINT that arrives during the block until the block ends."""
    received_signals: list[int] = []
    with handle_interrupts(lambda signal_number, _: received_signals.append(signal_number)):
        yield
    if received_signals:
        signal.raise_signal(signal.SIGINT)
