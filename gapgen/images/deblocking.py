"""Measuring and removing the block artifacts of lossy compression."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from gapgen.framing import CHROMA_BLOCK_SIZE, LUMA_BLOCK_SIZE

MIN_STRENGTH = 0.75
MAX_STRENGTH = 2.5
_STRENGTH_INCREMENT = 0.25
_QUALITY_75_BLOCKINESS = 0.7  # grey levels; this is strength 1
_MAX_BLOCK_STEP = 8  # grey levels; a larger step is an edge in the image content
_MIN_BLOCK_COUNT = 8  # with fewer, edges in the image content dominate the blockiness
_MAX_BLOCK_CURVATURE = 3  # grey levels; a larger second difference is image content
_MIN_F_STATISTIC = 3.5  # chance exceeds this once in about 100,000 planes

# Detail below these contrasts, in grey levels, is smoothed over these sigmas, in source pixels.
_LUMA_CONTRAST = 6
_LUMA_SIGMA = 1.6
_CHROMA_CONTRAST = 8
_CHROMA_SIGMA = 6
_CHROMA_BLUR_SIGMA = 2.2  # applies at any contrast


@dataclass(frozen=True)
class Deblocking:
    """The settings of a filter that is shift-invariant, and so independent of the block grid."""

    strength: float
    """1 suits a JPEG of quality 75, and heavier compression needs more."""
    reduction: int = 1
    """Source pixels per decoded pixel."""
    filters_luma: bool = True
    """False if the luma blocks have the same phase in every piece."""

    def filter_luma(self, luma: np.ndarray) -> np.ndarray:
        """Smooth the faint detail of a float32 plane."""
        if not self.filters_luma:
            return luma
        contrast = _LUMA_CONTRAST * self.strength
        return _smooth_faint_detail(luma, contrast, _LUMA_SIGMA * self._sigma_factor)

    def filter_chroma(self, chroma: np.ndarray) -> np.ndarray:
        """Smooth float32 chroma planes that have half the resolution of the luma."""
        blurred = _blur_planes(chroma, _CHROMA_BLUR_SIGMA / 2 * self._sigma_factor)
        contrast = _CHROMA_CONTRAST * self.strength
        return _smooth_faint_detail(blurred, contrast, _CHROMA_SIGMA / 2 * self._sigma_factor)

    @property
    def _sigma_factor(self) -> float:
        return (self.strength / self.reduction) ** 0.5


def estimate_deblocking_strength(pixels: np.ndarray, is_lossy: bool) -> float:
    """Return the strength that an RGB image needs; 0 if it is lossless and shows no blocks.

    A lossless file may hold a decoded JPEG, so its pixels are searched for blocks.
    """
    luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if not is_lossy:
        chroma = cv2.subtract(pixels[..., 0], pixels[..., 2], dtype=cv2.CV_16S)
        planes = (luma, luma.T, chroma, chroma.T)
        if max(map(_measure_periodicity, planes)) < _MIN_F_STATISTIC:
            return 0
    blockiness = min(map(_measure_blockiness, (luma, cv2.transpose(luma))))
    increments = math.ceil(blockiness / _QUALITY_75_BLOCKINESS / _STRENGTH_INCREMENT)
    return min(max(increments * _STRENGTH_INCREMENT, MIN_STRENGTH), MAX_STRENGTH)


def _measure_blockiness(luma: np.ndarray) -> float:
    """Return the grey levels by which the steps at every eighth row exceed the median step."""
    row_count = (len(luma) - 1) // LUMA_BLOCK_SIZE * LUMA_BLOCK_SIZE
    if row_count < _MIN_BLOCK_COUNT * LUMA_BLOCK_SIZE:
        return 0
    steps = cv2.absdiff(luma[1 : row_count + 1], luma[:row_count])
    steps = cv2.threshold(steps, _MAX_BLOCK_STEP, 0, cv2.THRESH_TRUNC)[1]
    row_means = cv2.reduce(steps, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    rows_by_phase = row_means.reshape(-1, LUMA_BLOCK_SIZE)
    excess = rows_by_phase - np.median(rows_by_phase, axis=1, keepdims=True)
    # The median over the blocks ignores a few long edges in the image content.
    return float(np.median(excess, axis=0).max())


def _measure_periodicity(plane: np.ndarray) -> float:
    """Return the F statistic for a dependence of each row's roughness on its phase in a block."""
    block_count = (len(plane) - 2) // CHROMA_BLOCK_SIZE
    if block_count < 2:
        return 0
    curvature = np.diff(plane[: block_count * CHROMA_BLOCK_SIZE + 2].astype(np.int16), 2, axis=0)
    roughness = np.minimum(abs(curvature), _MAX_BLOCK_CURVATURE).mean(1).reshape(block_count, -1)
    roughness -= roughness.mean(1, keepdims=True)
    variance_between = block_count * roughness.mean(0).var(ddof=1)
    variance_within = roughness.var(0, ddof=1).mean()
    return float(variance_between / max(variance_within, 1e-6))


def _smooth_faint_detail(planes: np.ndarray, contrast: float, sigma: float) -> np.ndarray:
    """Blur `planes` where the local contrast is below `contrast`, and keep them elsewhere.

    Compression errors are a few grey levels in size, so only faint detail exposes them.
    """
    detail = cv2.subtract(planes, _blur_planes(planes, sigma))
    energy = _blur_planes(cv2.multiply(detail, detail, scale=contrast**-2), 1.2 * sigma)
    return planes - detail / (energy * energy + 1)


def _blur_planes(planes: np.ndarray, sigma: float) -> np.ndarray:
    tap_count = 2 * int(2.5 * sigma + 0.5) + 1
    return cv2.GaussianBlur(planes, (tap_count, tap_count), sigma, borderType=cv2.BORDER_REFLECT)
