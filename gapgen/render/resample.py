"""Reading one piece's colours from a canvas, without reading anything outside its mask.

Every filter here has a wide kernel. So the source pixels under the mask are isolated first, and
their surroundings are replaced with an extrapolation of them.
"""

from dataclasses import replace

import cv2
import numpy as np
import xxhash

from gapgen.images.canvas import Canvas
from gapgen.images.resample import Axis, resample_planes
from gapgen.render.pixels import find_outline_vertices
from gapgen.render.rotation import get_filter_radius, rotate_pixels
from gapgen.utils.threads import limit_blas_threads

_PADDING = 6  # pixels of extrapolation that the deblocking and the resizing need
_MIN_RELATIVE_COVERAGE = 0.9  # of a source pixel that counts as inside the mask
_MIN_PYRAMID_SIZE = 16  # pixels; the extrapolation fills a level this small with its mean colour
_MIN_NORMALISED_ALPHA = 16  # limits the gain of a barely covered pixel
_DITHER_RANGE = 2.5  # grey levels, from the lowest to the highest
# The cutoffs are in cycles per pixel.
_MAX_CUTOFF = 0.39  # above this, the resizing kernel passes spectral images
_DEBLOCKING_CUTOFF = 0.32
# JPEG's quantisation tables differ most from their transpose at 5 / 16 cycles per source pixel.
_QUARTER_ROTATION_CUTOFF = 0.255
_NYQUIST = 0.5
# The chroma planes are red minus green, and blue minus green.
_RGB_TO_LUMA_CHROMA = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [0, -1, 1]], np.float32)
_LUMA_CHROMA_TO_RGB = np.linalg.inv(_RGB_TO_LUMA_CHROMA)


def read_upright_piece(
    canvas: Canvas, left: int, top: int, mask: np.ndarray, hides_axes: bool
) -> np.ndarray:
    """Return the uint8 RGB colours under `mask`, whose corner is at (`left`, `top`).

    `hides_axes` also removes the artifacts that distinguish the source's rows from its columns.
    """
    height, width = mask.shape
    if canvas.is_final:
        return canvas.pixels[top : top + height, left : left + width]
    matrix = np.array([[1.0, 0, left], [0, 1, top]])
    alpha = mask.view(np.uint8) * np.uint8(255)
    patch, rng = _isolate_piece(canvas, matrix, alpha, (left, top), (width, height))
    colours = _resize_patch(patch, width, height, _choose_cutoff(canvas, hides_axes))
    return _quantise_colours(colours, canvas, rng)


def read_rotated_piece(canvas: Canvas, matrix: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the uint8 RGB colours under `mask`, whose indices `matrix` maps to the canvas's."""
    points = find_outline_vertices(mask) @ matrix[:, :2].T + matrix[:, 2]
    padding = get_filter_radius(canvas.scale)
    corner = np.floor(points.min(0)).astype(int) - padding
    width, height = (np.ceil(points.max(0)).astype(int) + padding + 1 - corner).tolist()
    # The outermost pixels of a rotated mask straddle the outline, so they count as partly covered.
    alpha = cv2.blur(mask.view(np.uint8) * np.uint8(255), (3, 3), borderType=cv2.BORDER_CONSTANT)
    patch, rng = _isolate_piece(canvas, matrix, alpha, corner.tolist(), (width, height))
    # A lower cutoff would act along the canvas's axes, and so reveal the rotation.
    upright = _quantise_colours(_resize_patch(patch, width, height, _NYQUIST), canvas, rng)
    to_upright = np.column_stack([matrix[:, :2], matrix[:, 2] - corner])
    rotated = rotate_pixels(upright, canvas.scale, to_upright, mask.shape)
    return _quantise_colours(rotated, canvas, rng)


def _isolate_piece(
    canvas: Canvas,
    matrix: np.ndarray,
    alpha: np.ndarray,
    corner: tuple[int, int],
    size: tuple[int, int],
) -> tuple[Canvas, np.random.Generator]:
    """Return a float32 canvas of the (x, y) `corner` and `size` that holds only one piece.

    `alpha` is the piece's uint8 coverage, whose indices `matrix` maps to the canvas's. The
    generator is for dithering. It is seeded from the piece's source pixels, since noise
    that a solver could reproduce would identify the piece.
    """
    origin = np.array(canvas.origin)
    step = np.array(canvas.step)
    start = origin + step * corner
    patch_start = np.floor(start).astype(int) - _PADDING
    patch_stop = np.ceil(start + step * size).astype(int) + _PADDING
    patch_size = (patch_stop - patch_start).tolist()
    pixels = cv2.warpAffine(
        canvas.pixels,
        np.column_stack([np.eye(2), -patch_start]),
        patch_size,
        flags=cv2.INTER_NEAREST,
        borderMode=cv2.BORDER_REPLICATE,
    )
    mask_to_patch = step[:, None] * matrix
    mask_to_patch[:, 2] += origin + step / 2 - 0.5 - patch_start
    coverage = cv2.warpAffine(alpha, mask_to_patch, patch_size)
    if not coverage.any():  # the piece lies between the centres of the source's pixels
        coverage[len(coverage) // 2, coverage.shape[1] // 2] = 255
    # A source pixel on the outline may show the neighbour, so it must be almost fully covered.
    is_inside = coverage >= _MIN_RELATIVE_COVERAGE * coverage.max()
    masked = cv2.copyTo(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA), is_inside.view(np.uint8))
    rng = np.random.default_rng(xxhash.xxh3_64_intdigest(masked.data))
    extrapolated = _extrapolate_colours(masked.astype(np.float32))
    x, y = (start - patch_start).tolist()
    return replace(canvas, pixels=extrapolated, origin=(x, y)), rng


def _extrapolate_colours(rgba: np.ndarray) -> np.ndarray:
    """Fill the transparent part of a premultiplied float32 image by push-pull interpolation."""
    height, width = rgba.shape[:2]
    alpha = cv2.extractChannel(rgba, 3)
    if min(height, width) <= _MIN_PYRAMID_SIZE:
        total = np.array(cv2.sumElems(rgba), np.float32)
        background: np.ndarray = total * (255 / total[3])
    else:
        coarse: np.ndarray = cv2.pyrDown(rgba)
        # Normalising the partly covered pixels keeps the fill close to the nearest colours.
        gain = 255 / np.maximum(cv2.extractChannel(coarse, 3), _MIN_NORMALISED_ALPHA)
        coarse *= cv2.merge([gain] * 4)
        background = cv2.pyrUp(_extrapolate_colours(coarse), dstsize=(width, height))
    return rgba + background * cv2.merge([1 - alpha / 255] * 4)


def _choose_cutoff(canvas: Canvas, hides_axes: bool) -> float:
    """Return the highest cutoff that leaves neither resampling nor block artifacts."""
    if not canvas.deblocking or not canvas.deblocking.filters_luma:
        return _MAX_CUTOFF
    shrink_factor = max(1 / canvas.scale, 1)
    strength = canvas.deblocking.strength
    # The exponents were tuned against the attacks in the benchmarks.
    cutoff = min(_DEBLOCKING_CUTOFF * (shrink_factor / strength) ** 0.25, _MAX_CUTOFF)
    if hides_axes:
        cutoff = min(cutoff, _QUARTER_ROTATION_CUTOFF * shrink_factor / strength**0.4)
    return round(cutoff, 2)


def _resize_patch(patch: Canvas, width: int, height: int, cutoff: float) -> np.ndarray:
    """Deblock a float32 RGBA patch, and return it as RGB at the canvas's resolution."""
    left, top = patch.origin
    x_step, y_step = patch.step
    luma_chroma = cv2.transform(cv2.cvtColor(patch.pixels, cv2.COLOR_RGBA2RGB), _RGB_TO_LUMA_CHROMA)
    luma, *chroma = cv2.split(luma_chroma)
    if patch.deblocking:
        luma = patch.deblocking.filter_luma(luma)
        chroma = [
            cv2.pyrUp(patch.deblocking.filter_chroma(cv2.pyrDown(plane)), dstsize=luma.shape[::-1])
            for plane in chroma
        ]
    x_axis = Axis(left, x_step, width, cutoff)
    y_axis = Axis(top, y_step, height, cutoff)
    with limit_blas_threads():
        planes = resample_planes(np.stack([luma, *chroma]), x_axis, y_axis)
    return cv2.transform(cv2.merge(list(planes)), _LUMA_CHROMA_TO_RGB)


def _quantise_colours(colours: np.ndarray, canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Convert to uint8 with grey dither. Plain rounding would restore smoothed block edges."""
    height, width = colours.shape[:2]
    noise_words = rng.bit_generator.random_raw((height, width // 8 + 1))
    noise = noise_words.view(np.uint8)[:, :width]
    strength = max(canvas.deblocking.strength, 1) if canvas.deblocking else 1
    dither_range = _DITHER_RANGE * strength
    grey_noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(
        colours, 1, grey_noise, dither_range / 255, -dither_range / 2, dtype=cv2.CV_8U
    )
