"""Rotating pixels by any angle, with a blur that is the same at all angles.

Interpolation blurs some angles more than others, and a pixel grid holds finer detail along its
diagonals than along its axes. Either would reveal a piece's rotation. So a pre-filter makes the
interpolation's blur isotropic, and a post-filter removes the finest detail in all directions.
"""

from functools import lru_cache

import cv2
import numpy as np

# In source pixels, since an enlarged artwork's detail ends at a lower frequency than the canvas's.
_BLUR_SIGMA = 0.42
_CUTOFF = 0.28  # the frequency at which the post-filter halves the contrast
_FILTER_RADIUS = 5.9
_MAX_SCALE = 8.0
_SEPARABLE_TERMS = 3
_STOPBAND_FREQUENCY = 0.42  # above this, the post-filter removes almost everything
_STOPBAND_WEIGHT = 0.1  # in the least-squares fit of the pre-filter


def get_filter_radius(scale: float) -> int:
    """Return the radius of either filter in canvas pixels, at `scale` of them per source pixel."""
    return int(_FILTER_RADIUS * _clip_scale(scale))


def rotate_pixels(
    pixels: np.ndarray, scale: float, matrix: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return a float32 RGB image of `shape`, whose pixel indices `matrix` maps to `pixels`."""
    pre_filter, post_filters = _design_filters(_clip_scale(scale))
    padding = get_filter_radius(scale)
    # OpenCV warps floats faster than bytes, and filters bytes faster than floats.
    filtered = cv2.sepFilter2D(pixels, cv2.CV_32F, pre_filter, pre_filter)
    rotated = cv2.warpAffine(
        filtered,
        np.column_stack([matrix[:, :2], matrix @ (-padding, -padding, 1)]),
        (shape[1] + 2 * padding, shape[0] + 2 * padding),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    cv2.threshold(rotated, 0, 0, cv2.THRESH_TOZERO, rotated)  # clip the undershoot, in place
    rotated = cv2.convertScaleAbs(rotated)
    total, *other_terms = (cv2.sepFilter2D(rotated, cv2.CV_32F, *taps) for taps in post_filters)
    for term in other_terms:
        cv2.add(total, term, total)
    return total[padding:-padding, padding:-padding]


def _clip_scale(scale: float) -> float:
    return round(min(max(scale, 1), _MAX_SCALE), 2)


@lru_cache(maxsize=256)
def _design_filters(scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the pre-filter's taps for either axis, and pairs of taps for the post-filter.

    Those separable filters sum to its radial kernel within 0.05%, and take half the time.
    """
    from scipy.special import j1  # other recipes do not need this import

    offsets = np.arange(-get_filter_radius(scale), get_filter_radius(scale) + 1)
    frequencies = np.linspace(0, 0.5, 129)
    gaussian_gain = np.exp(-2 * (np.pi * _BLUR_SIGMA * scale * frequencies) ** 2)
    target_gain = gaussian_gain / _measure_cubic_gain(frequencies)
    weights = np.where(scale * frequencies < _STOPBAND_FREQUENCY, 1, _STOPBAND_WEIGHT)
    tap_gains = np.cos(2 * np.pi * np.outer(frequencies, offsets))
    taps = np.linalg.lstsq(tap_gains * weights[:, None], target_gain * weights)[0]

    radius = (np.hypot(offsets, offsets[:, None]) / scale).clip(1e-9, _FILTER_RADIUS)
    window = np.cos(np.pi / 2 * radius / _FILTER_RADIUS) ** 2
    kernel = j1(2 * np.pi * _CUTOFF * radius) / radius * window
    left, singular_values, right = np.linalg.svd(kernel / kernel.sum())
    pairs = np.stack([left.T * singular_values[:, None], right], 1)[:_SEPARABLE_TERMS]
    return (taps / taps.sum()).astype(np.float32), pairs.astype(np.float32)


def _measure_cubic_gain(frequencies: np.ndarray) -> np.ndarray:
    """Return the contrast that OpenCV's cubic interpolation retains at each frequency."""
    impulse = np.array([[0, 0, 0, 1, 0, 0, 0]], np.float32)
    oversampling = 32
    response = cv2.resize(impulse, None, fx=oversampling, fy=1, interpolation=cv2.INTER_CUBIC)[0]
    offsets = (np.arange(len(response)) + 0.5) / oversampling - impulse.size / 2
    return np.cos(2 * np.pi * np.outer(frequencies, offsets)) @ response / response.sum()
