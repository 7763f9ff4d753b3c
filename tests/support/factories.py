"""Generates small test images, and reads a dataset's files for comparison."""

import csv
import io
import json

import numpy as np
from PIL import Image

SMALL_BUILD_SETTINGS = {"grid": 2, "piece_size": 24, "shapes": "square", "workers": 1}


def create_image(seed, size=(160, 120)):
    """Return smooth random colours that are no near-duplicate of any other seed's."""
    coarse_pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse_pixels).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def create_image_directory(directory, count, size=(160, 120), first=0):
    """Write BMP files for `count` seeds from `first` on. No codec version changes their splits."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        create_image(seed, size).save(directory / f"{seed:03d}.bmp")
    return directory


def read_directory_contents(directory):
    """Return every file's bytes by its relative path."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_artwork_records(dataset):
    lines = (dataset / "artworks.jsonl").read_text().splitlines()
    return {artwork["source_id"]: artwork for artwork in map(json.loads, lines)}


def read_skip_reasons(dataset):
    with (dataset / "skipped.csv").open(encoding="utf-8", newline="") as file:
        return {row["source_id"]: row["reason"] for row in csv.DictReader(file)}


def read_shard_bytes(dataset):
    contents = read_directory_contents(dataset)
    return {path: data for path, data in contents.items() if path.endswith(".arrow")}
