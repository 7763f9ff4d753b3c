"""The real images in GAPGEN_DATA, and the source directories that benchmarks make from them."""

import itertools
import os
import sys
from pathlib import Path

from PIL import Image, ImageChops, JpegImagePlugin

_MIN_GAP_5_IMAGE_SIZE = 320  # pixels


def get_data_directory() -> Path:
    if "GAPGEN_DATA" not in os.environ:
        sys.exit("Set GAPGEN_DATA to the directory of real data. See docs/architecture.md.")
    return Path(os.environ["GAPGEN_DATA"]).absolute()


def get_web_image_directory() -> Path:
    """Return the directory of Met images of about 600 px, which are named by their object IDs."""
    return get_data_directory() / "met/images"


def list_web_images() -> list[Path]:
    return sorted(get_web_image_directory().iterdir())


def list_originals() -> list[Path]:
    """Return the distinct Met images of about 4,000 px."""
    paths = sorted((get_data_directory() / "met/originals").iterdir())
    paths_by_content = {path.read_bytes(): path for path in paths}
    return list(paths_by_content.values())


def create_web_source(scratch_directory: Path, max_count: int | None = None) -> Path:
    """Return a directory of links to up to `max_count` web images that are large enough for GAP-5.

    An existing directory is reused.
    """
    directory = scratch_directory / f"web-{max_count or 'all'}"
    if directory.exists():
        return directory
    directory.mkdir()
    # Sorting by the reversed object ID is a deterministic shuffle.
    paths = sorted(list_web_images(), key=lambda path: path.stem[::-1])
    usable_paths = (path for path in paths if min(Image.open(path).size) >= _MIN_GAP_5_IMAGE_SIZE)
    for path in itertools.islice(usable_paths, max_count):
        (directory / path.name).symlink_to(path)
    return directory


def create_originals_source(scratch_directory: Path) -> Path:
    """Return a directory with each original and seven cyclic shifts of it.

    The shifts are not near-duplicates, and have the original's JPEG settings. An existing directory
    is reused.
    """
    directory = scratch_directory / "originals"
    if directory.exists():
        return directory
    directory.mkdir()
    for path in list_originals():
        (directory / path.name).symlink_to(path)
        image = JpegImagePlugin.JpegImageFile(path)
        for shift_index in range(1, 8):
            y_thirds, x_thirds = divmod(shift_index, 3)
            x_offset = image.width * x_thirds // 3
            y_offset = image.height * y_thirds // 3
            ImageChops.offset(image, x_offset, y_offset).save(
                directory / f"{path.stem}-{shift_index}.jpg",
                qtables=image.quantization,
                subsampling=JpegImagePlugin.get_sampling(image),
            )
    return directory
