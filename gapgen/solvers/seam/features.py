"""Input features of the seam network.

OpenCV processes all pieces in one call as a "column": one image of shape (P * size, size,
channels), with the pieces stacked vertically.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

FEATURE_MAP_SIZE = 64
"""The height and width of a piece's feature map, in pixels."""
FEATURE_CHANNEL_COUNT = 8

_RGBA_TO_LUMA_CHROMA_ALPHA = np.array(
    [[0.33, 0.34, 0.33, 0], [0.7, 0, -0.7, 0], [-0.5, 1, -0.5, 0], [0, 0, 0, 1 / 255]], np.float32
)
_BROADCAST_ALPHA = np.eye(4)[[3, 3, 3, 3]]  # copies the alpha channel to all four channels
_COLOUR_STD_OFFSET = 4  # grey levels; keeps the noise of a uniform image from being amplified
_COARSER_LEVEL_WEIGHT = 0.02


class PieceFeatures(NamedTuple):
    """The network's input for one puzzle."""

    feature_maps: Tensor
    """(P, 8, 64, 64) float32. Channels 0 to 2 are luma and chroma, standardised over the puzzle;
    3 is alpha; 4 to 6 are high-pass luma and chroma; 7 is pixel-level texture."""
    colour_maps: Tensor
    """(P, 3, 8, 8) float32 luma and chroma in grey levels, extrapolated into transparent areas."""


def compute_piece_features(pieces: np.ndarray) -> PieceFeatures:
    """Return the features of `pieces`, which are uint8 RGBA with shape (P, size, size, 4)."""
    # All arrays keep four channels: operations on three of four channels are several times slower.
    full_resolution = _resize_to_column(pieces, 2 * FEATURE_MAP_SIZE)
    half_resolution = _halve_resolution(full_resolution)
    pixels = cv2.transform(half_resolution.astype(np.float32), _RGBA_TO_LUMA_CHROMA_ALPHA)

    coarse_pixels = _halve_resolution(_halve_resolution(_halve_resolution(pixels)))
    channel_sums = coarse_pixels.sum((0, 1))
    colour_mean = channel_sums / max(channel_sums[3], 1)
    colour_maps = _inpaint_colours(
        _convert_column_to_tensor(coarse_pixels), torch.from_numpy(colour_mean).view(1, 4, 1, 1)
    )
    colour_std = colour_maps.std((0, 2, 3)).numpy() + _COLOUR_STD_OFFSET

    low_pass = functional.interpolate(colour_maps, size=FEATURE_MAP_SIZE, mode="bilinear")
    alpha = _convert_column_to_tensor(cv2.transform(pixels, _BROADCAST_ALPHA))
    high_pass = _convert_column_to_tensor(pixels) - low_pass * alpha

    inpainted = (low_pass + high_pass).permute(0, 2, 3, 1).reshape(-1, FEATURE_MAP_SIZE, 4).numpy()
    standardisation = np.c_[np.diag(1 / colour_std), -colour_mean / colour_std].astype(np.float32)
    colour_channels = _convert_column_to_tensor(cv2.transform(inpainted, standardisation))
    colour_channels[:, 3] = alpha[:, 3] * 2 - 1

    texture = _compute_texture(full_resolution, half_resolution)
    high_pass[:, 3] = _convert_column_to_tensor(texture)[:, 0]
    detail_channels = high_pass * (high_pass.abs() + 1).rsqrt_() * 0.4  # compresses large values
    return PieceFeatures(torch.cat([colour_channels, detail_channels], 1), colour_maps[:, :3])


def extract_side_strips(maps: Tensor, depth: int) -> Tensor:
    """Return the top, bottom, left and right strips of (P, C, S, S) `maps`, as (4 P, C, depth, S).

    Row 0 of each strip is the outer edge. Strips are mirrored and not rotated, so the strips of
    two facing sides run in the same direction.
    """
    rows = maps.permute(0, 2, 3, 1)
    columns = rows.transpose(1, 2)
    strips = [
        rows[:, :depth],
        rows[:, -depth:].flip(1),
        columns[:, :depth],
        columns[:, -depth:].flip(1),
    ]
    return torch.stack(strips, 1).flatten(0, 1).permute(0, 3, 1, 2)


def _resize_to_column(pieces: np.ndarray, size: int) -> np.ndarray:
    if pieces.shape[1] != size:
        pieces = np.stack(
            [cv2.resize(piece, (size, size), interpolation=cv2.INTER_AREA) for piece in pieces]
        )
    return np.ascontiguousarray(pieces).reshape(-1, size, 4)


def _halve_resolution(column: np.ndarray) -> np.ndarray:
    return cv2.resize(column, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _convert_column_to_tensor(column: np.ndarray) -> Tensor:
    """Return a (P, channels, size, size) tensor that shares the memory of `column`."""
    size = column.shape[1]
    piece_count = len(column) // size
    return torch.from_numpy(column).view(piece_count, size, size, -1).permute(0, 3, 1, 2)


def _inpaint_colours(premultiplied: Tensor, fallback_colour: Tensor) -> Tensor:
    """Fill the transparent areas of (P, 4, S, S) `premultiplied` by push-pull interpolation.

    Where a pyramid level has little coverage, it takes the colour of the next coarser level. The
    coarsest level takes `fallback_colour`.
    """
    size = premultiplied.shape[-1]
    if size > 1:
        coarser_level = _inpaint_colours(functional.avg_pool2d(premultiplied, 2), fallback_colour)
        fallback_colour = functional.interpolate(coarser_level, size=size, mode="bilinear")
    coverage = premultiplied[:, 3:] + _COARSER_LEVEL_WEIGHT
    return (premultiplied + _COARSER_LEVEL_WEIGHT * fallback_colour) / coverage


def _compute_texture(full_resolution: np.ndarray, half_resolution: np.ndarray) -> np.ndarray:
    """Return the green-channel contrast that downsampling removes, or 0 where not opaque."""
    upsampled = cv2.resize(
        cv2.extractChannel(half_resolution, 1), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST
    )
    residual = cv2.absdiff(cv2.extractChannel(full_resolution, 1), upsampled)
    contrast = _halve_resolution(residual.astype(np.float32))
    return np.where(half_resolution[..., 3] == 255, 4 * contrast, 0)
