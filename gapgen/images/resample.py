"""Resizing with a band-limited kernel, whose result does not depend on the sampling phase.

Common kernels pass part of each frequency's spectral image. Their result is rougher wherever an
output pixel coincides with a source pixel, and that pattern identifies a piece's position.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_KERNEL_RADIUS = 7.0  # pixels of the coarser grid
_KAISER_BETA = 5.0
_TABLE_SIZE = 2**14
_OUTPUTS_PER_PRODUCT = 64  # the resizing matrix is banded, so it is applied in blocks


@dataclass(frozen=True)
class Axis:
    """The output pixels along one axis of the input. Pixel i spans i to i + 1."""

    start: float
    step: float
    count: int
    cutoff: float
    """The frequency at which the contrast is halved, in cycles per pixel of the coarser grid."""


def resample_planes(planes: np.ndarray, x_axis: Axis, y_axis: Axis) -> np.ndarray:
    """Resize float32 planes of shape (..., height, width). Both axes must lie inside them."""
    *plane_counts, height, width = planes.shape
    resized_rows = np.empty((*plane_counts, y_axis.count, width), np.float32)
    for outputs, inputs, weights in _iterate_weights(height, y_axis):
        np.matmul(weights, planes[..., inputs, :], out=resized_rows[..., outputs, :])
    resized = np.empty((*plane_counts, y_axis.count, x_axis.count), np.float32)
    for outputs, inputs, weights in _iterate_weights(width, x_axis):
        np.matmul(resized_rows[..., inputs], weights.T, out=resized[..., outputs])
    return resized


def _iterate_weights(length: int, axis: Axis) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield the resizing matrix as diagonal blocks: output range, input range and weights."""
    radius = _KERNEL_RADIUS * max(axis.step, 1)
    entries_per_pixel = _TABLE_SIZE / 2 / radius
    all_centers = axis.start + (np.arange(axis.count) + 0.5) * axis.step - 0.5
    for first_output in range(0, axis.count, _OUTPUTS_PER_PRODUCT):
        outputs = slice(first_output, first_output + _OUTPUTS_PER_PRODUCT)
        centers = all_centers[outputs]
        first_input = max(int(centers[0] - radius), 0)
        end_input = min(int(centers[-1] + radius) + 1, length)
        input_entries = (np.arange(first_input, end_input) * entries_per_pixel).astype(np.intp)
        center_entries = (centers * entries_per_pixel).astype(np.intp) - _TABLE_SIZE // 2
        entries = input_entries - center_entries[:, None]
        weights = _tabulate_kernel(axis.cutoff).take(entries, mode="clip")
        weights /= weights.sum(1, keepdims=True)
        yield outputs, slice(first_input, end_input), weights


@lru_cache(maxsize=64)
def _tabulate_kernel(cutoff: float) -> np.ndarray:
    """Return a Kaiser-windowed sinc, which is 0 at both ends of the table."""
    offsets = np.linspace(-_KERNEL_RADIUS, _KERNEL_RADIUS, _TABLE_SIZE + 1)
    window = np.kaiser(_TABLE_SIZE + 1, _KAISER_BETA)
    return (np.sinc(2 * cutoff * offsets) * (window - window[0])).astype(np.float32)
