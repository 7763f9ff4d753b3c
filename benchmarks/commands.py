"""The time of each feature, through the command line and through Python."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

import gapgen
from benchmarks.harness import (
    PUZZLE_COUNTS,
    Interface,
    Operation,
    TableRow,
    compare_interfaces,
    print_table,
    run_command,
    time_call,
)
from benchmarks.inputs import create_web_source, get_data_directory
from tests.support.hub import LoopbackHub
from tests.support.met import FakeMet

HELP_ROUND_COUNT = 7
SERVER_LATENCY_SECONDS = 0.1


class ExperimentSize(NamedTuple):
    repair_subset: str
    scan_count: int
    sweep_puzzle_count: int


EXPERIMENT_SIZES = {
    "small": ExperimentSize(repair_subset="colour", scan_count=4, sweep_puzzle_count=20),
    "large": ExperimentSize(repair_subset="outlines", scan_count=24, sweep_puzzle_count=200),
}


def time_startup(scratch_directory: Path) -> None:
    def run_help() -> None:
        subprocess.run([sys.executable, "-m", "gapgen", "--help"], capture_output=True, check=True)

    rows = [
        ("`gapgen --help`", min(time_call(run_help) for _ in range(HELP_ROUND_COUNT))),
        ("`gapgen demo`", run_command("demo", "--out", scratch_directory / "demo").seconds),
    ]
    print_table("Command", "Seconds", rows=rows)


def time_dataset_commands(scratch_directory: Path) -> None:
    """Time a build, and the commands that read its dataset."""
    source = create_web_source(scratch_directory)

    def iterate_operations(puzzle_count: int, interface: Interface) -> Iterator[Operation]:
        name = f"{interface}{puzzle_count}"
        dataset = str(scratch_directory / name)
        hdf5_export = f"{dataset}-hdf5"
        png_export = f"{dataset}-folders"
        predictions = f"{dataset}.npz"
        results = f"{dataset}.json"

        options = {"source": source, "n": puzzle_count, "out": dataset}
        yield Operation("build", gapgen.build, [], options)
        options = {"source": source, "out": f"{dataset}-rebuilt"}
        yield Operation("rebuild", gapgen.rebuild, [dataset], options)
        yield Operation("validate", gapgen.validate, [dataset], {})

        options = {"format": "hdf5", "out": hdf5_export}
        yield Operation("export to HDF5", gapgen.export, [dataset], options)
        options = {"format": "folders", "out": png_export}
        yield Operation("export to folders", gapgen.export, [dataset], options)
        options = {"out": f"{dataset}-from-hdf5"}
        yield Operation("import HDF5", gapgen.import_dataset, [hdf5_export], options)
        options = {"out": f"{dataset}-from-folders"}
        yield Operation("import folders", gapgen.import_dataset, [png_export], options)
        yield Operation("push", gapgen.push, [dataset, f"user/{name}"], {"license": "cc0-1.0"})

        options = {"solver": "seam", "out": predictions}
        yield Operation("solve the test split", gapgen.solve, [dataset], options)
        yield Operation("evaluate", gapgen.evaluate, [dataset, predictions], {"out": results})
        yield Operation("compare", gapgen.compare, [results], {})
        yield Operation("show", gapgen.show, [dataset], {"out": f"{dataset}.png"})
        options = {"split": "train", "out": f"{dataset}.html"}
        yield Operation("browse the train split", gapgen.browse, [dataset], options)

    with LoopbackHub() as hub, pytest.MonkeyPatch.context() as monkeypatch:
        hub.configure_current_process(monkeypatch, scratch_directory / "hub")
        compare_interfaces(iterate_operations, PUZZLE_COUNTS)


def time_experiment_commands(scratch_directory: Path) -> None:
    """Time importing real puzzles, solving scans, and a sweep of five settings with `seam`."""
    source = create_web_source(scratch_directory)

    def iterate_operations(size_name: str, interface: Interface) -> Iterator[Operation]:
        size = EXPERIMENT_SIZES[size_name]
        scan_directory = scratch_directory / f"{interface}-{size_name}"
        _write_scans(min(source.iterdir()), size.scan_count, scan_directory)

        repair_directory = get_data_directory() / "repair/puzzles" / size.repair_subset
        options = {"out": f"{scan_directory}-repair"}
        yield Operation("import RePAIR", gapgen.import_dataset, [repair_directory], options)
        options = {"picture": f"{scan_directory}.png"}
        yield Operation("solve scans", gapgen.solve_scans, [scan_directory], options)
        options = {
            "vary": "erosion=0,1,2,3,4" if interface == "command" else {"erosion": range(5)},
            "source": source,
            "n": size.sweep_puzzle_count,
            "out": f"{scan_directory}-sweep",
        }
        yield Operation("sweep", gapgen.sweep, [], options)

    compare_interfaces(iterate_operations, EXPERIMENT_SIZES)


def measure_download_rate(scratch_directory: Path) -> None:
    """Harvest real records and images from a loopback server, with and without the rate limit."""
    met = FakeMet()
    met.add_real_objects(get_data_directory())
    met.latency = SERVER_LATENCY_SECONDS

    def measure_harvest(rate_limit: str, puzzle_count: int) -> TableRow:
        environment = met.get_environment()  # It raises the rate limits far above the throughput.
        if rate_limit == "default":
            environment["GAPGEN_IMAGE_RATE"] = ""

        met.request_log.clear()
        environment["GAPGEN_CACHE"] = f"{scratch_directory}/harvest-command-{puzzle_count}"
        usage = run_command("harvest", "--n", puzzle_count, environment=environment)
        download_count = len(met.get_requests("images"))

        environment["GAPGEN_CACHE"] = f"{scratch_directory}/harvest-python-{puzzle_count}"
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(os, "environ", os.environ | environment)
            python_seconds = time_call(lambda: gapgen.harvest(n=puzzle_count))

        command_rate = download_count / usage.seconds
        python_rate = download_count / python_seconds
        return rate_limit, puzzle_count, download_count, command_rate, python_rate

    with contextlib.closing(met):
        rows = [measure_harvest("default", 100), measure_harvest("raised", 800)]
    headings = ("Rate limit", "n", "Downloads", "Per second, command", "Per second, Python")
    print_table(*headings, rows=rows)


def _write_scans(image_path: Path, scan_count: int, output_directory: Path) -> None:
    """Cut an image into `scan_count` loose pieces, and write each as a PNG file."""
    output_directory.mkdir()
    puzzle = gapgen.cut(Image.open(image_path), recipe="repair", pieces=scan_count)
    for piece_index, piece in enumerate(puzzle.pieces):
        Image.fromarray(piece).save(output_directory / f"{piece_index}.png")
