"""Thumbnails of solved puzzles, and tests of whether two of them show the same image.

A thumbnail is uint8 RGBA with premultiplied colour, and its alpha is the fraction of each pixel
that the pieces cover. Two puzzles of one image have different gaps, so they are compared only where
both have pieces. Two resolutions of one image also get different crops, so the thumbnails are
compared again after one is aligned with the other.
"""

import cv2
import numpy as np

from gapgen.images.decode import Photo
from gapgen.images.duplicates import fingerprints
from gapgen.images.duplicates.similarity import have_same_pixels
from gapgen.images.geometry.pose import get_canvas_transform
from gapgen.puzzle import Puzzle
from gapgen.spec import Spec

_SEARCH_KEY_SIZE = 4
SEARCH_KEY_LENGTH = _SEARCH_KEY_SIZE**2
SEARCH_ZOOMS = (1.0, 0.9, 0.8)
"""The central fractions of a thumbnail that have search keys. A crop keeps at least 0.75."""

_LOOSE_THUMBNAIL_SIZE = 48
_SUPERSAMPLING = 2

_MIN_GREY_STD = 2.0  # images with a lower standard deviation cannot be distinguished
_MIN_MEAN_WEIGHT = 0.1
_MIN_CORRELATION = 0.95  # a cheap filter that rejects most pairs before the full comparison
_MIN_FINGERPRINT_CORRELATION = 0.8
_FINGERPRINT_SIGMA = 0.7  # in thumbnail pixels; a fingerprint is smoother than a thumbnail
_MEAN_PRIOR_WEIGHT = 1e-3

_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
_MIN_ALIGNED_CORRELATION = 0.8
_MIN_ALIGNED_COVERAGE = 0.7
_MIN_ALIGNED_WEIGHT = 0.01
_ALIGNED_SIGMA = 0.8  # in thumbnail pixels


def get_thumbnail_shape(spec: Spec) -> tuple[int, int, int]:
    """Return a thumbnail's shape, which is large enough for many pixels to lie inside a piece."""
    if not spec.grid:
        return _LOOSE_THUMBNAIL_SIZE, _LOOSE_THUMBNAIL_SIZE, 4
    cell_size = 16 if max(spec.rows, spec.grid) < 5 else 8
    return spec.rows * cell_size, spec.grid * cell_size, 4


def create_thumbnail(puzzle: Puzzle, spec: Spec) -> np.ndarray:
    """Assemble `puzzle` as a thumbnail. Downscaling the pieces first is much faster."""
    height, width, _ = get_thumbnail_shape(spec)
    scale = _SUPERSAMPLING * max(height, width) / max(puzzle.canvas_shape)
    frame_size = max(round(puzzle.pieces.shape[1] * scale), 1)
    # A rotated piece fits in a window of twice its frame size, so the canvas needs a margin.
    window_size = 2 * frame_size
    canvas = np.zeros(
        (_SUPERSAMPLING * height + window_size, _SUPERSAMPLING * width + window_size, 4), np.uint8
    )
    for index in np.flatnonzero(puzzle.is_target_piece):
        center = puzzle.centers[index].astype(float) * scale
        left, top = center.astype(int)
        matrix = get_canvas_transform(frame_size, puzzle.rotations[index], center % 1 + frame_size)
        piece = cv2.resize(
            puzzle.pieces[index], (frame_size, frame_size), interpolation=cv2.INTER_AREA
        )
        window = canvas[top : top + window_size, left : left + window_size]
        window[:] = cv2.add(window, cv2.warpAffine(piece, matrix, (window_size, window_size)))
    cropped_canvas = canvas[frame_size:-frame_size, frame_size:-frame_size]
    return cv2.resize(cropped_canvas, (width, height), interpolation=cv2.INTER_AREA)


def compute_search_keys(thumbnail: np.ndarray) -> np.ndarray:
    """Return a float32 unit vector for each of `SEARCH_ZOOMS`. Near-duplicates have close keys.

    The keys are zero if the thumbnail is too uniform or has too little coverage.
    """
    weight = _compute_weight(thumbnail)
    grey = _to_grey(thumbnail)
    keys = np.zeros((len(SEARCH_ZOOMS), SEARCH_KEY_LENGTH), np.float32)
    if weight.mean() < _MIN_MEAN_WEIGHT or _compute_weighted_std(grey, weight) < _MIN_GREY_STD:
        return keys
    filled_grey = _fill_gaps(grey, _compute_coverage(thumbnail))
    key_shape = (_SEARCH_KEY_SIZE, _SEARCH_KEY_SIZE)
    for key, zoom in zip(keys, SEARCH_ZOOMS, strict=True):
        zoomed_grey = _warp_image(filled_grey, _create_zoom_matrix(filled_grey, zoom))
        key[:] = cv2.resize(zoomed_grey, key_shape, interpolation=cv2.INTER_AREA).ravel()
    keys -= keys.mean(axis=1, keepdims=True)
    return keys / np.linalg.norm(keys, axis=1, keepdims=True).clip(1e-6)


def is_same_image(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two thumbnails agree, without alignment, where both have pieces."""
    weight = np.minimum(_compute_weight(first), _compute_weight(second))
    if weight.mean() < _MIN_MEAN_WEIGHT:
        return False
    if _compute_correlation(_to_grey(first), _to_grey(second), weight) < _MIN_CORRELATION:
        return False
    return _have_same_weighted_pixels(_to_rgb(first), _to_rgb(second), weight)


def is_recropped_image(first: np.ndarray, second: np.ndarray, zoom: float) -> bool:
    """Return whether the thumbnail `second` shows about the central fraction `zoom` of `first`."""
    matrix = _align_thumbnails(first, second, zoom)
    if matrix is None:
        return False
    # Interpolation blurs only the warped image, so both get a slightly wider blur.
    first_rgb, first_support = _blur_thumbnail(first)
    second_rgb, second_support = _blur_thumbnail(second)
    support = np.minimum(_warp_image(first_support, matrix, cv2.BORDER_CONSTANT), second_support)
    weight = support**16  # excludes pixels near a gap, where the blur is one-sided
    if weight.mean() < _MIN_ALIGNED_WEIGHT:
        return False
    return _have_same_weighted_pixels(_warp_image(first_rgb, matrix), second_rgb, weight)


def is_consistent_with_fingerprint(thumbnail: np.ndarray, fingerprint: np.ndarray) -> bool:
    """Return whether `thumbnail` resembles the centre or the whole of a fingerprinted artwork."""
    weight = _compute_weight(thumbnail)
    blurred_grey = _apply_weighted_blur(_to_grey(thumbnail), weight, _FINGERPRINT_SIGMA)
    height, width = weight.shape
    for view in fingerprint:
        view_grey = cv2.resize(view[: fingerprints.THUMBNAIL_SIZE], (width, height)).astype(
            np.float32
        )
        if _compute_correlation(blurred_grey, view_grey, weight) >= _MIN_FINGERPRINT_CORRELATION:
            return True
    return False


def _align_thumbnails(first: np.ndarray, second: np.ndarray, zoom: float) -> np.ndarray | None:
    """Return the affine map from `second` to `first`, or None if no alignment correlates well.

    The search starts from the map to the central fraction `zoom` of `first`.
    """
    first_coverage = _compute_coverage(first)
    second_coverage = _compute_coverage(second)
    try:
        correlation, matrix = cv2.findTransformECCWithMask(
            templateImage=_fill_gaps(_to_grey(second), second_coverage),
            inputImage=_fill_gaps(_to_grey(first), first_coverage),
            templateMask=(second_coverage > _MIN_ALIGNED_COVERAGE).view(np.uint8),
            inputMask=(first_coverage > _MIN_ALIGNED_COVERAGE).view(np.uint8),
            warpMatrix=_create_zoom_matrix(first, zoom),
            motionType=cv2.MOTION_AFFINE,
            criteria=_ECC_CRITERIA,
            gaussFiltSize=1,
        )
    except cv2.error:  # the alignment diverged
        return None
    return None if correlation < _MIN_ALIGNED_CORRELATION else matrix


def _blur_thumbnail(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the blurred RGB and the blurred coverage of `thumbnail`."""
    coverage = _compute_coverage(thumbnail)
    rgb = _apply_weighted_blur(_to_rgb(thumbnail), _repeat_for_rgb(coverage), _ALIGNED_SIGMA)
    return rgb, cv2.GaussianBlur(coverage, (0, 0), _ALIGNED_SIGMA)


def _have_same_weighted_pixels(
    first_rgb: np.ndarray, second_rgb: np.ndarray, weight: np.ndarray
) -> bool:
    """Apply the builder's pixel comparison, after filling the same gaps in both images."""
    height, width = weight.shape
    views = []
    for rgb in (first_rgb, second_rgb):
        pixels = cv2.convertScaleAbs(_fill_gaps(rgb, _repeat_for_rgb(weight)))
        fingerprint = fingerprints.compute_fingerprint(Photo(pixels, width, height))
        views.append(fingerprint[fingerprints.WHOLE_VIEW])
    return have_same_pixels(*views)


def _create_zoom_matrix(image: np.ndarray, zoom: float) -> np.ndarray:
    """Return the affine map from all of `image` to its central fraction `zoom`."""
    height, width = image.shape[:2]
    center = (np.array([width, height]) - 1) / 2
    return np.column_stack([zoom * np.eye(2), (1 - zoom) * center]).astype(np.float32)


def _warp_image(
    image: np.ndarray, matrix: np.ndarray, border_mode: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Resample `image`. `matrix` maps output coordinates to input coordinates."""
    height, width = image.shape[:2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (width, height), flags=flags, borderMode=border_mode)


def _compute_coverage(thumbnail: np.ndarray) -> np.ndarray:
    return thumbnail[..., 3] / np.float32(255)


def _compute_weight(thumbnail: np.ndarray) -> np.ndarray:
    """Return each pixel's weight. It is low if the colour comes from only part of the pixel."""
    return _compute_coverage(thumbnail) ** 8


def _repeat_for_rgb(weight: np.ndarray) -> np.ndarray:
    return weight[..., None].repeat(3, axis=-1)


def _to_rgb(thumbnail: np.ndarray) -> np.ndarray:
    """Return float32 RGB from 0 to 255, with the premultiplication undone."""
    return thumbnail[..., :3] * (np.float32(255) / np.maximum(thumbnail[..., 3:], 1))


def _to_grey(thumbnail: np.ndarray) -> np.ndarray:
    """Return float32 grey levels from 0 to 255, with the premultiplication undone."""
    inverse_coverage = np.float32(255) / np.maximum(thumbnail[..., 3], 1)
    return cv2.cvtColor(thumbnail, cv2.COLOR_RGBA2GRAY) * inverse_coverage


def _apply_weighted_blur(image: np.ndarray, weight: np.ndarray, sigma: float) -> np.ndarray:
    """Return a normalised Gaussian blur. Far from any weight it is the image's weighted mean."""
    weighted_image = image * weight
    mean = weighted_image.sum(axis=(0, 1)) / weight.sum(axis=(0, 1))
    blurred_image = cv2.GaussianBlur(weighted_image, (0, 0), sigma)
    blurred_weight = cv2.GaussianBlur(weight, (0, 0), sigma)
    return (blurred_image + _MEAN_PRIOR_WEIGHT * mean) / (blurred_weight + _MEAN_PRIOR_WEIGHT)


def _fill_gaps(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Replace low-weight pixels with a blur of their surroundings, 5% of the height wide."""
    background = _apply_weighted_blur(image, weight, sigma=len(image) / 20)
    return weight * image + (1 - weight) * background


def _compute_deviations(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return flat deviations from the weighted mean, whose norm is the weighted std."""
    normalised_weight = weight.ravel() / weight.sum()
    return (image.ravel() - image.ravel() @ normalised_weight) * np.sqrt(normalised_weight)


def _compute_weighted_std(image: np.ndarray, weight: np.ndarray) -> float:
    return float(np.linalg.norm(_compute_deviations(image, weight)))


def _compute_correlation(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> float:
    """Return the weighted correlation of two grey images. It is near 0 if either is uniform."""
    first_deviations = _compute_deviations(first, weight)
    second_deviations = _compute_deviations(second, weight)
    stds = np.linalg.norm([first_deviations, second_deviations], axis=1)
    return float(first_deviations @ second_deviations / np.maximum(stds, _MIN_GREY_STD).prod())
