"""Memory limits of the current job, and allocator tuning for rendering."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import loky
import numpy as np
import psutil

_MEBIBYTE = 2**20
_CGROUP_LIMIT_PATHS = [
    Path("/sys/fs/cgroup/memory.max"),  # cgroup v2
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),  # cgroup v1
]
# glibc adjusts its thresholds only for freed blocks of at most 32 MiB.
_MALLOC_THRESHOLD_BYTES = 30 * _MEBIBYTE


def get_available_memory() -> int:
    """Return the free memory in bytes, capped by the cgroup's limit and by SLURM's."""
    limits = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # The file is absent, or contains "max".
            limits.append(int(path.read_text()))
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * _MEBIBYTE)
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_CPU"]) * loky.cpu_count() * _MEBIBYTE)
    return min(limit for limit in limits if limit > 0)  # In SLURM, 0 means no limit.


@cache
def raise_malloc_thresholds() -> None:
    """Make glibc's malloc reuse freed arrays. Only the first call in a process does anything.

    By default, glibc returns each puzzle's working arrays to the operating system, and the
    resulting page faults cost up to 20% of the rendering time. Freeing one large block raises its
    dynamic mmap and trim thresholds (see mallopt(3)), so that smaller blocks stay on the heap.
    The block is never written, so it uses no physical memory.
    """
    np.empty(_MALLOC_THRESHOLD_BYTES, np.uint8)
