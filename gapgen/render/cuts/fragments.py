"""The layout of mating polygons."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gapgen.errors import UsageError
from gapgen.framing import Framing
from gapgen.images.geometry.pose import to_complex
from gapgen.puzzle import compute_cell_centers
from gapgen.recipe import Recipe
from gapgen.render.cuts.geometry import compute_radii
from gapgen.render.cuts.label_map import (
    compute_adjacency,
    rasterise_labels,
    reassign_detached_pixels,
)
from gapgen.render.pixels import remove_detached_pixels
from gapgen.spec import MATING_FRAME_CELLS

FRAME_MARGIN = 1.5
"""The transparent margin inside each piece's image, in pixels."""

_FRAME_SIZE_MULTIPLE = 4
_MIN_POLYGON_AREA = 4  # square pixels
_TOLERANCE = 1e-6  # pixels
# Rasterisation may lose this much of the polygons' area. A larger loss means that they overlap.
_MIN_RASTERISED_FRACTION = 0.98
_MAX_LOST_PIXELS_PER_PIECE = 16


class Fragments:
    """A layout of two or more non-overlapping polygons on the canvas.

    Args:
        recipe: The recipe that the cut received. It sets the size of the canvas.
        polygons: Each is a shapely polygon or a sequence of (x, y) vertices, in canvas pixels
            with y pointing down. Holes are ignored.
        on_grid: Whether to assign each polygon to a different cell of the recipe's grid, which
            minimises the squared distances to the cells. Otherwise the puzzle is loose.
        adjacency: A (polygons, polygons) boolean matrix of the pairs that share a crack. By
            default, these are the pairs whose pixels touch.
        eroded: Whether the polygons already include the recipe's erosion.

    Attributes:
        centers: The rounded (x, y) centroid of each piece, as (pieces, 2) float32. With `on_grid`,
            the pieces are in the order of their cells.
        adjacency: The (pieces, pieces) boolean matrix, in the order of `centers`.
        frame_size: The width and height of each piece's image, in pixels.

    Raises:
        UsageError: If there are fewer than two polygons, or one is smaller than 4 pixels, leaves
            the canvas or overlaps another; if `adjacency` has another shape; or if, with
            `on_grid`, there is not one polygon per cell, or one is wider than two cells.

    Examples:
        >>> import gapgen
        >>> recipe = gapgen.Recipe(grid=2, piece_size=32)
        >>> triangles = [[(0, 0), (60, 0), (0, 60)], [(60, 0), (60, 60), (0, 60)]]
        >>> gapgen.Fragments(recipe, triangles).centers.tolist()
        [[20.0, 20.0], [40.0, 40.0]]
    """

    def __init__(
        self,
        recipe: Recipe,
        polygons: Sequence[Any],
        on_grid: bool = False,
        adjacency: ArrayLike | None = None,
        eroded: bool = False,
    ) -> None:
        self.on_grid = on_grid
        self.eroded = eroded
        self._framing = recipe.framing
        pieces = np.array([shapely.Polygon(polygon) for polygon in polygons])
        _validate_polygons(pieces, self._framing)

        centroids = shapely.get_coordinates(shapely.centroid(pieces))
        self.frame_size = _compute_frame_size(pieces)
        piece_order = np.arange(len(pieces))
        if on_grid:
            _validate_grid_fit(recipe, len(pieces), self.frame_size)
            piece_order = _assign_pieces_to_cells(recipe, centroids)
            self.frame_size = MATING_FRAME_CELLS * recipe.piece_size
        pieces = pieces[piece_order]
        self.centers = centroids[piece_order].round().astype(np.float32)
        self._outlines = [
            to_complex(shapely.get_coordinates(piece.exterior))
            for piece in shapely.orient_polygons(pieces)
        ]
        self._total_area = shapely.area(pieces).sum()

        self.adjacency: np.ndarray | None
        if adjacency is None:
            self.adjacency = compute_adjacency(self._labels, len(pieces))
        else:
            self.adjacency = _reorder_adjacency(adjacency, piece_order)

    def get_mask(self, piece_index: int, rotation_degrees: float | None) -> np.ndarray:
        """Return the mask of one piece.

        An outline is rasterised after its free rotation, so that the direction of its pixel steps
        does not reveal the rotation.

        Args:
            piece_index: The index of the piece in `centers`.
            rotation_degrees: The piece's counter-clockwise free rotation, or None for no or a
                quarter rotation.

        Returns:
            A (frame_size, frame_size) boolean array, whose centre is the piece's centre.

        Raises:
            UsageError: If the polygons overlap.
        """
        center_x, center_y = self.centers[piece_index].astype(int)
        size = self.frame_size
        if rotation_degrees is None and not self.eroded:
            # The shared label map guarantees that neighbours have neither a gap nor an overlap.
            labels = self._padded_labels[center_y : center_y + size, center_x : center_x + size]
            return labels == piece_index + 1
        rotor = np.exp(-1j * np.radians(rotation_degrees or 0))
        outline = (self._outlines[piece_index] - complex(center_x, center_y)) * rotor
        labels = rasterise_labels([outline + complex(size, size) / 2], size, size)
        return remove_detached_pixels(labels > 0)

    @cached_property
    def _labels(self) -> np.ndarray:
        """The label map of the canvas, with a background border of one pixel."""
        outlines = [outline + (1 + 1j) for outline in self._outlines]
        labels = rasterise_labels(outlines, self._framing.height + 2, self._framing.width + 2)
        covered_area = np.count_nonzero(labels)
        allowed_loss = _MAX_LOST_PIXELS_PER_PIECE * len(outlines)
        if covered_area < _MIN_RASTERISED_FRACTION * self._total_area - allowed_loss:
            raise UsageError(
                f"polygons must not overlap, but their areas sum to {self._total_area:.0f} pixels "
                f"and they cover only {covered_area}."
            )
        reassign_detached_pixels(labels, outlines)
        return labels

    @cached_property
    def _padded_labels(self) -> np.ndarray:
        """The label map with a border of half a frame, so a piece's centre indexes its corner."""
        return np.pad(self._labels, self.frame_size // 2 - 1)


def _validate_polygons(polygons: np.ndarray, framing: Framing) -> None:
    if len(polygons) < 2:
        raise UsageError(f"polygons must contain at least 2 polygons, got {len(polygons)}.")
    areas = shapely.area(polygons)
    if not (areas >= _MIN_POLYGON_AREA).all():
        raise UsageError(
            f"polygons must each have an area of at least {_MIN_POLYGON_AREA} pixels, "
            f"got {areas.min():g} for polygons[{areas.argmin()}]."
        )
    left, top, right, bottom = shapely.total_bounds(polygons)
    if (
        min(left, top) < -_TOLERANCE
        or right > framing.width + _TOLERANCE
        or bottom > framing.height + _TOLERANCE
    ):
        raise UsageError(
            f"polygons must lie within the {framing.width} x {framing.height} px canvas, "
            f"got x from {left:g} to {right:g} and y from {top:g} to {bottom:g}."
        )


def _compute_frame_size(polygons: np.ndarray) -> int:
    """Return the smallest image size that holds each centred polygon at any rotation."""
    diameter = 2 * (compute_radii(polygons).max() + FRAME_MARGIN - _TOLERANCE)
    return _FRAME_SIZE_MULTIPLE * int(np.ceil(diameter / _FRAME_SIZE_MULTIPLE))


def _validate_grid_fit(recipe: Recipe, polygon_count: int, required_frame_size: int) -> None:
    cell_count = recipe.rows * recipe.columns
    if polygon_count != cell_count:
        raise UsageError(
            f"on_grid=True requires one polygon for each of the {cell_count} cells, "
            f"got {polygon_count}."
        )
    frame_size = MATING_FRAME_CELLS * recipe.piece_size
    # The required size was rounded up to a multiple of 4, and `frame_size` is only even.
    if required_frame_size > frame_size + 2:
        raise UsageError(
            f"on_grid=True requires each polygon to fit a {frame_size} px image around its "
            f"centroid, but the largest needs {required_frame_size} px."
        )


def _assign_pieces_to_cells(recipe: Recipe, centroids: np.ndarray) -> np.ndarray:
    """Return the polygon index for each cell that minimises the total squared distance."""
    cells = np.arange(len(centroids))
    cell_centers = compute_cell_centers(cells, recipe.columns, recipe.piece_size)
    _, polygon_indices = linear_sum_assignment(cdist(cell_centers, centroids, "sqeuclidean"))
    return polygon_indices


def _reorder_adjacency(adjacency: ArrayLike, piece_order: np.ndarray) -> np.ndarray:
    expected_shape = (len(piece_order), len(piece_order))
    if np.shape(adjacency) != expected_shape:
        raise UsageError(f"adjacency must have shape {expected_shape}, got {np.shape(adjacency)}.")
    return np.asarray(adjacency, bool)[np.ix_(piece_order, piece_order)]
