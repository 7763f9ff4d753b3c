"""The `Cut` and `Layout` protocols, and the layout with one mask in each grid cell."""

from typing import Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

from gapgen.errors import UsageError
from gapgen.puzzle import compute_cell_centers
from gapgen.recipe import Recipe
from gapgen.render.pixels import find_outline_vertices, remove_detached_pixels

_HALF_PIXEL_DIAGONAL = np.sqrt(0.5)


class Layout(Protocol):
    """The mask and the position of each piece. `Cells` and `Fragments` implement it."""

    centers: np.ndarray
    """(pieces, 2) float32: the (x, y) canvas coordinates of the centre of each piece's image."""
    adjacency: np.ndarray | None
    """(pieces, pieces) bool: which pieces share a crack. None if the pieces do not mate."""
    frame_size: int
    """The width and height of each piece's image, in pixels."""
    on_grid: bool
    """Whether piece k belongs to cell k."""
    eroded: bool
    """Whether the masks already include the recipe's erosion."""

    def get_mask(self, piece_index: int, rotation_degrees: float | None) -> np.ndarray:
        """Return a (frame_size, frame_size) boolean mask, for a free rotation or else upright."""
        ...


class Cut(Protocol):
    """A callable that computes the layout of a puzzle. It has no access to the image.

    Pass a class, an instance or a `module:Class` reference as the recipe's `cut`. A class is
    instantiated without arguments. An optional attribute `credit`, of type `Credit`, states the
    origin and terms of the shapes for the dataset card.

    Examples:
        >>> import gapgen
        >>> from PIL import Image
        >>> class Halves:
        ...     def __call__(self, recipe, rng):
        ...         left = [(0, 0), (32, 0), (32, 64), (0, 64)]
        ...         right = [(32, 0), (64, 0), (64, 64), (32, 64)]
        ...         return gapgen.Fragments(recipe, [left, right])
        >>> puzzle = gapgen.cut(Image.radial_gradient("L"), grid=2, piece_size=32, cut=Halves)
        >>> puzzle.adjacency.tolist()
        [[False, True], [True, False]]
    """

    def __call__(self, recipe: Recipe, rng: np.random.Generator) -> Layout:
        """Return the layout of one puzzle.

        Args:
            recipe: The settings of the build, such as `rows`, `columns` and `piece_size`.
            rng: The generator for this puzzle. Draw all randomness from it, so that builds are
                reproducible.

        Returns:
            A `Cells` with a mask for each cell, or a `Fragments` with polygons on the canvas.
        """
        ...


class Cells:
    """A layout with one mask in each cell of the recipe's grid.

    Args:
        recipe: The recipe that the cut received.
        masks: Boolean masks with shape (rows * columns, piece_size, piece_size), in row-major
            order of the cells.
        upright: Whether the masks have a preferred orientation. With `rotate="quarter"`, such
            masks are first rotated at random, so that a mask does not reveal its piece's rotation.

    Attributes:
        masks: The boolean masks.
        centers: The (x, y) centre of each cell in canvas pixels, as (cells, 2) float32.
        frame_size: The width and height of each piece's image, which is `piece_size`.

    Raises:
        UsageError: If `masks` has another shape, or a mask is empty.

    Examples:
        >>> import gapgen
        >>> import numpy as np
        >>> recipe = gapgen.Recipe(grid=2, piece_size=32)
        >>> gapgen.Cells(recipe, np.ones((4, 32, 32), bool)).centers.tolist()
        [[16.0, 16.0], [48.0, 16.0], [16.0, 48.0], [48.0, 48.0]]
    """

    adjacency: np.ndarray | None = None
    on_grid = True
    eroded = False

    def __init__(self, recipe: Recipe, masks: ArrayLike, upright: bool = True) -> None:
        self.masks = np.ascontiguousarray(masks, bool)
        self.upright = upright
        self.frame_size = recipe.piece_size
        cell_count = recipe.rows * recipe.columns
        expected_shape = (cell_count, self.frame_size, self.frame_size)
        if self.masks.shape != expected_shape:
            raise UsageError(f"masks must have shape {expected_shape}, got {self.masks.shape}.")
        empty_indices = np.flatnonzero(~self.masks.any((1, 2)))
        if len(empty_indices):
            raise UsageError(
                f"masks must each contain a pixel, but masks[{empty_indices[0]}] is empty."
            )
        self.centers = compute_cell_centers(np.arange(cell_count), recipe.columns, self.frame_size)

    def randomise_orientations(self, rng: np.random.Generator) -> None:
        """Replace each mask with its rotation by a random multiple of 90 degrees.

        Args:
            rng: The generator from which the rotations are drawn.
        """
        quarter_counts = rng.integers(4, size=len(self.masks))
        self.masks = np.stack(list(map(np.rot90, self.masks, quarter_counts, strict=True)))

    def get_mask(self, piece_index: int, rotation_degrees: float | None) -> np.ndarray:
        """Return the mask of one piece.

        For a free rotation, the mask is shrunk so that the artwork can rotate under it. A mask
        that rotated with its cell would show the cell's sides, and so reveal the rotation.

        Args:
            piece_index: The index of the piece's cell.
            rotation_degrees: The piece's free rotation, or None for no or a quarter rotation.

        Returns:
            A (frame_size, frame_size) boolean array.
        """
        mask = self.masks[piece_index]
        return mask if rotation_degrees is None else _fit_to_inscribed_circle(mask)


def _fit_to_inscribed_circle(mask: np.ndarray) -> np.ndarray:
    """Scale and translate a square mask until it just fits the circle inscribed in its array."""
    size = len(mask)
    (circle_x, circle_y), radius = cv2.minEnclosingCircle(find_outline_vertices(mask))
    scale = (size / 2) / (radius + _HALF_PIXEL_DIAGONAL)
    center = (size - 1) / 2
    matrix = np.array(
        [[scale, 0, center - scale * circle_x], [0, scale, center - scale * circle_y]]
    )
    coverage = cv2.warpAffine(mask.view(np.uint8) * 255, matrix, (size, size))
    return remove_detached_pixels(coverage > 127)
