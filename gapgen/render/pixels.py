"""Pixel operations that cuts and effects share. None of them is biased towards a direction."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

BoundingBox = tuple[slice, slice]
"""The rows and the columns of a rectangle, for use as an array index."""

_OCTAVE_SIZE_RATIO = 0.4
_INTERPOLATION_GAIN = 0.85  # interpolation reduces the noise's standard deviation by this factor


def get_bounding_box(mask: np.ndarray) -> BoundingBox:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def paint_masked_pixels(image: np.ndarray, colours: np.ndarray, mask: np.ndarray) -> None:
    """Write RGB `colours` as opaque pixels into the RGBA `image`, only where `mask` is set."""
    cv2.copyTo(cv2.cvtColor(colours, cv2.COLOR_RGB2RGBA), mask.view(np.uint8), image)


def stack_channels_first(pieces: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Stack (size, size, 4) uint8 images in torch's layout, (pieces, 4, size, size)."""
    stacked = np.empty((len(pieces), 4, *pieces[0].shape[:2]), np.uint8)
    for piece, channels in zip(pieces, stacked, strict=True):
        cv2.split(piece, list(channels))
    return stacked


def remove_detached_pixels(mask: np.ndarray) -> np.ndarray:
    """Return the largest 4-connected component of a boolean mask, without filling its holes."""
    pixels = mask.astype(np.uint8, order="C")
    area = cv2.countNonZero(pixels)
    if not area:
        return mask
    # Most masks have one component, which a flood fill confirms faster than labelling does.
    seed_y, seed_x = divmod(int(mask.argmax()), mask.shape[1])
    flooded_area = cv2.floodFill(pixels, None, (seed_x, seed_y), 0)[0]
    if flooded_area == area:
        return mask
    box = get_bounding_box(mask)
    _, labels = cv2.connectedComponents(mask[box].view(np.uint8), connectivity=4)
    component_areas = np.bincount(labels.ravel().astype(np.intp))[1:]
    largest_component = np.zeros_like(mask)
    largest_component[box] = labels == 1 + component_areas.argmax()
    return largest_component


def find_outline_vertices(mask: np.ndarray) -> np.ndarray:
    """Return the (x, y) indices of the pixels at which the mask's outline changes direction."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.concatenate(contours)[:, 0]


def compute_depth_map(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's float32 distance to the background: 0 outside, 1 on the outline."""
    padded = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    return cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]


def generate_noise(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    feature_size: float,
    octave_weights: Sequence[float],
) -> np.ndarray:
    """Return float32 fractal noise of `shape[:2]`, with a standard deviation near 1.

    The first octave has features of `feature_size` pixels, and each further one is finer.
    """
    noise: np.ndarray = np.zeros((1, 1), np.float32)
    expected_std = _INTERPOLATION_GAIN * math.hypot(*octave_weights)
    for octave_index, weight in enumerate(octave_weights):
        spacing = max(1, feature_size * _OCTAVE_SIZE_RATIO**octave_index)
        height, width = (int(length / spacing) + 2 for length in shape[:2])
        octave = weight / expected_std * rng.standard_normal((height, width), np.float32)
        noise = octave + cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.resize(noise, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)
