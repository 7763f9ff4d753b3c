"""The eight shape features of the GAP paper, in pixels.

The contour is 8-connected and runs through the centres of the boundary pixels. The paper does not
define its last two features, so their definitions are gapgen's.
"""

import cv2
import numpy as np

MASK_SIZE = 128
"""The width and height, in pixels, to which validation scales every mask before measuring it."""

FEATURES = (
    "area",  # the number of foreground pixels, A
    "perimeter",  # the length of the contour, P
    "aspect_ratio",  # long side / short side of the minimum-area rotated rectangle
    "solidity",  # the area inside the contour / the area of its convex hull
    "circularity",  # 4 pi A / P^2
    "compactness",  # P^2 / A
    "vertices",  # the vertex count after Douglas-Peucker simplification with a tolerance of 1% of P
    "concavities",  # the number of convexity defects deeper than 2 px
)

_VERTEX_TOLERANCE = 0.01
CONCAVITY_DEPTH_THRESHOLD = 2.0


def measure_features(mask: np.ndarray) -> np.ndarray:
    """Return the `FEATURES` of a 2D boolean mask.

    All are finite, even for a line or a single pixel, and all are 0 for an empty mask.
    """
    if not mask.any():
        return np.zeros(len(FEATURES))
    contour = trace_contour(mask)
    area = np.count_nonzero(mask)
    perimeter = max(cv2.arcLength(contour, closed=True), 1.0)
    _, rectangle_size, _ = cv2.minAreaRect(contour)
    short_side, long_side = sorted(rectangle_size)
    # The boundary pixels extend half a pixel beyond the contour on both sides.
    aspect_ratio = (long_side + 1) / (short_side + 1)
    hull_area = cv2.contourArea(cv2.convexHull(contour))
    solidity = cv2.contourArea(contour) / hull_area if hull_area else 1.0
    circularity = 4 * np.pi * area / perimeter**2
    compactness = perimeter**2 / area
    vertex_count = len(cv2.approxPolyDP(contour, _VERTEX_TOLERANCE * perimeter, closed=True))
    defect_depths, _ = measure_convexity_defects(contour)
    concavity_count = np.count_nonzero(defect_depths > CONCAVITY_DEPTH_THRESHOLD)
    return np.array(
        [
            area,
            perimeter,
            aspect_ratio,
            solidity,
            circularity,
            compactness,
            vertex_count,
            concavity_count,
        ]
    )


def trace_contour(mask: np.ndarray) -> np.ndarray:
    """Return the boundary pixels of the largest component of `mask`, as int32 (n, 2) x and y."""
    pixels = np.ascontiguousarray(mask, dtype=bool).view(np.uint8)
    contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return max(contours, key=cv2.contourArea)[:, 0]


def to_complex_points(contour: np.ndarray) -> np.ndarray:
    """Convert (n, 2) x and y to n complex numbers x + iy."""
    return contour @ np.array([1, 1j])


def compute_polygon_edges(contour: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the complex edge vectors of `contour` after Douglas-Peucker simplification."""
    vertices = to_complex_points(cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0])
    return vertices - np.roll(vertices, 1)


def measure_convexity_defects(contour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the defect depth and the length of each edge of the convex hull, in pixels.

    `cv2.convexityDefects` raises on a contour that touches itself, as it does at a one-pixel spur.
    """
    hull_indices = np.sort(cv2.convexHull(contour, returnPoints=False).ravel()).astype(int)
    # Start at a hull vertex, so that the points of each hull edge are contiguous.
    points = np.roll(to_complex_points(contour), -hull_indices[0])
    hull_indices = hull_indices - hull_indices[0]
    hull_vertices = points[hull_indices]
    hull_edges = np.roll(hull_vertices, -1) - hull_vertices
    edge_indices = np.searchsorted(hull_indices, np.arange(len(points)), side="right") - 1
    offsets = points - hull_vertices[edge_indices]
    cross_products = np.abs((offsets * hull_edges[edge_indices].conj()).imag)
    edge_lengths = np.abs(hull_edges)
    depths = np.maximum.reduceat(cross_products, hull_indices) / np.maximum(edge_lengths, 1)
    return depths, edge_lengths
