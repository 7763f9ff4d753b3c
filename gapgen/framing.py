"""The size of a canvas, and the region of a source image that it shows."""

from dataclasses import dataclass
from typing import NamedTuple

CHROMA_BLOCK_SIZE = 16
"""The size of a JPEG block of subsampled chroma, in source pixels."""
LUMA_BLOCK_SIZE = 8
"""The size of a JPEG block of luma, in source pixels."""
MIN_RETAINED_FRACTION = 0.75
"""The fraction of each side of the crop that aligning it must retain."""


class Crop(NamedTuple):
    """A rectangle in pixels of the upright source image."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Framing:
    """The size of a canvas in pixels, and the rules for fitting an image to it."""

    width: int
    height: int
    fit: str = "crop"
    """`crop` keeps the image's aspect ratio, and `stretch` takes the canvas's."""
    rotate: str = "none"
    """The recipe's rotation, which decides which compression artifacts must be removed."""
    cell_size: int = 0
    """The size of a cell in canvas pixels, if each piece lies inside one cell; otherwise 0."""

    @property
    def longer_side(self) -> int:
        return max(self.width, self.height)

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The rows and columns of cells. It requires a `cell_size`."""
        return self.height // self.cell_size, self.width // self.cell_size

    def get_scale(self, width: int, height: int) -> float:
        """Return the canvas pixels per image pixel, along the axis that is enlarged more."""
        return max(self.width / width, self.height / height)

    def get_largest_crop(self, width: int, height: int) -> Crop:
        """Return the largest centred crop of a `width` x `height` image that `fit` allows."""
        if self.fit == "stretch":
            return Crop(0, 0, width, height)
        scale = self.get_scale(width, height)
        crop_width = max(round(self.width / scale), 1)
        crop_height = max(round(self.height / scale), 1)
        return Crop((width - crop_width) // 2, (height - crop_height) // 2, crop_width, crop_height)

    def get_crop(self, width: int, height: int) -> Crop:
        """Return the region of a `width` x `height` image that the canvas shows.

        Each cell covers a whole number of JPEG blocks, or failing that of pixels. The periodic
        artifacts of compression and resampling then have the same phase in every cell, so their
        phase does not identify a cell.
        """
        largest = self.get_largest_crop(width, height)
        if not self.cell_size:
            return largest
        rows, columns = self.grid_shape
        for block_size in (CHROMA_BLOCK_SIZE, LUMA_BLOCK_SIZE, 1):
            cell_width = largest.width // (columns * block_size) * block_size
            cell_height = largest.height // (rows * block_size) * block_size
            if self.fit == "crop":
                cell_width = cell_height = min(cell_width, cell_height)
            crop_width, crop_height = columns * cell_width, rows * cell_height
            retained = min(crop_width / largest.width, crop_height / largest.height)
            if retained >= MIN_RETAINED_FRACTION:
                left = _center_on_blocks(width - crop_width, block_size)
                top = _center_on_blocks(height - crop_height, block_size)
                return Crop(left, top, crop_width, crop_height)
        return largest

    def is_aligned(self, crop: Crop, block_size: int) -> bool:
        """Return whether each cell of `crop` spans a multiple of `block_size` source pixels."""
        if not self.cell_size:
            return False
        rows, columns = self.grid_shape
        return crop.width % (columns * block_size) == 0 and crop.height % (rows * block_size) == 0


def _center_on_blocks(margin: int, block_size: int) -> int:
    """Return the multiple of `block_size` that is nearest to half of `margin`."""
    return (margin + block_size - 1) // (2 * block_size) * block_size
