"""Builds in real processes: signals, resource limits, worker pools and a Dask cluster."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import gapgen
from tests.support.factories import read_directory_contents
from tests.support.processes import (
    PAUSE_EFFECT,
    enable_pause,
    get_worker_processes,
    has_exited,
    is_build_paused,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals and limits")

SETTINGS = {"grid": 2, "piece_size": 24, "per_image": 3, "shapes": "square", "effect": PAUSE_EFFECT}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]

SCRIPT_WITHOUT_MAIN_GUARD = """
import sys
import gapgen

gapgen.build(source=sys.argv[1], out="dataset", grid=3, piece_size=32, per_image=2, workers=2)
"""

SCRIPT_INTERRUPTED_AT_EVENT_LOOP_START = """
import os, signal, sys, time
import anyio.from_thread
from gapgen.cli import main

run_eventloop = anyio.from_thread.run_eventloop

def interrupt_and_run_eventloop(*arguments, **options):
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)
    run_eventloop(*arguments, **options)

signal.signal(signal.SIGINT, signal.default_int_handler)
anyio.from_thread.run_eventloop = interrupt_and_run_eventloop
sys.exit(main(["harvest", "--n=7", "--workers=1"]))
"""


def build_in_this_process(source, output_directory):
    summary = gapgen.build(source=source, out=output_directory, workers=1, **SETTINGS)
    return read_directory_contents(summary.path)


def start_build_process(source, output_directory, worker_count, **popen_options):
    flags = [f"--source={source}", f"--out={output_directory}", f"--workers={worker_count}"]
    return start_process("build", *flags, *FLAGS, **popen_options)


@pytest.fixture(scope="module")
def expected_contents(image_directory, tmp_path_factory):
    return build_in_this_process(image_directory, tmp_path_factory.mktemp("expected") / "dataset")


@pytest.mark.parametrize(
    ("failure", "expected_exit_code"),
    [("interrupt", 130), ("kill driver", -9), ("kill worker", 1)],
)
def test_killed_build_resumes_to_identical_output(
    image_directory, tmp_path, monkeypatch, expected_contents, failure, expected_exit_code
):
    output_directory = tmp_path / "dataset"
    with enable_pause(output_directory, monkeypatch):
        driver = start_build_process(image_directory, output_directory, 2, process_group=0)
        wait_until(lambda: is_build_paused(output_directory) or driver.poll() is not None)
        workers = get_worker_processes(driver)
        assert len(workers) == 2
        if failure == "interrupt":
            os.killpg(driver.pid, signal.SIGINT)
        elif failure == "kill driver":
            driver.kill()
        else:
            workers[0].kill()
        _, stderr = driver.communicate(timeout=60)
        assert driver.returncode == expected_exit_code
        assert "Traceback" not in stderr
        wait_until(lambda: all(map(has_exited, workers)))
    assert not output_directory.exists()
    assert build_in_this_process(image_directory, output_directory) == expected_contents


def test_killed_harvest_resumes_to_identical_output(met, tmp_path):
    for object_id in range(60):
        met.add_object(object_id)
    met.latency = 0.05
    process = start_process("harvest", "--n=20", "--grid=2", "--piece-size=24", "--workers=1")
    wait_until(lambda: len(met.request_log) > 15)
    process.kill()
    process.communicate()
    met.latency = 0

    settings = {"n": 20, "grid": 2, "piece_size": 24, "shapes": "square", "workers": 1}
    resumed_dataset = gapgen.build(out=tmp_path / "resumed", **settings).path
    gapgen.cache("all")
    fresh_dataset = gapgen.build(out=tmp_path / "fresh", **settings).path
    assert read_directory_contents(resumed_dataset) == read_directory_contents(fresh_dataset)


def test_interrupt_at_event_loop_start_ends_harvest(met):
    for object_id in range(20):
        met.add_object(object_id)
    command = [sys.executable, "-c", SCRIPT_INTERRUPTED_AT_EVENT_LOOP_START]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in process.stderr


def test_file_size_limit_raises_resumable_error(image_directory, tmp_path, expected_contents):
    import resource

    def limit_file_size():
        max_bytes = 100_000  # The fingerprints are smaller than this, and a shard is larger.
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    output_directory = tmp_path / "dataset"
    process = start_build_process(image_directory, output_directory, 1, preexec_fn=limit_file_size)
    _, stderr = process.communicate()
    assert process.returncode == 1
    assert "disk is full" in stderr
    assert "Traceback" not in stderr
    assert build_in_this_process(image_directory, output_directory) == expected_contents


def test_two_workers_need_no_main_guard_and_match_one_worker(
    image_directory, tiny_dataset, tmp_path
):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    subprocess.run([sys.executable, script_path, image_directory], cwd=tmp_path, check=True)
    assert read_directory_contents(tmp_path / "dataset") == read_directory_contents(tiny_dataset)


def test_dask_build_survives_killed_worker(
    image_directory, tmp_path, monkeypatch, expected_contents
):
    from distributed import LocalCluster

    output_directory = tmp_path / "dataset"
    network_options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with ExitStack() as pause:
        pause.enter_context(enable_pause(output_directory, monkeypatch))
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **network_options) as cluster,
            ThreadPoolExecutor() as executor,
        ):
            future = executor.submit(
                gapgen.build,
                source=image_directory,
                out=output_directory,
                scheduler=cluster.scheduler_address,
                **SETTINGS,
            )
            wait_until(lambda: is_build_paused(output_directory) or future.done())
            assert not future.done(), future.exception()
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            pause.close()
            assert read_directory_contents(future.result().path) == expected_contents
