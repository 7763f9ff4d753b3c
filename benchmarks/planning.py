"""The driver's time and memory for planning four puzzles from each of 250,000 artworks.

That is about the size of the Met's collection. Selection and planning use the real code, and the
downloads and the workers are stubs.
"""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.harness import BYTES_PER_MEGABYTE
from gapgen.artwork import FINGERPRINT_SHAPE, METADATA_COLUMNS, Artwork, SkippedImage
from gapgen.builder.dataset_builder import DatasetBuilder
from gapgen.builder.provenance import Provenance
from gapgen.builder.selection.inspection import InspectedImage
from gapgen.builder.selection.rules import Candidate
from gapgen.builder.shards import plan_shards
from gapgen.dataset.manifest import Origin
from gapgen.dataset.reader import read_artworks
from gapgen.dataset.workspace import Workspace
from gapgen.recipe import Recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.executors import WorkerPool
from gapgen.utils.hashing import hash_values

PUZZLE_COUNT = 1_000_000
PUZZLES_PER_ARTWORK = 4
CATALOG_SIZE = 260_000
MEMORY_POLL_SECONDS = 0.02


class SyntheticProvider(CandidateProvider):
    """A remote source of numbered artworks, whose text fields are padded to realistic lengths."""

    is_remote = True

    def __init__(self) -> None:
        self._artwork_numbers = itertools.count()

    def get_origin(self) -> Origin:
        return Origin()

    def count_candidates(self) -> int:
        return CATALOG_SIZE

    def take_candidates(self, count: int | None) -> Iterator[tuple[Artwork, Path]]:
        for number in itertools.islice(self._artwork_numbers, count):
            artwork = Artwork(
                source_id=str(number),
                photo=f"ep/{number}.jpg",
                sha256=hash_values(number),
                image_url=f"{number:070d}",
                metadata={name: f"{name} {number:030d}" for name in METADATA_COLUMNS},
            )
            yield artwork, self.get_image_file(artwork)

    def get_image_file(self, artwork: Artwork) -> Path:
        return Path("cache") / artwork.sha256

    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> Iterator[SkippedImage]:
        return iter(())


class StubInspectionPool(WorkerPool):
    """Accepts every image without decoding it, and gives it a random fingerprint."""

    def map(self, function: Callable[..., Any], tasks: Iterable[Any]) -> Iterator[Any]:
        for batch in tasks:
            yield [self._inspect_artwork(artwork) for artwork, _file in batch]

    def _inspect_artwork(self, artwork: Artwork) -> InspectedImage:
        rng = np.random.default_rng(int(artwork.source_id))
        candidate = Candidate(replace(artwork, width=900, height=900), rejection=None)
        return InspectedImage(candidate, rng.integers(0, 256, FINGERPRINT_SHAPE, np.uint8))


class PlanningOnlyBuilder(DatasetBuilder):
    """Runs the steps of a build that precede rendering."""

    def print_plan(self) -> None:
        plan = self._write_plan(self._stage_selection())
        artworks = read_artworks(self.workspace.staging.content_directory)
        tasks = plan_shards(self.renderer, plan, self._canvas_cache, self.source, artworks)
        shard_count = len({task.key for task in tasks})
        print(f"{sum(plan.rows.values()):,} puzzles in {shard_count} shards")


def measure_planning(scratch_directory: Path) -> None:
    """Run `plan_build` in a separate process, and print its time and peak memory."""
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen(
        [sys.executable, "-m", "benchmarks.planning", scratch_directory], stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(MEMORY_POLL_SECONDS)
    seconds = time.perf_counter() - start_time
    print(f"exit {process.returncode}, {seconds:.0f} s, {peak_bytes // BYTES_PER_MEGABYTE} MB\n")


def plan_build(scratch_directory: Path) -> None:
    recipe = Recipe(n=PUZZLE_COUNT, per_image=PUZZLES_PER_ARTWORK)
    renderer = Renderer.from_recipe(recipe)
    source = SyntheticProvider()
    PlanningOnlyBuilder(
        recipe=recipe,
        renderer=renderer,
        source=source,
        provenance=Provenance.from_recipe(recipe, renderer, source),
        pool=StubInspectionPool(executor=None, workers=1),
        workspace=Workspace.from_output(scratch_directory / "million"),
        overwrite=False,
    ).print_plan()


if __name__ == "__main__":
    plan_build(Path(sys.argv[1]))
