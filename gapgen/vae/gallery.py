"""Sampling of masks for inspection, and their contact sheet."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from gapgen.errors import GapgenError, UsageError
from gapgen.images.output import save_image
from gapgen.vae.shapes import load_shapes

_MIN_SIZE = 16
_MAX_SIZE = 1024
_MAX_TOTAL_PIXELS = 2**27
_SHEET_ASPECT_RATIO = 2.5


def sample_shapes(
    shapes: str = "outline",
    *,
    count: int = 40,
    size: int = 128,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> np.ndarray:
    """Sample masks from a shape model, and optionally save them as a contact sheet.

    Args:
        shapes: `outline`, `paper`, `square`, the directory or Hub name of a trained model, or
            `real:FRAGMENTS` for the train split's outlines in a directory or zip of fragments.
        count: Number of masks. Together they may have at most 2**27 pixels.
        size: Width and height of each mask in pixels, from 16 to 1024.
        seed: Non-negative random seed, which determines the masks.
        out: PNG file in which to draw the masks, black on white.
        overwrite: Replace `out` if it exists and gapgen wrote it.

    Returns:
        A boolean array of shape (count, size, size), which is True inside each shape.

    Raises:
        UsageError: If `shapes` is unknown, a number is out of range, or `out` does not end in
            .png or may not be replaced.
        GapgenError: If the model cannot be read, or `out` cannot be written.

    Examples:
        >>> import gapgen
        >>> masks = gapgen.sample_shapes(count=4, size=32, out="shapes.png")
        >>> masks.shape, masks.dtype.name
        ((4, 32, 32), 'bool')
    """
    _validate_sampling_arguments(count, size, seed)
    output_path = None
    if out is not None:
        output_path = Path(out).expanduser()
        _validate_output_path(output_path, overwrite)
    masks = load_shapes(shapes).sample(np.random.default_rng(seed), count, size)
    if output_path is not None:
        try:
            save_image(_draw_mask_sheet(masks), output_path)
        except OSError as error:
            raise GapgenError(f"Cannot write {output_path}: {error}") from error
    return masks


def _validate_sampling_arguments(count: int, size: int, seed: int) -> None:
    if not _MIN_SIZE <= size <= _MAX_SIZE:
        raise UsageError(f"size must be from {_MIN_SIZE} to {_MAX_SIZE}, got {size}.")
    max_count = _MAX_TOTAL_PIXELS // size**2
    if not 1 <= count <= max_count:
        raise UsageError(f"count must be from 1 to {max_count:,} for size={size}, got {count}.")
    if seed < 0:
        raise UsageError(f"seed must be non-negative, got {seed}.")


def _validate_output_path(output_path: Path, overwrite: bool) -> None:
    if output_path.suffix.lower() != ".png":
        raise UsageError(f"out must end in .png, got {output_path}.")
    if output_path.exists() and not overwrite:
        raise UsageError(f"{output_path} already exists. Pass --overwrite to replace it.")


def _draw_mask_sheet(masks: np.ndarray) -> Image.Image:
    """Return a 1-bit image of (count, size, size) `masks` in rows, black on white."""
    mask_count, size, _ = masks.shape
    column_count = min(mask_count, math.ceil(math.sqrt(_SHEET_ASPECT_RATIO * mask_count)))
    row_count = math.ceil(mask_count / column_count)
    gap = size // 8
    stride = size + gap
    sheet = Image.new("1", (column_count * stride + gap, row_count * stride + gap), color=1)
    for mask_index, mask in enumerate(masks):
        row, column = divmod(mask_index, column_count)
        sheet.paste(Image.fromarray(~mask), (gap + column * stride, gap + row * stride))
    return sheet
