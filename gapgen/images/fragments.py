"""Reading the masks of real fragments from a directory or a zip archive, and resizing them."""

import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from gapgen.errors import GapgenError, UsageError
from gapgen.images.masks import crop_mask, extract_largest_component, fill_box, resize_mask
from gapgen.utils.file_tree import READ_ERRORS, FileOpener, open_file_tree

MAX_FILES = 50_000
MAX_FILE_BYTES = 128 * 2**20
MAX_PIXELS = 8192 * 8192
MIN_MASK_SIZE = 8

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".heic", ".avif"}
_REPAIR_PREVIEW_STEMS = {"preview", "adjacency_preview"}
_MIDTONE_RADIUS = 0.4  # A midtone is within this distance of 0.5, on a scale from 0 to 1.
_MAX_MIDTONE_FRACTION = 0.1


class _NotAFragmentError(Exception):
    """A file does not show exactly one fragment. Validation reports store the message."""


def read_fragments(
    path: str | Path, on_skip: Callable[[str, str], None] | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the relative path and the mask of each fragment, sorted by path.

    A fragment is an image with a transparent background, or a two-tone silhouette of either
    polarity. Its boolean mask is the largest connected component, with holes filled, cropped to
    its bounding box at the image's resolution. Hidden files, files without an image extension and
    RePAIR's preview images are ignored.

    Args:
        path: A directory or a zip archive.
        on_skip: Called with the relative path of each unusable image, and the reason.

    Raises:
        GapgenError: `path` contains no fragments, or more than `MAX_FILES` images.
    """
    has_fragments = False
    first_skip_note = ""
    for name, opener in _iterate_image_files(Path(path)):
        try:
            mask = _read_mask(opener)
        except (_NotAFragmentError, *READ_ERRORS) as error:
            reason = str(error) if isinstance(error, _NotAFragmentError) else "not a readable image"
            first_skip_note = first_skip_note or f" The first skipped file was {name}: {reason}."
            if on_skip:
                on_skip(name, reason)
        else:
            has_fragments = True
            yield name, mask
    if not has_fragments:
        raise GapgenError(
            f"{path} contains no fragments. Each must be an image with a transparent background, "
            f"or a black and white silhouette.{first_skip_note}"
        )


def is_fragment_filename(path: PurePosixPath) -> bool:
    """Return whether `path` has an image extension and is not one of RePAIR's previews."""
    return path.suffix.lower() in _SUFFIXES and path.stem.lower() not in _REPAIR_PREVIEW_STEMS


def stretch_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """Stretch the bounding box of `mask` to `size` x `size` pixels, as the GAP paper does."""
    return fill_box(resize_mask(_crop_nonempty_mask(mask), size, size))


def fit_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """Scale `mask` uniformly to fit `size` x `size` pixels, and centre it."""
    cropped_mask = _crop_nonempty_mask(mask)
    longer_side = max(cropped_mask.shape)
    height, width = (max(1, round(length * size / longer_side)) for length in cropped_mask.shape)
    top = (size - height) // 2
    left = (size - width) // 2
    resized_mask = fill_box(resize_mask(cropped_mask, width, height))
    fitted_mask = np.zeros((size, size), bool)
    fitted_mask[top : top + height, left : left + width] = resized_mask
    return fitted_mask


def _crop_nonempty_mask(mask: np.ndarray) -> np.ndarray:
    if not mask.any():
        raise UsageError("mask must have at least one foreground pixel, got an empty mask.")
    return crop_mask(np.ascontiguousarray(mask, dtype=bool))


def _iterate_image_files(path: Path) -> Iterator[tuple[str, FileOpener]]:
    with open_file_tree(path) as tree:
        image_paths = list(filter(is_fragment_filename, tree))
        if len(image_paths) > MAX_FILES:
            raise GapgenError(
                f"{path} contains {len(image_paths):,} images, but the limit is {MAX_FILES:,}."
            )
        for image_path in image_paths:
            yield str(image_path), tree[image_path]


def _read_mask(opener: FileOpener) -> np.ndarray:
    with opener() as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise _NotAFragmentError(f"larger than {MAX_FILE_BYTES // 2**20} MiB")
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _NotAFragmentError(f"more than {MAX_PIXELS:,} pixels")
    foreground = _segment_foreground(image)
    mask = crop_mask(extract_largest_component(foreground))
    if min(mask.shape) < MIN_MASK_SIZE:
        raise _NotAFragmentError(f"no shape of at least {MIN_MASK_SIZE} pixels a side")
    if 2 * np.count_nonzero(mask) < np.count_nonzero(foreground):
        raise _NotAFragmentError("several shapes, not one fragment")
    return mask.copy()  # A view would keep the uncropped array in memory.


def _segment_foreground(image: Image.Image) -> np.ndarray:
    """Return the opaque pixels, or for a fully opaque image the pixels of its silhouette."""
    if image.has_transparency_data:
        is_opaque = np.asarray(image.convert("RGBA").getchannel("A")) >= 128
        if not is_opaque.all():
            return is_opaque
    grey = np.asarray(image.convert("F"))
    min_level, max_level = grey.min(), grey.max()
    if min_level == max_level:
        raise _NotAFragmentError("one colour all over")
    normalised_grey = (grey - min_level) / (max_level - min_level)
    if np.mean(np.abs(normalised_grey - 0.5) < _MIDTONE_RADIUS) > _MAX_MIDTONE_FRACTION:
        raise _NotAFragmentError("neither transparent nor a two-tone silhouette")
    is_light = grey > (min_level + max_level) / 2
    return ~is_light if _has_light_background(is_light) else is_light


def _has_light_background(is_light: np.ndarray) -> bool:
    """Decide by a majority of the corners, which are background even in a tight crop.

    If exactly two corners are light, the majority of the border pixels decides.
    """
    corners = is_light[[0, 0, -1, -1], [0, -1, 0, -1]]
    border = np.concatenate([is_light[0], is_light[-1], is_light[:, 0], is_light[:, -1]])
    return corners.sum() + border.mean() > 2.5
