"""Kill commands at random times, rerun them, and compare their output with an uninterrupted run's.

python -m benchmarks.soak [KILLS]
"""

import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cyclopts

from benchmarks.harness import run_command
from benchmarks.inputs import create_web_source, get_data_directory
from tests.support.factories import read_artwork_records, read_directory_contents
from tests.support.hub import LoopbackHub
from tests.support.met import FakeMet
from tests.support.processes import get_worker_processes, start_process

MET_PUZZLE_COUNT = 100
LOCAL_IMAGE_COUNT = 120
SERVER_LATENCY_SECONDS = 0.05
HUB_REPO_ID = "user/soak"
GRID_AND_WORKER_FLAGS = ("--grid=3", "--workers=2")


@dataclass(frozen=True)
class Scenario:
    """A command to interrupt.

    Attributes:
        arguments: The arguments of `gapgen`.
        environment: Additional environment variables.
        needs_empty_cache: Whether each run must download its images again.
        writes_to_hub: Whether the output is `HUB_REPO_ID` instead of the output directory.
    """

    arguments: list[object]
    environment: dict[str, str] = field(default_factory=dict)
    needs_empty_cache: bool = False
    writes_to_hub: bool = False


class SoakTest:
    """Interrupts commands that share one output directory, one cache and one Hub.

    Attributes:
        kill_counts: The number of killed processes, by scenario and type of process.
    """

    def __init__(self, scratch_directory: Path, hub: LoopbackHub) -> None:
        self.cache_directory = scratch_directory / "cache"
        self.kill_counts = Counter[str]()
        self._scratch_directory = scratch_directory
        self._output_directory = scratch_directory / "output"
        self._hub = hub
        self._rng = random.Random(0)

    def create_scenarios(self) -> dict[str, Scenario]:
        """Write the inputs of the commands, and return the scenarios by name."""
        scratch_directory = self._scratch_directory
        build = ["build", *GRID_AND_WORKER_FLAGS]
        met_build = [*build, f"--n={MET_PUZZLE_COUNT}"]
        sweep = ["sweep", *GRID_AND_WORKER_FLAGS, "--vary=erosion=0,2", "--solver=greedy", "--n=8"]
        output_flag = f"--out={self._output_directory}"

        dataset_directory = scratch_directory / "dataset"
        run_command(*met_build, "--out", dataset_directory)
        export_directory = scratch_directory / "export"
        run_command("export", dataset_directory, "--format=folders", "--out", export_directory)
        url_table_path = scratch_directory / "urls.csv"
        urls = [record["image_url"] for record in read_artwork_records(dataset_directory).values()]
        url_table_path.write_text("\n".join(["image_url", *urls]))
        image_directory = create_web_source(scratch_directory, LOCAL_IMAGE_COUNT)
        zip_path = shutil.make_archive(str(scratch_directory / "images"), "zip", image_directory)
        repair_directory = get_data_directory() / "repair/renders"

        return {
            "build from a zip": Scenario([*build, "--source", zip_path, output_flag]),
            "harvest a table": Scenario(
                [*build, "--source", url_table_path, output_flag], needs_empty_cache=True
            ),
            "import RePAIR": Scenario(["import", repair_directory, "--overwrite", output_flag]),
            "import folders": Scenario(["import", export_directory, "--overwrite", output_flag]),
            "sweep": Scenario([*sweep, "--source", image_directory, output_flag]),
            "harvest and build": Scenario([*met_build, output_flag], needs_empty_cache=True),
            "build": Scenario([*met_build, "--per-image=3", output_flag]),
            "export": Scenario(
                ["export", dataset_directory, "--format=hdf5", "--gzip", output_flag]
            ),
            "push": Scenario(
                ["push", dataset_directory, HUB_REPO_ID, "--workers=1"],
                environment=self._hub.get_environment(scratch_directory / "hub"),
                writes_to_hub=True,
            ),
        }

    def run_scenario(self, name: str, scenario: Scenario, total_kill_count: int) -> None:
        """Interrupt and resume `scenario` until `kill_counts` adds up to `total_kill_count`.

        Exit if a resumed output differs, or if an interrupted command fails with no error message.
        """
        self._clear_output(scenario)
        usage = run_command(*scenario.arguments, environment=scenario.environment)
        expected_files = self._read_output(scenario)

        while self.kill_counts.total() < total_kill_count:
            self._clear_output(scenario)
            process = start_process(*scenario.arguments, env=os.environ | scenario.environment)
            time.sleep(self._rng.uniform(0.1, 1) * usage.seconds)
            if process.poll() is None:
                # The driver is listed twice, to be as likely a target as its two workers together.
                target = self._rng.choice([process, process, *get_worker_processes(process)])
                target.kill()
                process_type = "driver" if target is process else "worker"
                self.kill_counts[f"{name}: {process_type}"] += 1
            _, stderr = process.communicate()
            has_crashed = process.returncode > 0 and "Error: " not in stderr

            run_command(*scenario.arguments, environment=scenario.environment)
            differences = self._read_output(scenario).items() ^ expected_files.items()
            changed_paths = sorted({path for path, _content in differences})
            if changed_paths or has_crashed:
                sys.exit(
                    f"The scenario {name!r} did not recover. Kills: {dict(self.kill_counts)}. "
                    f"Changed files: {changed_paths}.\n{stderr}"
                )

    def _clear_output(self, scenario: Scenario) -> None:
        self._hub.repos.clear()
        shutil.rmtree(self._output_directory, ignore_errors=True)
        if scenario.needs_empty_cache:
            shutil.rmtree(self.cache_directory, ignore_errors=True)

    def _read_output(self, scenario: Scenario) -> dict[str, bytes]:
        """Return the content of each output file by path, except for temporary files."""
        if scenario.writes_to_hub:
            files = self._hub.repos[HUB_REPO_ID].files
        else:
            files = read_directory_contents(self._output_directory)
        return {path: content for path, content in files.items() if not path.endswith(".tmp")}


def run_soak_test(kills: int = 50) -> None:
    """Check that every command resumes to identical output after it is killed.

    Args:
        kills: Number of processes to kill, divided evenly among the commands.
    """
    met = FakeMet()
    met.add_real_objects(get_data_directory())
    met.latency = SERVER_LATENCY_SECONDS
    with tempfile.TemporaryDirectory() as scratch_directory, LoopbackHub() as hub:
        soak_test = SoakTest(Path(scratch_directory), hub)
        os.environ.update(met.get_environment(), GAPGEN_CACHE=str(soak_test.cache_directory))
        scenarios = soak_test.create_scenarios()
        for scenario_number, (name, scenario) in enumerate(scenarios.items(), 1):
            soak_test.run_scenario(name, scenario, kills * scenario_number // len(scenarios))
    kill_counts = soak_test.kill_counts
    print(f"{kill_counts.total()} kills, each resumed to identical bytes: {dict(kill_counts)}")


if __name__ == "__main__":
    cyclopts.run(run_soak_test)
