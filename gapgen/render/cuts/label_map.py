"""Label maps: int16 images in which 0 is the background, and k + 1 is piece k.

An outline is a closed ring of complex pixel coordinates, whose last point repeats its first.
"""

from collections.abc import Sequence

import numpy as np

from gapgen.images.masks import compute_scanline_runs
from gapgen.render.pixels import remove_detached_pixels

_UNASSIGNED = -1


def rasterise_labels(outlines: Sequence[np.ndarray], height: int, width: int) -> np.ndarray:
    """Return the label map in which each pixel belongs to the outline that holds its centre.

    The outlines must have positive signed area. Where they overlap, their labels are summed.
    `cv2.fillPoly` would assign the pixels along a crack to whichever piece it drew last.
    """
    points = np.concatenate(outlines)
    labels, run_lengths = compute_scanline_runs(
        points.real - 0.5,
        points.imag - 0.5,
        ring_lengths=np.array([len(outline) for outline in outlines]),
        ring_weights=np.arange(1, len(outlines) + 1),
        ring_row_offsets=np.zeros(len(outlines), np.int64),
        shape=(height, width),
    )
    return np.repeat(labels, run_lengths).reshape(height, width)


def reassign_detached_pixels(labels: np.ndarray, outlines: Sequence[np.ndarray]) -> None:
    """Give an adjacent label to the pixels that a sharp tip cut off, or that two pieces share.

    `labels` is modified in place, and must have a background border of one pixel.
    """
    is_detached = labels != 0
    for label, outline in enumerate(outlines, 1):
        box = _get_pixel_span(outline.imag), _get_pixel_span(outline.real)
        is_detached[box] &= ~remove_detached_pixels(labels[box] == label)
    is_background = labels == 0
    is_hole = is_background ^ remove_detached_pixels(is_background)
    if is_hole.sum() <= len(outlines):  # larger holes between the pieces are intended
        is_detached |= is_hole

    width = labels.shape[1]
    neighbour_offsets = (1, -1, width, -width)
    flat_labels = labels.ravel()
    pending_indices = np.flatnonzero(is_detached)
    flat_labels[pending_indices] = _UNASSIGNED
    while len(pending_indices):
        neighbour_labels = flat_labels[pending_indices[:, None] + neighbour_offsets]
        flat_labels[pending_indices] = neighbour_labels.max(1)
        pending_indices = pending_indices[flat_labels[pending_indices] == _UNASSIGNED]


def compute_adjacency(labels: np.ndarray, piece_count: int) -> np.ndarray:
    """Return the boolean matrix of the pieces that have 4-adjacent pixels.

    `labels` must have a background border of one pixel.
    """
    is_adjacent = np.zeros((piece_count + 1, piece_count + 1), bool)
    flat_labels = labels.ravel()
    for offset in (1, labels.shape[1]):
        boundary_indices = np.flatnonzero(flat_labels[offset:] != flat_labels[:-offset])
        is_adjacent[flat_labels[boundary_indices], flat_labels[boundary_indices + offset]] = True
    return (is_adjacent | is_adjacent.T)[1:, 1:]


def _get_pixel_span(coordinates: np.ndarray) -> slice:
    return slice(int(coordinates.min()), int(coordinates.max()) + 1)
