"""The contours of a puzzle's pieces: evenly spaced points, and the colours just inside them."""

import cv2
import numpy as np

from gapgen.images.geometry.outlines import compute_area, compute_normals, trace_outlines
from gapgen.images.geometry.pose import to_xy

PIECE_SIZE = 128
"""The piece size that mend is trained at, in pixels. Other pieces are resized to it."""
POINT_SPACING = 3.0
"""The distance between consecutive contour points, in pixels."""
SUPPORT_DIRECTIONS = np.exp(2j * np.pi * np.arange(12) / 12)
"""The unit vectors along which the extent of a piece is measured, to approximate its hull."""

_SAMPLE_POINT_COUNT = 48
_SMOOTHING_RADIUS = 3  # points on each side of a smoothed normal
_EMPTY_PIECE_OUTLINE = 1j ** np.arange(4)  # a tiny square, for a piece that downscaling has erased

# Distances inside the contour at which colours are sampled, in pixels.
_FULL_RESOLUTION_DEPTHS = (1.5, 4)
_HALF_RESOLUTION_DEPTHS = (8, 14, 24)
_RGB_TO_LUMA_CHROMA = np.array([[0.33, 0.34, 0.33], [0.7, 0, -0.7], [-0.5, 1, -0.5]], np.float32)

# The nearest-point lookup grids, in pixels.
_LOOKUP_CELL_SIZE = 2
_LOOKUP_MARGIN = 24


class Contours:
    """The contour points of all pieces, concatenated. A point index refers to this concatenation.

    Each point is in the frame of its piece, whose origin is the centre of the piece's image.

    Attributes:
        points: (points,) complex64, clockwise around each piece.
        normals: (points,) complex64 outward unit normals.
        smoothed_normals: (points,) outward unit normals over a wider neighbourhood.
        colours: (points, 5, 3) luma and chroma in grey levels, at five increasing depths.
        piece_indices: (points,) the piece of each point.
        point_counts: (pieces,) the number of points of each piece.
        start_indices: (pieces,) the index of each piece's first point.
        sample_indices: (pieces, 48) the indices of an evenly spaced subset of each piece's points.
        areas: (pieces,) in square pixels, at least 1.
        centroids: (pieces,) the mean of each piece's points.
        mean_radii: (pieces,) the mean distance of the points from the centroid.
        max_radii: (pieces,) the maximum distance of the points from the centroid.
    """

    def __init__(self, pieces: np.ndarray) -> None:
        """Trace `pieces`, which are uint8 RGBA with shape (pieces, size, size, 4)."""
        outlines = [
            outline if len(outline) else _EMPTY_PIECE_OUTLINE
            for outline in trace_outlines(pieces, POINT_SPACING)
        ]
        self.piece_count = len(outlines)
        self.point_counts = np.array([len(outline) for outline in outlines])
        self.start_indices = self.point_counts.cumsum() - self.point_counts
        self.piece_indices = np.repeat(np.arange(self.piece_count), self.point_counts)
        sample_offsets = np.arange(_SAMPLE_POINT_COUNT) * self.point_counts[:, None]
        self.sample_indices = self.start_indices[:, None] + sample_offsets // _SAMPLE_POINT_COUNT

        self.points = np.concatenate(outlines).astype(np.complex64)
        normals = [compute_normals(outline) for outline in outlines]
        self.normals = np.concatenate(normals).astype(np.complex64)
        self.smoothed_normals = np.concatenate(
            [compute_normals(outline, _SMOOTHING_RADIUS) for outline in outlines]
        )

        self.areas = np.array([max(compute_area(outline), 1) for outline in outlines])
        self.centroids = np.array([outline.mean() for outline in outlines])
        radii = [np.abs(outline - outline.mean()) for outline in outlines]
        self.mean_radii = np.array([piece_radii.mean() for piece_radii in radii])
        self.max_radii = np.array([piece_radii.max() for piece_radii in radii])

        self.colours = np.concatenate(
            [self._sample_colours(piece_index, image) for piece_index, image in enumerate(pieces)]
        )
        self._lookup = _NearestPointLookup(outlines, self.start_indices)

    def get_point_slice(self, piece_index: int) -> slice:
        """Return the slice of the per-point arrays that belongs to one piece."""
        start = self.start_indices[piece_index]
        return slice(start, start + self.point_counts[piece_index])

    def offset_indices(self, point_indices: np.ndarray, offsets: np.ndarray | int) -> np.ndarray:
        """Return the indices `offsets` points further along the same contours, wrapping around."""
        piece_indices = self.piece_indices[point_indices]
        starts = self.start_indices[piece_indices]
        return starts + (point_indices - starts + offsets) % self.point_counts[piece_indices]

    def find_nearest_points(
        self, piece_indices: np.ndarray, query_points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the approximately nearest contour point of each query, and whether it is inside.

        Row i of the (N, M) `query_points` is in the frame of piece `piece_indices[i]`, and is
        compared with that piece. The results are (N, M) point indices and (N, M) booleans.
        """
        entries = self._lookup.get_entries(piece_indices, query_points)
        return entries >> 1, (entries & 1).astype(bool)

    def _sample_colours(self, piece_index: int, image: np.ndarray) -> np.ndarray:
        """Return the rows of `colours` for one piece."""
        point_slice = self.get_point_slice(piece_index)
        depths = np.array([*_FULL_RESOLUTION_DEPTHS, *_HALF_RESOLUTION_DEPTHS])
        positions = (
            self.points[point_slice, None] - self.smoothed_normals[point_slice, None] * depths
        )
        image_center = (len(image) - 1) * (0.5 + 0.5j)
        coordinates = to_xy(positions + image_center).astype(np.float32)
        shallow, deep = np.split(coordinates, [len(_FULL_RESOLUTION_DEPTHS)], axis=1)

        image = np.ascontiguousarray(image)
        shallow_pixels = cv2.remap(image, shallow, None, cv2.INTER_LINEAR)
        deep_pixels = cv2.remap(cv2.pyrDown(image), deep / 2, None, cv2.INTER_LINEAR)
        pixels = np.concatenate([shallow_pixels, deep_pixels], 1, dtype=np.float32)
        # RGB is 0 where alpha is 0, so interpolated colours are premultiplied and must be divided
        # by alpha. With this offset, a fully transparent sample takes the piece's mean colour.
        pixels += 0.01 * pixels.mean((0, 1)) + 1e-6
        return (255 * pixels[..., :3] / pixels[..., 3:]) @ _RGB_TO_LUMA_CHROMA.T


class _NearestPointLookup:
    """A precomputed grid around each piece, with all grids flattened into one array.

    A cell's entry is twice the index of the nearest contour point, plus 1 if the cell is inside
    the piece, so that one memory access answers both queries.
    """

    def __init__(self, outlines: list[np.ndarray], start_indices: np.ndarray) -> None:
        grids, origins = zip(*map(_create_lookup_grid, outlines), strict=True)
        self._origins = np.array(origins, np.complex64)
        self._grid_shapes = np.array([grid.shape for grid in grids], np.int32)
        self._grid_offsets = np.cumsum([0, *(grid.size for grid in grids)])
        self._entries = np.concatenate(
            [grid.ravel() + 2 * start for grid, start in zip(grids, start_indices, strict=True)]
        )

    def get_entries(self, piece_indices: np.ndarray, query_points: np.ndarray) -> np.ndarray:
        """Return the entries at `query_points`. A point beyond its grid takes the closest cell."""
        cells = query_points - self._origins[piece_indices, None]
        cells *= np.float32(1 / _LOOKUP_CELL_SIZE)
        height, width = self._grid_shapes[piece_indices].T[..., None]
        x = np.minimum(np.maximum(cells.real.astype(np.int32), 0), width - 1)
        y = np.minimum(np.maximum(cells.imag.astype(np.int32), 0), height - 1)
        return self._entries.take(self._grid_offsets[piece_indices, None] + y * width + x)


def _create_lookup_grid(outline: np.ndarray) -> tuple[np.ndarray, complex]:
    """Return one piece's grid of entries, with indices into `outline`, and its top left corner."""
    origin = complex(*to_xy(outline).min(0) - _LOOKUP_MARGIN)
    cells = to_xy((outline - origin) / _LOOKUP_CELL_SIZE)
    x, y = cells.astype(int).T
    margin_cells = _LOOKUP_MARGIN // _LOOKUP_CELL_SIZE
    off_contour_mask = np.ones((y.max() + margin_cells, x.max() + margin_cells), np.uint8)
    off_contour_mask[y, x] = 0

    _, voronoi_labels = cv2.distanceTransformWithLabels(
        off_contour_mask, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    labels = np.asarray(voronoi_labels, np.int32)
    point_index_by_label = np.zeros(labels.max() + 1, np.int32)
    point_index_by_label[labels[y, x]] = np.arange(len(outline))

    # The vertices have three fractional bits, and are measured from the centre of the first cell.
    vertices = (8 * cells - 4).astype(np.int32)
    inside_mask = cv2.fillPoly(np.zeros_like(off_contour_mask), [vertices], 1, shift=3)
    return 2 * point_index_by_label[labels] + inside_mask, origin
