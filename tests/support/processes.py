"""Running the gapgen command in a subprocess, and pausing a build at a known point."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

PAUSE_EFFECT = "tests.support.processes:pause_build"
_REPOSITORY_ROOT = Path(__file__).parents[2]
_PAUSED_OUTPUT_VARIABLE = "GAPGEN_TEST_PAUSED_OUTPUT"
_SHARDS_BEFORE_PAUSE = 2
_POLL_INTERVAL_SECONDS = 0.005


def start_process(*arguments, **popen_options):
    """Start `gapgen ARGUMENTS` in the repository root, where `PAUSE_EFFECT` is importable."""
    return psutil.Popen(
        [sys.executable, "-m", "gapgen", *map(str, arguments)],
        cwd=_REPOSITORY_ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **popen_options,
    )


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} seconds"
        time.sleep(_POLL_INTERVAL_SECONDS)


def get_worker_processes(process):
    with contextlib.suppress(psutil.Error):
        return [child for child in process.children() if "LokyProcess" in " ".join(child.cmdline())]
    return []


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def enable_pause(output_directory, monkeypatch):
    """Make a build with `PAUSE_EFFECT` block after its first shards, until this context exits.

    It applies to the worker processes that start inside the context.
    """
    monkeypatch.setenv(_PAUSED_OUTPUT_VARIABLE, str(output_directory))
    flag_path = output_directory.with_suffix(".pause")
    flag_path.touch()
    try:
        yield
    finally:
        flag_path.unlink()


def is_build_paused(output_directory):
    shard_markers = list(output_directory.with_suffix(".unfinished").glob(".work/done/*.json"))
    flag_path = output_directory.with_suffix(".pause")
    return flag_path.exists() and len(shard_markers) >= _SHARDS_BEFORE_PAUSE


def pause_build(piece, rng):
    """An effect that returns `piece` unchanged, and blocks while the build is paused."""
    if output_directory := os.environ.get(_PAUSED_OUTPUT_VARIABLE):
        wait_until(lambda: not is_build_paused(Path(output_directory)))
    return piece
