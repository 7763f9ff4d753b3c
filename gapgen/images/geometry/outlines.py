"""The outlines of pieces. Internally, an outline is a clockwise array of complex vertices."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from gapgen.images.geometry.pose import to_complex, to_xy, transform_points
from gapgen.puzzle import Puzzle

_MIN_VERTEX_COUNT = 4
_MIN_CONTOUR_PIXELS = 8  # A shorter contour is too short to smooth.
_PIXEL_CORNERS = 0.7 * 1j ** np.arange(0.5, 4)  # a square of about one pixel, centred on 0
_SMOOTHING_KERNEL = (0.1, 0.25, 0.3, 0.25, 0.1)  # removes the staircase of a pixel contour


def outlines(puzzle: Puzzle | Mapping[str, Any], solved: bool = False) -> list[np.ndarray]:
    """Trace the outline of each piece as a polygon.

    Args:
        puzzle: A `Puzzle`, or a dataset row.
        solved: If False, coordinates are relative to the top left corner of each piece's image.
            If True, they are canvas coordinates in the solved puzzle.

    Returns:
        For each piece, a (points, 2) float32 array of (x, y) in pixels, with y downwards. The
        points are clockwise and about one pixel apart, and the first is not repeated. With
        `solved`, the array of a distractor is empty.

    Raises:
        UsageError: `puzzle` is neither a `Puzzle` nor a valid row.

    Examples:
        >>> import numpy as np
        >>> import gapgen
        >>> pieces = np.full((4, 32, 32, 4), 255, np.uint8)
        >>> puzzle = gapgen.Puzzle(pieces, positions=[3, 0, 1, 2], grid=2)
        >>> gapgen.outlines(puzzle, solved=True)[0].mean(axis=0).round().tolist()
        [48.0, 48.0]
    """
    puzzle = Puzzle.from_row(puzzle)
    piece_outlines = trace_outlines(puzzle.pieces)
    if solved:
        piece_outlines = transform_outlines(
            piece_outlines, puzzle.rotations, puzzle.centers, puzzle.is_target_piece
        )
    offset = 0 if solved else puzzle.pieces.shape[1] / 2
    return [(to_xy(outline) + offset).astype(np.float32) for outline in piece_outlines]


def trace_outlines(pieces: np.ndarray, spacing: float = 1) -> list[np.ndarray]:
    """Apply `trace_outline` to the alpha channel of each of the (N, S, S, 4) `pieces`."""
    return [
        trace_outline(cv2.extractChannel(piece, 3), spacing)
        for piece in np.ascontiguousarray(pieces)
    ]


def trace_outline(mask: np.ndarray, spacing: float = 1) -> np.ndarray:
    """Return the longest outer contour of a uint8 `mask`, relative to the centre of the image.

    The vertices are `spacing` pixels apart. An empty mask has none.
    """
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return np.empty(0, complex)
    height, width = mask.shape
    clockwise_contour = max(contours, key=len)[::-1, 0]
    points = to_complex(clockwise_contour) - complex(width - 1, height - 1) / 2
    if len(points) < _MIN_CONTOUR_PIXELS:
        return points.mean() + _PIXEL_CORNERS
    kernel_radius = len(_SMOOTHING_KERNEL) // 2
    wrapped_points = np.concatenate([points[-kernel_radius:], points, points[:kernel_radius]])
    smoothed_points = np.convolve(wrapped_points, _SMOOTHING_KERNEL, "valid")
    # The contour passes through pixel centres, which are half a pixel inside the boundary.
    boundary = smoothed_points + 0.5 * compute_normals(smoothed_points)
    return resample_outline(boundary, spacing)


def resample_outline(outline: np.ndarray, spacing: float) -> np.ndarray:
    """Return at least four equidistant points on `outline`, about `spacing` pixels apart."""
    closed_outline = np.append(outline, outline[0])
    arc_lengths = np.append(0, np.abs(np.diff(closed_outline)).cumsum())
    perimeter = arc_lengths[-1]
    point_count = max(round(perimeter / spacing), _MIN_VERTEX_COUNT)
    return np.interp(
        np.arange(point_count) * (perimeter / point_count), arc_lengths, closed_outline
    )


def compute_normals(outline: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return each outward unit normal, from the chord between vertices `radius` to either side."""
    indices = np.arange(len(outline))
    next_vertices = outline.take(indices + radius, mode="wrap")
    previous_vertices = outline.take(indices - radius, mode="wrap")
    chords = next_vertices - previous_vertices
    return -1j * chords / (np.abs(chords) + 1e-9)


def compute_area(outline: np.ndarray) -> float:
    """Return the signed area by the shoelace formula. It is positive for a clockwise outline."""
    cross_products = np.vdot(outline[:-1], outline[1:]) + np.vdot(outline[-1:], outline[:1])
    return float(cross_products.imag / 2)


def transform_outlines(
    piece_outlines: Sequence[np.ndarray],
    rotations: np.ndarray,
    centers: np.ndarray,
    is_placed: np.ndarray,
) -> list[np.ndarray]:
    """Map outlines to the canvas. An outline becomes empty where `is_placed` is False."""
    return [
        transform_points(outline, rotation, center) if is_piece_placed else outline[:0]
        for outline, rotation, center, is_piece_placed in zip(
            piece_outlines, rotations, centers, is_placed, strict=True
        )
    ]
