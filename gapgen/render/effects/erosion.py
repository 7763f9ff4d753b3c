"""Erosion: an outline recedes unevenly, loses chips, and recedes fastest at its corners."""

import cv2
import numpy as np

from gapgen.images.masks import extract_largest_component
from gapgen.render.pixels import (
    compute_depth_map,
    generate_noise,
    get_bounding_box,
    remove_detached_pixels,
)

_LOG_RATE_STD = 0.4  # of the logarithm of the local erosion rate
_LOG_RATE_PER_EXPOSURE = 4.0
_STRAIGHT_EDGE_COVERAGE = 0.62  # the mask's mean around a pixel just inside a straight edge
_MAX_REMOVED_FRACTION = 0.8  # of a piece's area
_MEAN_CHIP_COUNT = 3.0  # per piece
_CHIP_VERTEX_COUNT = 7
_CHIP_RESISTANCE_FACTOR = 0.25


def erode_mask(
    mask: np.ndarray, depth: float, piece_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `mask` without the area that a uniform erosion by `depth` pixels would remove.

    The least resistant pixels are removed first. `piece_size` sets the scale of the unevenness.
    The result is one component without holes, unless `mask` has holes.
    """
    box = get_bounding_box(mask)
    cropped_mask = mask[box]
    depth_map = compute_depth_map(cropped_mask)
    pixel_depths = depth_map[cropped_mask]
    uniformly_removed_area = np.clip(depth + 1 - pixel_depths, 0, 1).sum()
    removed_count = int(min(uniformly_removed_area, _MAX_REMOVED_FRACTION * len(pixel_depths)))

    noise = generate_noise(rng, cropped_mask.shape, piece_size / 4, (1, 0.6, 0.3))
    exposure = _compute_exposure(cropped_mask, radius=piece_size / 16 + 1.5 * depth)
    log_rate = _LOG_RATE_STD * noise + _LOG_RATE_PER_EXPOSURE * exposure
    # A pixel's resistance is the time that the erosion takes to reach it: distance over rate.
    smoothed_depths = cv2.GaussianBlur(depth_map, (3, 3), 0) - 0.25
    resistance = smoothed_depths * cv2.exp(-log_rate)
    resistance[_sample_chip_mask(depth_map, depth, piece_size, rng)] *= _CHIP_RESISTANCE_FACTOR

    threshold = np.partition(resistance[cropped_mask], removed_count)[removed_count]
    remaining = remove_detached_pixels(cropped_mask & (resistance >= threshold))
    eroded_mask = np.zeros_like(mask)
    eroded_mask[box] = extract_largest_component(remaining) & cropped_mask
    return eroded_mask


def _compute_exposure(mask: np.ndarray, radius: float) -> np.ndarray:
    """Return the background fraction around each pixel, in excess of that at a straight edge."""
    window_size = 2 * round(radius) + 1
    coverage = cv2.blur(
        mask.astype(np.float32), (window_size, window_size), borderType=cv2.BORDER_CONSTANT
    )
    return np.maximum(_STRAIGHT_EDGE_COVERAGE - coverage, 0)


def _sample_chip_mask(
    depth_map: np.ndarray, depth: float, piece_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a boolean mask of a few irregular polygons that are centred on the outline."""
    outline_indices = np.flatnonzero(depth_map == 1)
    chip_count = rng.poisson(_MEAN_CHIP_COUNT)
    center_indices = outline_indices[rng.integers(len(outline_indices), size=(chip_count, 1))]
    center_y, center_x = np.divmod(center_indices, depth_map.shape[1])

    # The phase and the size apply to a whole chip, so only their first column is used.
    phases, sizes, angle_jitter, radius_jitter = rng.random((4, chip_count, _CHIP_VERTEX_COUNT))
    vertex_offsets = (np.arange(_CHIP_VERTEX_COUNT) + 0.7 * angle_jitter) / _CHIP_VERTEX_COUNT
    revolutions = phases[:, :1] + vertex_offsets
    chip_radii = np.sqrt(depth * piece_size) * (0.25 + 0.45 * sizes[:, :1])
    vertex_radii = chip_radii * (0.6 + 0.6 * radius_jitter)
    vertices = center_x + 1j * center_y + vertex_radii * np.exp(2j * np.pi * revolutions)

    polygons = vertices.view(float).reshape(chip_count, _CHIP_VERTEX_COUNT, 2)
    chip_mask = np.zeros(depth_map.shape, np.uint8)
    for polygon in polygons.round().astype(np.int32):
        cv2.fillPoly(chip_mask, [polygon], 1)
    return chip_mask.view(bool)
