"""The canvas: the cropped image that a puzzle is cut from.

No step here mixes pixels of two cells, and none filters across a gap. Where compression or
resampling artifacts must be removed, `render.resample` does that to each piece separately.
"""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from gapgen.framing import CHROMA_BLOCK_SIZE, LUMA_BLOCK_SIZE, Crop, Framing
from gapgen.images.deblocking import Deblocking, estimate_deblocking_strength
from gapgen.images.decode import Photo
from gapgen.utils.memory import raise_malloc_thresholds

CANVAS_REVISION = 4
"""Incremented whenever the same image would produce different pieces."""

# The cubic kernel reads 2 source pixels beyond a mask, which is 6 canvas pixels at this scale.
_MAX_CUBIC_SCALE = 3
# Below this scale, the cubic kernel aliases noticeably.
_MIN_CUBIC_SCALE = 0.5


@dataclass(frozen=True)
class Canvas:
    """Source pixels, and their mapping to canvas coordinates."""

    pixels: np.ndarray
    """(height, width, 3) uint8 sRGB, at the resolution of the canvas or of the decoded source."""
    scale: float = 1.0
    """Canvas pixels per pixel of the source file."""
    origin: tuple[float, float] = (0.0, 0.0)
    """The (x, y) of the canvas's top left corner in `pixels`."""
    step: tuple[float, float] = (1.0, 1.0)
    """The (x, y) size of one canvas pixel in `pixels`."""
    deblocking: Deblocking | None = None
    """The filtering that each piece still needs, if any."""

    def __post_init__(self) -> None:
        # This covers the processes that render outside a pool: callers of `cut`, data loader
        # workers and Dask workers.
        raise_malloc_thresholds()

    @property
    def is_final(self) -> bool:
        """Whether an upright piece is a plain copy of `pixels`."""
        return self.origin == (0, 0) and self.step == (1, 1) and self.deblocking is None

    @classmethod
    def from_photo(cls, photo: Photo, framing: Framing) -> Self:
        """Crop `photo` for `framing`, and resize its cells if no piece needs filtering."""
        crop = framing.get_crop(photo.width, photo.height)
        scale = framing.get_scale(crop.width, crop.height)
        left, top, width, height = (value / photo.reduction for value in crop)
        pixels = photo.pixels[
            int(top) : int(np.ceil(top + height)), int(left) : int(np.ceil(left + width))
        ]
        deblocking = _choose_deblocking(photo, pixels, framing, crop)
        if photo.is_lossy and photo.reduction == 1 and framing.is_aligned(crop, LUMA_BLOCK_SIZE):
            pixels = _replace_edge_chroma(pixels, framing)
        can_resize_cells = framing.is_aligned(crop, photo.reduction) and scale <= _MAX_CUBIC_SCALE
        if can_resize_cells and not deblocking and framing.rotate != "free":
            # The colour profile is applied at the lower of the two resolutions.
            if scale > 1:
                return cls(_resize_cells(photo.convert_to_srgb(pixels), framing), scale)
            return cls(photo.convert_to_srgb(_resize_cells(pixels, framing)), scale)
        pixels = np.ascontiguousarray(photo.convert_to_srgb(pixels))
        step = width / framing.width, height / framing.height
        return cls(pixels, scale, (left % 1, top % 1), step, deblocking)

    def to_array(self, framing: Framing) -> np.ndarray:
        """Return the whole canvas as RGB at the size of `framing`, without any deblocking."""
        image = np.empty((framing.height, framing.width, 3), np.uint8)
        _resize_into(self.pixels, image)
        return image

    def flip_horizontally(self) -> Self:
        """Return the canvas flipped horizontally, to within one of its `pixels`."""
        return replace(self, pixels=cv2.flip(self.pixels, 1))


def _choose_deblocking(
    photo: Photo, pixels: np.ndarray, framing: Framing, crop: Crop
) -> Deblocking | None:
    """Return the filtering that hides the position and the rotation of the source's blocks."""
    is_upright = framing.rotate == "none"
    if is_upright and framing.is_aligned(crop, CHROMA_BLOCK_SIZE):
        return None
    strength = estimate_deblocking_strength(pixels, photo.is_lossy)
    if not strength:
        return None
    filters_luma = not (is_upright and framing.is_aligned(crop, LUMA_BLOCK_SIZE))
    return Deblocking(strength, photo.reduction, filters_luma)


def _replace_edge_chroma(pixels: np.ndarray, framing: Framing) -> np.ndarray:
    """Give each cell's outermost pixels the chroma of the next ones inward, and keep their luma.

    A decoder upsamples the chroma across block boundaries, so those pixels hold a quarter of the
    adjacent cell's. It does not do so when it decodes at a reduced scale.
    """
    result = pixels.copy()
    for lines, cell_count in zip((result, result.swapaxes(0, 1)), framing.grid_shape, strict=True):
        source_cell_size = len(lines) // cell_count
        for edge_index, inner_index in ((0, 1), (source_cell_size - 1, source_cell_size - 2)):
            edge = lines[edge_index::source_cell_size]
            inner = lines[inner_index::source_cell_size]
            edge_luma, inner_luma = (
                cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
                for rgb in (edge, inner)
            )
            edge[:] = (inner.astype(np.int16) + edge_luma - inner_luma).clip(0, 255)
    return result


def _resize_cells(pixels: np.ndarray, framing: Framing) -> np.ndarray:
    """Resize each cell of `pixels` separately, so that the kernel never reads another cell."""
    rows, columns = framing.grid_shape
    cells = pixels.reshape(rows, len(pixels) // rows, columns, -1, 3)
    canvas = np.empty((rows, framing.cell_size, columns, framing.cell_size, 3), np.uint8)
    for row, column in np.ndindex(rows, columns):
        _resize_into(cells[row, :, column], canvas[row, :, column])
    return canvas.reshape(framing.height, framing.width, 3)


def _resize_into(pixels: np.ndarray, target: np.ndarray) -> None:
    height, width = target.shape[:2]
    scale = min(width / pixels.shape[1], height / pixels.shape[0])
    interpolation = cv2.INTER_CUBIC if scale > _MIN_CUBIC_SCALE else cv2.INTER_AREA
    cv2.resize(pixels, (width, height), target, interpolation=interpolation)
