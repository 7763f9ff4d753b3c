"""A fragment's outline as a dense closed curve of complex points."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

_CURVE_POINT_COUNT = 1024
# A contour runs half a pixel inside its shape, which is negligible at this size.
_TRACE_SIZE = 1024
_MIN_SMOOTHING_SIGMA = 2.0  # pixels at the trace size; smoothing removes the pixel steps
# The lowest frequency of each one-octave band, in cycles per outline.
_FINE_BAND_START = 64
_COARSE_BAND_START = 20
_MIN_FINE_ENERGY_RATIO = 0.054


def extract_curve(mask: np.ndarray) -> np.ndarray:
    """Return the outline of a boolean mask as 1024 evenly spaced complex64 points.

    The curve keeps the mask's aspect ratio, and has positive signed area.
    """
    scale = _TRACE_SIZE / max(mask.shape)
    coverage = cv2.resize(np.pad(mask, 2).astype(np.float32), None, fx=scale, fy=scale)
    contours, _ = cv2.findContours(
        (coverage >= 0.5).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
    )
    contour = max(contours, key=cv2.contourArea)
    if cv2.contourArea(contour, oriented=True) < 0:
        contour = contour[::-1]
    points = contour[:, 0] @ np.array([1, 1j])
    points = gaussian_filter1d(points, max(_MIN_SMOOTHING_SIGMA, scale), mode="wrap")

    segment_lengths = np.abs(points - np.roll(points, 1))
    perimeter = segment_lengths.sum()
    arc_lengths = np.arange(_CURVE_POINT_COUNT) * perimeter / _CURVE_POINT_COUNT
    curve = np.interp(arc_lengths, segment_lengths.cumsum(), points, period=perimeter)
    return curve.astype(np.complex64)


def has_fine_detail(curves: np.ndarray) -> np.ndarray:
    """Return whether each of the (count, 1024) curves has more fine detail than a polygon has.

    The test compares the energy at 64 to 128 cycles per outline with that at 20 to 40.
    """
    energy = np.abs(np.fft.fft(curves)) ** 2
    frequencies = np.abs(np.fft.fftfreq(_CURVE_POINT_COUNT, 1 / _CURVE_POINT_COUNT))
    fine_energy, coarse_energy = (
        energy[:, (frequencies >= band_start) & (frequencies < 2 * band_start)].sum(1)
        for band_start in (_FINE_BAND_START, _COARSE_BAND_START)
    )
    return fine_energy > _MIN_FINE_ENERGY_RATIO * coarse_energy
