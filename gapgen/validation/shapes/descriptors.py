"""Outline descriptors that extend the eight features: corners, straight edges, chips and roughness.

Scales are in pixels and suit masks of about 128 px. The turning angle at a point is the angle
between the chords to the points at a fixed arc length before and after it. It is in degrees, and
positive where the outline is convex.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from gapgen.validation.shapes.features import (
    CONCAVITY_DEPTH_THRESHOLD,
    compute_polygon_edges,
    measure_convexity_defects,
    to_complex_points,
    trace_contour,
)

_POINT_COUNT = 512
_ANGLE_SCALES = (2, 4, 8, 16, 32)
_CORNER_SCALE = 8
_SHARPNESS_SCALE = 3
_CORNER_ANGLE_THRESHOLD = 35
_POLYGON_TOLERANCES = (1.5, 3.0)
_DISK_RADII = (2, 5)
_LOBE_BANDS = ((2, 2), (3, 3), (4, 5), (6, 8), (9, 16), (17, 32), (33, 64), (65, 128))
_ROUGHNESS_SIGMA = 3
_ROUGHNESS_SEGMENT_COUNT = 8
_EPSILON = 1e-9

# These names are the columns of the shipped reference table.
DESCRIPTORS = (
    # Statistics of the turning angle at each scale. The median is that of its absolute value.
    *(
        f"turn_{statistic}_{scale}px"
        for scale in _ANGLE_SCALES
        for statistic in ("median", "sd", "max", "min")
    ),
    # Corners are peaks of the 8 px angle above 35 degrees. Sharpness is 3 px angle / 8 px angle.
    "corners",
    "inner_corners",
    "corner_angle",
    "corner_sharpness",
    # Douglas-Peucker edges at each tolerance: their count, maximum and length-weighted mean length.
    *(
        f"run_{statistic}_{tolerance:g}px"
        for tolerance in _POLYGON_TOLERANCES
        for statistic in ("count", "longest", "mean")
    ),
    # Convexity defects: the two largest depths, and the largest depth / width of those over 2 px.
    "chip_depth",
    "second_chip_depth",
    "chip_steepness",
    # The pixel counts that closing adds and opening removes, with a disk of each radius.
    *(f"{kind}_{radius}px" for radius in _DISK_RADII for kind in ("notches", "spurs")),
    # The log10 Fourier energy of the harmonics with `low` to `high` lobes around the outline.
    *(f"band_{low}_{high}" for low, high in _LOBE_BANDS),
    # The mean distance from the smoothed outline, and its variation among eight segments.
    "roughness",
    "roughness_unevenness",
    # The fractions of contour steps that change direction at all, and by 90 degrees or more.
    "pixel_turns",
    "pixel_spikes",
    # The fraction of the bounding box's border that the shape touches.
    "box_contact",
)


class _Outline(NamedTuple):
    """A closed curve, resampled at equal arc lengths."""

    points: np.ndarray
    """`_POINT_COUNT` complex numbers x + iy."""
    spacing: float
    """The arc length between consecutive points, in pixels."""


def measure_descriptors(mask: np.ndarray) -> np.ndarray:
    """Return the `DESCRIPTORS` of a 2D boolean mask.

    All are finite, and all are 0 for an empty mask or a single pixel.
    """
    if not mask.any() or len(contour := trace_contour(mask)) < 2:
        return np.zeros(len(DESCRIPTORS))
    contour_points = to_complex_points(contour)
    outline = _resample_outline(contour_points[::-1])  # reversed, to make convex angles positive
    return np.array(
        [
            *_measure_curvature(outline),
            *_measure_corners(outline),
            *_measure_straight_edges(contour),
            *_measure_chips(contour),
            *_measure_notches_and_spurs(mask),
            *_measure_band_energies(outline),
            *_measure_roughness(outline),
            *_measure_pixel_noise(contour_points),
            _measure_box_contact(contour),
        ]
    )


def _resample_outline(points: np.ndarray) -> _Outline:
    arc_lengths = np.abs(points - np.roll(points, 1)).cumsum()
    perimeter = arc_lengths[-1]
    spacing = perimeter / _POINT_COUNT
    sample_lengths = np.arange(_POINT_COUNT) * spacing
    return _Outline(np.interp(sample_lengths, arc_lengths, points, period=perimeter), spacing)


def _compute_turning_angles(outline: _Outline, scale: float) -> np.ndarray:
    """Return the turning angle at each point, for chords that span `scale` pixels of arc."""
    points = outline.points
    indices = np.arange(_POINT_COUNT)
    offset = scale / outline.spacing
    next_points = np.interp(indices + offset, indices, points, period=_POINT_COUNT)
    previous_points = np.interp(indices - offset, indices, points, period=_POINT_COUNT)
    return np.angle((next_points - points) * (points - previous_points).conj(), deg=True)


def _measure_curvature(outline: _Outline) -> list[float]:
    descriptors = []
    for scale in _ANGLE_SCALES:
        angles = _compute_turning_angles(outline, scale)
        descriptors += [np.median(np.abs(angles)), angles.std(), angles.max(), angles.min()]
    return descriptors


def _measure_corners(outline: _Outline) -> list[float]:
    angles = _compute_turning_angles(outline, _CORNER_SCALE)
    window_size = 2 * round(_CORNER_SCALE / outline.spacing) + 1
    is_convex_corner = _find_corners(angles, window_size)
    concave_corner_count = _find_corners(-angles, window_size).sum()
    if not is_convex_corner.any():
        return [0, concave_corner_count, 0, 0]
    corner_angles = angles[is_convex_corner]
    sharpness = _compute_turning_angles(outline, _SHARPNESS_SCALE)[is_convex_corner] / corner_angles
    return [len(corner_angles), concave_corner_count, corner_angles.mean(), sharpness.mean()]


def _find_corners(angles: np.ndarray, window_size: int) -> np.ndarray:
    """Return whether each angle exceeds the corner threshold and is its window's maximum."""
    angles = angles + _EPSILON * np.arange(len(angles))  # breaks ties, so a plateau counts once
    is_local_maximum = angles == maximum_filter1d(angles, window_size, mode="wrap")
    return (angles > _CORNER_ANGLE_THRESHOLD) & is_local_maximum


def _measure_straight_edges(contour: np.ndarray) -> list[float]:
    descriptors = []
    for tolerance in _POLYGON_TOLERANCES:
        lengths = np.abs(compute_polygon_edges(contour, tolerance))
        weighted_mean_length = (lengths**2).sum() / max(lengths.sum(), 1)
        descriptors += [len(lengths), lengths.max(), weighted_mean_length]
    return descriptors


def _measure_chips(contour: np.ndarray) -> list[float]:
    depths, widths = measure_convexity_defects(contour)
    second_depth, max_depth = np.sort(np.append(depths, 0))[-2:]
    steepness = depths / np.maximum(widths, 1)
    max_steepness = np.max(steepness, where=depths > CONCAVITY_DEPTH_THRESHOLD, initial=0)
    return [max_depth, second_depth, max_steepness]


def _measure_notches_and_spurs(mask: np.ndarray) -> list[float]:
    padded_mask = np.pad(mask.astype(bool), max(_DISK_RADII) + 1).astype(np.uint8)
    pixel_counts: list[float] = []
    for radius in _DISK_RADII:
        y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
        disk = (x**2 + y**2 <= radius**2).astype(np.uint8)
        for operation in (cv2.MORPH_BLACKHAT, cv2.MORPH_TOPHAT):
            pixel_counts.append(cv2.countNonZero(cv2.morphologyEx(padded_mask, operation, disk)))
    return pixel_counts


def _measure_band_energies(outline: _Outline) -> list[float]:
    energies = np.abs(np.fft.fft(outline.points) / _POINT_COUNT) ** 2
    harmonics = np.fft.fftfreq(_POINT_COUNT, 1 / _POINT_COUNT)
    lobe_counts = np.abs(harmonics - 1)  # harmonics 1 + k and 1 - k give a circle k lobes
    return [
        np.log10(energies[(lobe_counts >= low) & (lobe_counts <= high)].sum() + _EPSILON)
        for low, high in _LOBE_BANDS
    ]


def _measure_roughness(outline: _Outline) -> list[float]:
    sigma = _ROUGHNESS_SIGMA / outline.spacing
    distances = np.abs(outline.points - gaussian_filter1d(outline.points, sigma, mode="wrap"))
    segment_means = distances.reshape(_ROUGHNESS_SEGMENT_COUNT, -1).mean(axis=1)
    return [distances.mean(), segment_means.std() / max(segment_means.mean(), _EPSILON)]


def _measure_pixel_noise(contour_points: np.ndarray) -> list[float]:
    steps = contour_points - np.roll(contour_points, 1)
    direction_changes = np.abs(np.angle(steps * np.roll(steps, 1).conj(), deg=True))
    # The changes are multiples of 45 degrees, so each threshold has 1 degree of tolerance.
    return [np.mean(direction_changes > 1), np.mean(direction_changes > 89)]


def _measure_box_contact(contour: np.ndarray) -> float:
    box_min = contour.min(axis=0)
    box_max = contour.max(axis=0)
    contact_count = np.count_nonzero(contour == box_min) + np.count_nonzero(contour == box_max)
    return contact_count / (2 * (box_max - box_min + 1).sum())
