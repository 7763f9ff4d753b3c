"""The time and memory of commands as their input grows."""

import contextlib
import csv
import gzip
import shutil
from collections.abc import Iterator
from pathlib import Path

import datasets
import numpy as np
from PIL import Image

from benchmarks.harness import TableRow, print_table, run_command
from benchmarks.inputs import get_data_directory, get_web_image_directory, list_web_images
from tests.support.met import CATALOG_COLUMNS, FakeMet

BUILD_SIZES = (2_000, 20_000)
CROP_COUNT_INCREMENTS = (3, 27)
"""The number of crops of each artwork that are added to the directory before each measurement."""
CATALOG_SIZES = (260_000, 2_600_000)
"""The number of rows in the Met's catalogue, and ten times that."""


def measure_large_builds(scratch_directory: Path) -> None:
    """Build and validate GAP-5 on all cores, and read the largest dataset with each loader."""

    def iterate_rows() -> Iterator[TableRow]:
        for puzzle_count in BUILD_SIZES:
            dataset_directory = scratch_directory / f"gap-{puzzle_count}"
            flags = ("--source", get_web_image_directory(), "--per-image", 20, "--n", puzzle_count)
            build_usage = run_command("build", *flags, "--out", dataset_directory)
            validation_usage = run_command("validate", dataset_directory)
            yield puzzle_count, *build_usage, *validation_usage

    headings = ("Puzzles", "Build, s", "Build, MB", "Validate, s", "Validate, MB")
    print_table(*headings, rows=iterate_rows())

    largest_dataset = scratch_directory / f"gap-{max(BUILD_SIZES)}"
    cache_directory = scratch_directory / "datasets"
    _print_row_counts(str(largest_dataset), str(cache_directory))
    shutil.rmtree(largest_dataset)
    shutil.rmtree(cache_directory)


def measure_large_directories(scratch_directory: Path) -> None:
    """Select 20 puzzles from a directory of distinct but similar crops of real artworks."""
    source = scratch_directory / "crops"
    source.mkdir()
    rng = np.random.default_rng(0)
    flags = ("--source", source, "--n", 20, "--grid", 2, "--piece-size", 32)

    def iterate_rows() -> Iterator[TableRow]:
        for stage, crop_count in enumerate(CROP_COUNT_INCREMENTS):
            for path in list_web_images():
                image = Image.open(path).convert("RGB").reduce(2)
                for crop_index in range(crop_count):
                    crop_path = source / f"{path.stem}-{stage}-{crop_index}.jpg"
                    _create_random_crop(image, rng).save(crop_path)
            file_count = len(list(source.iterdir()))
            usage = run_command("build", *flags, "--out", scratch_directory / f"crops-{stage}")
            yield file_count, *usage

    print_table("Files", "Seconds", "MB", rows=iterate_rows())


def measure_large_catalogs(scratch_directory: Path) -> None:
    """Harvest 100 artworks from catalogues whose rows repeat real records."""
    met = FakeMet()
    met.add_real_objects(get_data_directory())

    def iterate_rows() -> Iterator[TableRow]:
        for row_count in CATALOG_SIZES:
            catalog_path = scratch_directory / f"catalog-{row_count}.csv.gz"
            _write_catalog(catalog_path, met, row_count)
            flags = ("--catalog", catalog_path, "--n", 100)
            yield row_count, *run_command("harvest", *flags, environment=met.get_environment())

    with contextlib.closing(met):
        print_table("Catalogue rows", "Seconds", "MB", rows=iterate_rows())


def _print_row_counts(dataset_directory: str, cache_directory: str) -> None:
    """Iterate over every row with each loader of `datasets`, and print the size of each split."""
    splits_by_loader = {
        "load_dataset": datasets.load_dataset(dataset_directory, cache_dir=cache_directory),
        "streaming": datasets.load_dataset(
            dataset_directory, cache_dir=cache_directory, streaming=True
        ),
        "load_from_disk": datasets.load_from_disk(dataset_directory),
    }
    for loader_name, splits in splits_by_loader.items():
        row_counts = {
            split: sum(1 for _ in rows.select_columns("id")) for split, rows in splits.items()
        }
        first_test_row = next(iter(splits["test"]))
        print(loader_name, row_counts, len(first_test_row["pieces"]), "pieces")


def _create_random_crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return a crop with half the width and height of `image`, resized to 64 x 64 pixels."""
    left, top = rng.uniform(0, 0.5, 2) * image.size
    box = (left, top, left + image.width / 2, top + image.height / 2)
    return image.resize((64, 64), box=box)


def _write_catalog(path: Path, met: FakeMet, row_count: int) -> None:
    """Write a gzipped CSV file that repeats the records of `met` under consecutive object IDs."""
    non_id_columns = CATALOG_COLUMNS[1:]
    records = [[record.get(name) for name in non_id_columns] for record in met.records.values()]
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(CATALOG_COLUMNS)
        for object_id in range(row_count):
            writer.writerow([object_id, *records[object_id % len(records)]])
