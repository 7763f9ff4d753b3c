"""Estimates of the disk space that a build needs."""

import math
import shutil
from pathlib import Path

from gapgen.recipe import Recipe
from gapgen.sources.cache import get_cache_directory
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.progress import format_size, logger

_STORED_BYTES_PER_PIXEL = 1.1
_CANVAS_BYTES_PER_PIXEL = 3
_MEAN_DOWNLOAD_BYTES = {"original": 1_700_000, "web": 94_000}
# Canvases are cached only if the free space is this multiple of the total estimate.
_SAFETY_FACTOR = 2


def report_disk_space(
    recipe: Recipe,
    source: CandidateProvider,
    output_directory: Path | None,
    puzzle_count: int | None = None,
) -> bool:
    """Log the space that a build needs, and return whether there is room to cache its canvases.

    Args:
        recipe: The build settings.
        source: Provides the images.
        output_directory: The dataset's directory. None reports only the downloads.
        puzzle_count: The number of puzzles. By default it is estimated from `recipe` and `source`.
    """
    puzzle_count = (
        puzzle_count
        or recipe.get_puzzle_count(source.default_n)
        or source.count_candidates() * recipe.per_image
    )
    artwork_count = math.ceil(puzzle_count / recipe.per_image)
    download_bytes = 0
    if source.is_remote:
        download_bytes = artwork_count * _MEAN_DOWNLOAD_BYTES[recipe.image_size]
        _log_estimate(download_bytes, "downloads (including cached ones)", get_cache_directory())
    if output_directory is None:
        return False

    pixels_per_puzzle = recipe.piece_count * recipe.piece_size * recipe.frame_size
    dataset_bytes = puzzle_count * pixels_per_puzzle * _STORED_BYTES_PER_PIXEL
    pixels_per_canvas = recipe.framing.width * recipe.framing.height
    scratch_bytes = artwork_count * pixels_per_canvas * _CANVAS_BYTES_PER_PIXEL
    total_bytes = download_bytes + dataset_bytes + scratch_bytes
    has_scratch_space = _get_free_bytes(output_directory) > _SAFETY_FACTOR * total_bytes

    description = "the dataset"
    if has_scratch_space:
        description += f" (and up to {format_size(scratch_bytes)} more during the build)"
    _log_estimate(dataset_bytes, description, output_directory)
    return has_scratch_space


def _log_estimate(required_bytes: float, description: str, directory: Path) -> None:
    free_bytes = _get_free_bytes(directory)
    caveat = "" if free_bytes > required_bytes else ", which may be insufficient"
    logger.info(
        f"Disk: about {format_size(required_bytes)} for {description} in {directory}; "
        f"{format_size(free_bytes)} free{caveat}."
    )


def _get_free_bytes(directory: Path) -> int:
    """Return the free space on the file system of `directory`, which need not exist yet."""
    existing_ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    return shutil.disk_usage(existing_ancestor).free
