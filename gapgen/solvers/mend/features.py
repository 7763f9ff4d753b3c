"""Input features of the mend network, for contour points and for joins.

Trained weights depend on the order of the features, and on the constants that scale each of them
to a range of about -1 to 1.
"""

from typing import NamedTuple

import numpy as np

from gapgen.images.geometry.pose import to_xy
from gapgen.solvers.mend.contours import POINT_SPACING, SUPPORT_DIRECTIONS, Contours
from gapgen.solvers.mend.joins import WINDOW_OFFSETS, ContactGeometry, Joins

POINT_FEATURE_COUNT = 66
WINDOW_FEATURE_COUNT = 16
SUMMARY_FEATURE_COUNT = 5

_CHORD_SPANS = np.array([1, 2, 3, 5, 8, 12, 18])  # in contour points
_CHORD_OFFSETS = np.concatenate([-_CHORD_SPANS, _CHORD_SPANS])
_TYPICAL_PIECE_AREA = 10_000  # square pixels
_MID_GREY = (128, 0, 0)  # in luma and chroma


class JoinFeatures(NamedTuple):
    """The network's float32 input for a batch of joins."""

    window: np.ndarray
    """(joins, window points, WINDOW_FEATURE_COUNT). The network also uses the first two features
    as masks: 0 is the point's proximity to the other piece, and 1 is zero where the window has
    wrapped around a short contour."""
    summary: np.ndarray
    """(joins, SUMMARY_FEATURE_COUNT)."""


def compute_point_features(contours: Contours) -> np.ndarray:
    """Return (points, POINT_FEATURE_COUNT) float32 features, which are invariant to rotation."""
    point_count = len(contours.points)
    point_indices = np.arange(point_count)
    piece_indices = contours.piece_indices

    # Vectors in the local frame of each point: real is outward, and imaginary is along the contour.
    to_local_frame = contours.smoothed_normals[:, None].conj()
    chord_ends = contours.points[contours.offset_indices(point_indices[:, None], _CHORD_OFFSETS)]
    chords = (chord_ends - contours.points[:, None]) * to_local_frame
    to_centroid = (contours.centroids[piece_indices] - contours.points)[:, None] * to_local_frame

    colours = contours.colours
    colour_mean = colours.mean((0, 1))
    colour_std = colours.std((0, 1)) + 2
    piece_colour_sums = np.add.reduceat(colours.mean(1), contours.start_indices)
    piece_colour_means = piece_colour_sums / contours.point_counts[:, None]
    next_colours = colours[contours.offset_indices(point_indices, 1), :3]
    previous_colours = colours[contours.offset_indices(point_indices, -1), :3]

    feature_groups = (
        # Shape: the curvature and the straightness of the contour at several scales.
        np.arcsinh(1.5 * chords.real / np.abs(_CHORD_OFFSETS) ** 0.75),
        2 * (1 - chords.imag / (POINT_SPACING * _CHORD_OFFSETS)),
        to_xy(to_centroid / 50),
        _compute_log_areas(contours)[piece_indices],
        # Colour: the puzzle's contrast, then colours relative to the puzzle and to the piece.
        np.log(colour_std[0] / 10).repeat(point_count),
        (colours[:, 0] - colour_mean) / colour_std,
        (colours[:, 2] - colour_mean) / colour_std,
        (colours[:, 1] - piece_colour_means[piece_indices]) / colour_std,
        # Colour gradients across and along the contour, then the absolute colour.
        np.arcsinh(np.diff(colours, axis=1) / 2) / 2,
        np.arcsinh((next_colours - previous_colours) / 2) / 2,
        (colours[:, 0] - _MID_GREY) / 64,
        # Roughness: the angle between the normal and the smoothed normal.
        np.arcsinh(2 * (contours.normals * contours.smoothed_normals.conj()).imag),
    )
    columns = [group.reshape(point_count, -1) for group in feature_groups]
    return np.concatenate(columns, 1, dtype=np.float32)


def compute_join_features(
    contours: Contours, joins: Joins, geometry: ContactGeometry, gap_width: float
) -> JoinFeatures:
    """Return the features of `joins`, whose windows are measured in `geometry`."""
    return JoinFeatures(
        window=_compute_window_features(contours, joins, geometry, gap_width),
        summary=_compute_summary_features(contours, joins, gap_width),
    )


def _compute_window_features(
    contours: Contours, joins: Joins, geometry: ContactGeometry, gap_width: float
) -> np.ndarray:
    gaps = geometry.gaps
    proximity = np.exp(-np.square(np.maximum(gaps, 0) / (10 + gap_width)))
    is_valid = np.abs(WINDOW_OFFSETS) <= contours.point_counts[joins.second_piece, None] / 2
    geometric_features = (
        proximity,
        is_valid,
        np.arcsinh(gaps / 4),
        np.tanh((gaps - gap_width) / 2),
        np.tanh(np.minimum(gaps, 0) / 4),  # the depth of overlap
        np.tanh(np.diff(gaps, prepend=gaps[:, :1])),
        geometry.alignments.real,
        np.tanh(3 * geometry.alignments.imag),
        geometry.compute_contact_weights(gap_width),
        WINDOW_OFFSETS / len(WINDOW_OFFSETS),
    )
    features = np.empty((*gaps.shape, WINDOW_FEATURE_COUNT), np.float32)
    for channel, values in enumerate(geometric_features):
        features[..., channel] = values

    # The other features are the colour differences across the gap, at two depths.
    colours = np.concatenate([contours.colours[:, 0], contours.colours[:, 1:3].mean(1)], 1)
    differences = np.abs(colours[geometry.point_indices] - colours[geometry.nearest_indices])
    log_differences = np.log(differences + 0.5)
    features[..., len(geometric_features) :] = (log_differences - 1) * proximity[..., None]
    return features


def _compute_summary_features(contours: Contours, joins: Joins, gap_width: float) -> np.ndarray:
    sample_points = contours.points[contours.sample_indices[:, ::2]]
    first_extents = _compute_extents(sample_points[joins.first_piece])
    second_extents = _compute_extents(joins.transform_points(sample_points[joins.second_piece]))
    # Proportional to how much shorter the pair's hull perimeter is than the sum of the two pieces'.
    compactness = np.minimum(first_extents, second_extents).mean(1)
    log_areas = _compute_log_areas(contours)
    features = [
        compactness / 20,
        compactness / contours.mean_radii[joins.second_piece],
        log_areas[joins.first_piece],
        log_areas[joins.second_piece],
        np.full(len(joins), gap_width / 5),
    ]
    return np.stack(features, 1, dtype=np.float32)


def _compute_extents(points: np.ndarray) -> np.ndarray:
    """Return (rows, directions): the maximum projection of each row of `points`."""
    return (points[..., None] * SUPPORT_DIRECTIONS.astype(np.complex64)).real.max(1)


def _compute_log_areas(contours: Contours) -> np.ndarray:
    return np.log(contours.areas / _TYPICAL_PIECE_AREA)
