"""Measurement of time and memory, and Markdown output."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import psutil

type Interface = Literal["command", "Python"]
type TableRow = tuple[object, ...]

BYTES_PER_MEGABYTE = 10**6
PUZZLE_COUNTS = (50, 500)
"""The sizes of the datasets with which the two interfaces are compared."""

_INTERFACES: tuple[Interface, ...] = ("command", "Python")
_MEMORY_POLL_SECONDS = 0.25
_MAX_REPORTED_STDERR_LENGTH = 2000


class ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: int
    """The largest resident set size of any single process."""


@dataclass(frozen=True)
class Operation:
    """A call that can be made through the command line or through Python.

    Attributes:
        title: The row label. Its first word is the name of the command.
        function: The Python function that corresponds to the command.
        arguments: The positional arguments.
        options: The keyword arguments, which are also the command's flags.
    """

    title: str
    function: Callable[..., object]
    arguments: Sequence[Any]
    options: Mapping[str, Any]

    def time_interface(self, interface: Interface) -> float:
        """Run the operation, and return the elapsed seconds."""
        if interface == "Python":
            return time_call(self.function, *self.arguments, **self.options)
        command_name = self.title.split()[0]
        flags = [f"--{name}={value}" for name, value in self.options.items()]
        return run_command(command_name, *self.arguments, *flags).seconds


def time_call(function: Callable[..., object], /, *arguments: Any, **keywords: Any) -> float:
    """Call `function`, and return the elapsed seconds."""
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def run_command(*arguments: object, environment: dict[str, str] | None = None) -> ResourceUsage:
    """Run `gapgen ARGUMENTS` with the additional variables in `environment`."""
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen(
        [sys.executable, "-m", "gapgen", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | (environment or {}),
    )
    while True:
        try:
            _, stderr = process.communicate(timeout=_MEMORY_POLL_SECONDS)
            break
        except subprocess.TimeoutExpired:
            with contextlib.suppress(psutil.Error):  # A process may exit while it is inspected.
                processes = [process, *process.children()]
                peak_bytes = max(peak_bytes, *(member.memory_info().rss for member in processes))
    if process.returncode:
        stderr_tail = stderr.decode()[-_MAX_REPORTED_STDERR_LENGTH:]
        raise RuntimeError(f"gapgen {arguments} exited with {process.returncode}: {stderr_tail}")
    return ResourceUsage(time.perf_counter() - start_time, peak_bytes // BYTES_PER_MEGABYTE)


def compare_interfaces[Size](
    iterate_operations: Callable[[Size, Interface], Iterable[Operation]], sizes: Collection[Size]
) -> None:
    """Print the time of each operation, at each size, as a command and as a Python call.

    Only a command's time includes its imports.
    """
    headings = []
    seconds_by_title = defaultdict(list)
    for size, interface in itertools.product(sizes, _INTERFACES):
        headings.append(f"{size}, {interface}")
        for operation in iterate_operations(size, interface):
            seconds_by_title[operation.title].append(operation.time_interface(interface))
    rows = ((title, *seconds) for title, seconds in seconds_by_title.items())
    print_table("Seconds", *headings, rows=rows)


def print_table(*headings: str, rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table. Each row is printed as soon as `rows` yields it."""
    separators = ["---"] * len(headings)
    for row in itertools.chain([headings, separators], rows):
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
