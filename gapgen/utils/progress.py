"""Progress bars, the `gapgen` logger, and formatting of quantities for messages."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("gapgen")

_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_FILE_REFRESH_SECONDS = 30
_SECONDS_PER_MINUTE = 60
_SECONDS_PER_HOUR = 3600


def create_progress_bar(
    description: str, total: int | None, unit: str, initial: int = 0
) -> tqdm[Any]:
    """Return a progress bar on standard error. It refreshes rarely unless that is a terminal.

    Args:
        description: The label before the bar.
        total: The number of items, or None if it is unknown.
        unit: The plural name of the items.
        initial: The number of items that an earlier run completed.
    """
    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=f" {unit}",
        smoothing=0,
        file=sys.stderr,
        mininterval=_TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_FILE_REFRESH_SECONDS,
        maxinterval=2 * _LOG_FILE_REFRESH_SECONDS,
    )


def track_progress[T](
    items: Iterable[T], description: str, total: int | None, unit: str
) -> Iterator[T]:
    """Yield `items`, and advance a progress bar after each has been processed."""
    with create_progress_bar(description, total, unit) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()


class _TqdmHandler(logging.Handler):
    """Writes log records to standard error without corrupting an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def configure_console_logging() -> None:
    """Send the `gapgen` logger's records of level INFO and above to standard error only."""
    logger.setLevel(logging.INFO)
    logger.handlers = [_TqdmHandler()]
    logger.propagate = False


def format_counts(counts: Mapping[str, int]) -> str:
    """Return text such as "1,400 train, 300 test"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def format_size(byte_count: float) -> str:
    """Return text such as "1.50GB"."""
    return tqdm.format_sizeof(byte_count, "B")


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded to the largest unit of which it has at least two."""
    if seconds < 2 * _SECONDS_PER_MINUTE:
        return f"{seconds:.0f} seconds"
    if seconds < 2 * _SECONDS_PER_HOUR:
        return f"{seconds / _SECONDS_PER_MINUTE:.0f} minutes"
    return f"{seconds / _SECONDS_PER_HOUR:.0f} hours"
