"""The speed of building a dataset."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np
import torch

import gapgen
from benchmarks.harness import TableRow, print_table, run_command
from benchmarks.inputs import create_originals_source, create_web_source
from gapgen.dataset.codec import encode_piece
from gapgen.images.canvas import Canvas
from gapgen.images.decode import decode_photo
from gapgen.images.duplicates.fingerprints import compute_fingerprint
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from gapgen.vae.shapes import load_shapes

BASELINE_ROUND_COUNT = 5
VARIANT_ROUND_COUNT = 2
STAGE_IMAGE_COUNT = 64
VARIANTS: list[dict[str, Any]] = [
    {},
    {"grid": 3},
    {"grid": 10, "piece_size": 64},
    {"erosion": 4},
    {"wear": 0.6},
    {"rotate": "quarter"},
    {"missing": 3},
    {"distractors": 3},
    {"rotate": "free"},
    {"cut": "fracture"},
    {"cut": "fracture", "erosion": 4, "rotate": "free"},
]
"""The settings to time. The others are compared with the first."""

_build_numbers = count()


def compare_with_baseline(scratch_directory: Path) -> None:
    """Time gapgen and `benchmarks.baseline` in alternation, and print the best round of each."""
    torch.set_num_threads(1)

    def iterate_rows() -> Iterator[TableRow]:
        for image_size, source, shapes in (
            ("600 px", create_web_source(scratch_directory, 300), "outline"),
            ("4,000 px", create_originals_source(scratch_directory), "outline"),
            ("600 px", create_web_source(scratch_directory, 80), "paper"),
        ):
            baseline_times = []
            gapgen_times = []
            for _ in range(BASELINE_ROUND_COUNT):
                baseline_times.append(_time_baseline(source))
                gapgen_times.append(_time_build(scratch_directory, source, shapes=shapes))
            speed_up = min(baseline_times) / min(gapgen_times)
            yield image_size, shapes, min(baseline_times), min(gapgen_times), f"{speed_up:.1f}x"

    print_table("Artworks", "Shapes", "Baseline, ms", "gapgen, ms", "Speed-up", rows=iterate_rows())


def time_settings(scratch_directory: Path) -> None:
    """Print the best time per puzzle for each of `VARIANTS`."""
    source = create_web_source(scratch_directory, 80)
    best_times = [
        min(_time_build(scratch_directory, source, **variant) for _ in range(VARIANT_ROUND_COUNT))
        for variant in VARIANTS
    ]
    rows = (
        (_format_flags(variant) or "default", best_time, f"{best_time / best_times[0]:.2f}x")
        for variant, best_time in zip(VARIANTS, best_times, strict=True)
    )
    print_table("Setting", "ms per puzzle", "Relative to the default", rows=rows)


def time_stages(scratch_directory: Path) -> None:
    """Print the time of each stage of a puzzle. Decoding and encoding are single codec calls."""
    cv2.setNumThreads(1)
    recipe = gapgen.Recipe()
    renderer = Renderer.from_recipe(recipe)
    mask_sampler = load_shapes("outline")
    rng = np.random.default_rng(0)

    def time_source(source: Path) -> dict[str, float]:
        """Return the mean milliseconds of each stage."""
        durations = defaultdict(list)
        for path in sorted(source.iterdir())[:STAGE_IMAGE_COUNT]:
            image_bytes = path.read_bytes()
            with _record_duration(durations["Decode"]):
                photo = decode_photo(image_bytes, recipe.canvas_size)
            with _record_duration(durations["Fingerprint"]):
                compute_fingerprint(photo)
            with _record_duration(durations["Resize"]):
                canvas = Canvas.from_photo(photo, renderer.framing)
            with _record_duration(durations["Masks and cut"]):
                puzzle = render_puzzle(canvas, renderer, RandomStreams(0, path.name))
            with _record_duration(durations["Encode"]):
                list(map(encode_piece, puzzle.pieces))
            with _record_duration(durations["(masks alone)"]):
                mask_sampler.sample(rng, recipe.piece_count, recipe.piece_size)
        return {stage: 1000 * fmean(seconds) for stage, seconds in durations.items()}

    sources = create_web_source(scratch_directory, 80), create_originals_source(scratch_directory)
    web_times, original_times = map(time_source, sources)
    rows = ((stage, web_times[stage], original_times[stage]) for stage in web_times)
    print_table("Stage", "600 px, ms", "4,000 px, ms", rows=rows)


def time_worker_counts(scratch_directory: Path) -> None:
    """Time `gapgen build`, including its start-up, with one worker and with two."""
    source = create_web_source(scratch_directory)
    seconds_by_worker_count = {}
    for worker_count in (1, 2):
        output_directory = scratch_directory / f"workers-{worker_count}"
        flags = ("--source", source, "--per-image", 2, "--workers", worker_count)
        usage = run_command("build", *flags, "--out", output_directory)
        seconds_by_worker_count[worker_count] = usage.seconds
    rows = (
        (worker_count, seconds, f"{seconds_by_worker_count[1] / seconds:.2f}x")
        for worker_count, seconds in seconds_by_worker_count.items()
    )
    print_table("Workers", "Seconds", "Speed-up", rows=rows)


def _time_build(scratch_directory: Path, source: Path, **settings: Any) -> float:
    """Return the milliseconds per puzzle of a complete build in this process, on one core."""
    output_directory = scratch_directory / f"build-{next(_build_numbers)}"
    start_time = time.perf_counter()
    summary = gapgen.build(source=source, out=output_directory, workers=1, **settings)
    puzzle_count = summary.rendered
    elapsed_seconds = time.perf_counter() - start_time
    shutil.rmtree(output_directory)
    return 1000 * elapsed_seconds / puzzle_count


def _time_baseline(source: Path) -> float:
    """Return the milliseconds per puzzle of `benchmarks.baseline`."""
    return float(subprocess.check_output([sys.executable, "-m", "benchmarks.baseline", source]))


@contextlib.contextmanager
def _record_duration(durations: list[float]) -> Iterator[None]:
    """Append the seconds that the block takes to `durations`."""
    start_time = time.perf_counter()
    yield
    durations.append(time.perf_counter() - start_time)


def _format_flags(settings: dict[str, Any]) -> str:
    return " ".join(f"`--{name.replace('_', '-')} {value}`" for name, value in settings.items())
