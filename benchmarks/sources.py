"""Builds from archives, Parquet, the Hub and URLs, compared with the same images in a directory."""

import contextlib
import io
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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
)
from benchmarks.inputs import create_web_source
from tests.support.factories import encode_image
from tests.support.hub import LoopbackHub
from tests.support.met import FakeMet

type Files = dict[str, bytes]
"""The content of each image file, by filename."""

MEMORY_IMAGE_COUNTS = (10_000, 100_000)


def time_source_types(scratch_directory: Path) -> None:
    """Time a GAP-5 build from each type of source, with an empty cache and loopback servers."""

    def iterate_operations(image_count: int, interface: Interface) -> Iterator[Operation]:
        image_directory = create_web_source(scratch_directory, image_count)
        files = {path.name: path.read_bytes() for path in image_directory.iterdir()}
        directory = scratch_directory / f"sources-{image_count}-{interface}"
        local_sources = _write_local_sources(files, directory)
        repo_id = f"user/{directory.name}"
        hub.create_repo(repo_id, {"data.parquet": local_sources["parquet"].read_bytes()})
        archive_stem = str(directory / "images")
        sources = local_sources | {
            "tar.gz": shutil.make_archive(archive_stem, "gztar", local_sources["directory"]),
            "the Hub": f"hf:{repo_id}",
            "URLs": _serve_url_table(files, met, directory),
        }
        for source_type, source in sources.items():
            monkeypatch.setenv("GAPGEN_CACHE", f"{directory}/cache-{source_type}")
            options = {"source": source, "out": directory / f"output-{source_type}"}
            yield Operation(f"build from {source_type}", gapgen.build, [], options)

    with (
        contextlib.closing(FakeMet()) as met,
        LoopbackHub() as hub,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        hub.configure_current_process(monkeypatch, scratch_directory / "hub")
        monkeypatch.setenv("GAPGEN_IMAGE_RATE", "5000")
        compare_interfaces(iterate_operations, PUZZLE_COUNTS)


def measure_source_memory(scratch_directory: Path) -> None:
    """Select 20 puzzles from many small, distinct images in each type of local source."""
    rng = np.random.default_rng(0)

    def iterate_rows() -> Iterator[TableRow]:
        for image_count in MEMORY_IMAGE_COUNTS:
            files = {f"{index}.jpg": _create_random_jpeg(rng) for index in range(image_count)}
            directory = scratch_directory / f"small-images-{image_count}"
            for source_type, source in _write_local_sources(files, directory).items():
                flags = ("--source", source, "--n", 20, "--grid", 2, "--piece-size", 32)
                usage = run_command("build", *flags, "--out", directory / f"output-{source_type}")
                yield source_type, image_count, *usage

    print_table("Source", "Images", "Seconds", "MB", rows=iterate_rows())


def _write_local_sources(files: Files, directory: Path) -> dict[str, Path]:
    """Write `files` into `directory` as each type of local source, and return the paths by type."""
    paths = {
        "directory": directory / "images",
        "zip": directory / "images.zip",
        "tar": directory / "images.tar",
        "parquet": directory / "images.parquet",
    }
    paths["directory"].mkdir(parents=True)
    with zipfile.ZipFile(paths["zip"], "w") as zip_file, tarfile.open(paths["tar"], "w") as tar:
        for filename, content in files.items():
            (paths["directory"] / filename).write_bytes(content)
            zip_file.writestr(filename, content)
            member = tarfile.TarInfo(filename)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    images = [{"bytes": content, "path": filename} for filename, content in files.items()]
    pq.write_table(pa.table({"image": images}), paths["parquet"], row_group_size=100)
    return paths


def _serve_url_table(files: Files, met: FakeMet, directory: Path) -> Path:
    """Add `files` to the image host of `met`, and write a CSV file of their URLs in `directory`."""
    met.images |= {f"/{filename}": content for filename, content in files.items()}
    urls = [f"{met.root_urls['images']}/{filename}" for filename in files]
    table_path = directory / "urls.csv"
    table_path.write_text("\n".join(["url", *urls]))
    return table_path


def _create_random_jpeg(rng: np.random.Generator) -> bytes:
    noise = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
    return encode_image(noise.resize((64, 64), Image.Resampling.BICUBIC))
