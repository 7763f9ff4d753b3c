"""Run the named benchmarks, or all of them. Use an otherwise idle machine.

python -m benchmarks.run [NAME ...]
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    building,
    commands,
    lattice,
    mosaics,
    near_duplicates,
    planning,
    reading,
    rotation,
    scaling,
    sources,
)

BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "baseline": building.compare_with_baseline,
    "stages": building.time_stages,
    "settings": building.time_settings,
    "workers": building.time_worker_counts,
    "startup": commands.time_startup,
    "commands": commands.time_dataset_commands,
    "studies": commands.time_experiment_commands,
    "harvest": commands.measure_download_rate,
    "reading": reading.measure_reader_throughput,
    "puzzles": scaling.measure_large_builds,
    "folders": scaling.measure_large_directories,
    "catalogs": scaling.measure_large_catalogs,
    "sources": sources.time_source_types,
    "source_memory": sources.measure_source_memory,
    "plan": planning.measure_planning,
    "lookalikes": near_duplicates.measure_search_accuracy,
    "search_cost": near_duplicates.time_search,
    "lattice": lattice.run_lattice_attacks,
    "tilt": rotation.run_tilt_attacks,
    "parity": rotation.run_parity_attacks,
    "mosaics": mosaics.score_mosaics,
}
"""Each function takes a scratch directory that all benchmarks share, and prints its results."""


def run_benchmarks(names: list[str]) -> None:
    if unknown_names := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"NAME must be one of {', '.join(BENCHMARKS)}, got {', '.join(unknown_names)}.")
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.environ["GAPGEN_CACHE"] = f"{scratch_directory}/cache"
        for name in names:
            print(f"## {name}\n", flush=True)
            BENCHMARKS[name](Path(scratch_directory))


if __name__ == "__main__":
    run_benchmarks(sys.argv[1:] or list(BENCHMARKS))
