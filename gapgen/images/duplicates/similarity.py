"""Verifying whether two fingerprint views show the same image.

A mean difference is insufficient, because different objects on the same studio backdrop match at
almost every pixel. Two views are near-duplicates if they match at every pixel, or if after
alignment most of their detail correlates and their centres do not show different subjects.
"""

from enum import Enum, auto

import cv2
import numpy as np

from gapgen.images.duplicates.candidates import INNER_MARGIN, Window, apply_orientation
from gapgen.images.duplicates.fingerprints import CHROMA_SIZE, THUMBNAIL_SIZE, get_chroma, get_luma

# Pixel-wise comparison. Levels are 8-bit grey levels.
_MAX_BRIGHTNESS_DIFFERENCE = 30
_MAX_CONTRAST_RATIO = 1.35
_MIN_STANDARD_DEVIATION = 2  # keeps the noise of a flat image from being amplified
_MAX_LUMA_TOLERANCE = 6.0  # Low-contrast images get a smaller tolerance.
_EDGE_TOLERANCE = 0.1  # times the local contrast, because resizing shifts edges slightly
_ALIASING_TOLERANCE = 0.2  # times the mean contrast, because crude resizing turns detail into noise
_CHROMA_TOLERANCE = 24
_NEUTRAL_CHROMA = 128

# Alignment. Lengths are in thumbnail pixels.
_BORDER_WIDTH = 3  # may contain a frame, a caption or the corners of a rotated image
_MAX_ROTATION_SHEAR = 0.12
_MAX_SYMMETRIC_SHEAR = 0.04
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 5e-4)
_ALIGNED_BLUR_SIGMA = 0.6

# Comparison of detail.
_CORRELATION_SIGMA = 1.5
_MIN_LOCAL_CORRELATION = 0.86
_MIN_MATCHING_FRACTION = 0.78  # of the detail
_MIN_MATCHING_FRACTION_IF_WATERMARKED = 0.6
_MIN_MATCHING_ENERGY = 0.15  # per pixel; less matching detail is not evidence

# Classification of the difference in the centre.
_TONE_CURVE_DEGREE = 3
_MIN_RESIDUAL = 4  # grey levels
_ALIGNMENT_ERROR_FACTOR = 5  # A residual must also exceed this multiple of the alignment error.
_MAX_SMALL_SUBJECT_SIZE = 13
_MIN_WATERMARK_LENGTH = 3.3  # the standard deviation along the major axis
_MIN_LONG_ASPECT_RATIO = 1.25
_MIN_THIN_ASPECT_RATIO = 3.5  # At this aspect ratio, half the minimum length is sufficient.
# The energy of the dominant sign of the residual, divided by that of the opposite sign.
_MIN_PARTIAL_WATERMARK_POLARITY = 8
_MIN_WATERMARK_POLARITY = 100


class _CentralDifference(Enum):
    NONE = auto()
    WATERMARK = auto()
    """A long, thin region that is only lighter or only darker."""
    PARTIAL_WATERMARK = auto()
    """A long or thin region that is mostly lighter or mostly darker."""
    SUBJECT = auto()


def normalise_local_contrast(
    luma: np.ndarray,
    high_pass_sigma: float = 1.5,
    contrast_sigma: float = 2.5,
    noise_floor: float = 2,
) -> np.ndarray:
    """Return the float32 detail of `luma`, divided by its local contrast.

    The result is insensitive to changes of tone, and is 0 in flat regions.

    Args:
        luma: A greyscale image.
        high_pass_sigma: The sigma in pixels of the blur that is subtracted.
        contrast_sigma: The sigma in pixels of the window in which contrast is measured.
        noise_floor: The contrast in grey levels below which detail is not amplified.
    """
    levels = luma.astype(np.float32)
    detail = levels - _blur_image(levels, high_pass_sigma)
    return detail / np.sqrt(_blur_image(detail * detail, contrast_sigma) + noise_floor**2)


def have_same_pixels(first_view: np.ndarray, second_view: np.ndarray) -> bool:
    """Return whether two views match at every pixel, after equalising brightness and contrast."""
    return not (
        _find_luma_mismatches(get_luma(first_view), get_luma(second_view)).any()
        or _find_chroma_mismatches(get_chroma(first_view), get_chroma(second_view)).any()
    )


def is_near_duplicate(
    query_view: np.ndarray, match_view: np.ndarray, window: Window, orientation: int
) -> bool:
    """Return whether two views show the same image.

    Args:
        query_view: A view of one fingerprint.
        match_view: The same view of another fingerprint.
        window: The region of `query_view` that approximately shows the inner window of the match.
        orientation: The orientation that aligns `match_view` with `query_view`.
    """
    query = get_luma(query_view).astype(np.float32)
    match = apply_orientation(get_luma(match_view), orientation).astype(np.float32)
    match_chroma = apply_orientation(get_chroma(match_view), orientation)
    chroma_mismatches = _find_chroma_mismatches(get_chroma(query_view), match_chroma)
    chroma_step = THUMBNAIL_SIZE // CHROMA_SIZE
    upsampled_mismatches = chroma_mismatches.repeat(chroma_step, 0).repeat(chroma_step, 1)
    mismatches = _find_luma_mismatches(query, match) | upsampled_mismatches
    if not mismatches.any():
        return True

    matrix = _estimate_alignment(query, match, window)
    if matrix is None or (overlap := _find_overlap(matrix)) is None:
        return False
    aligned_query = cv2.warpAffine(
        query,
        matrix,
        (THUMBNAIL_SIZE, THUMBNAIL_SIZE),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )[overlap]
    if not _is_small_interior_region(mismatches):
        return _has_matching_detail(aligned_query, match[overlap], requires_watermark=False)

    # The backdrops are identical, so the subjects must match at every pixel or be watermarked.
    if not (chroma_mismatches.any() or _find_luma_mismatches(aligned_query, match[overlap]).any()):
        return True
    return _has_matching_detail(query[overlap], match[overlap], requires_watermark=True)


def _find_luma_mismatches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels that differ, after equalising brightness and contrast."""
    first = first.astype(np.float32)
    second = second.astype(np.float32)
    first_mean, first_deviation = _measure_mean_and_deviation(first)
    second_mean, second_deviation = _measure_mean_and_deviation(second)
    min_deviation, max_deviation = sorted((first_deviation, second_deviation))
    if (
        max_deviation > _MAX_CONTRAST_RATIO * min_deviation
        or abs(first_mean - second_mean) > _MAX_BRIGHTNESS_DIFFERENCE
    ):
        return np.ones(first.shape, bool)
    first = (first - first_mean) * (max_deviation / first_deviation)
    second = (second - second_mean) * (max_deviation / second_deviation)
    contrast = _measure_local_contrast((first + second) / 2)
    base_tolerance = min(_MAX_LUMA_TOLERANCE, 1 + max_deviation / 2)
    tolerance = base_tolerance + _ALIASING_TOLERANCE * contrast.mean()
    mismatches = np.abs(first - second) - _EDGE_TOLERANCE * contrast > tolerance
    # The outermost pixels depend on how the size of a resized copy was rounded.
    mismatches[[0, -1], :] = False
    mismatches[:, [0, -1]] = False
    return mismatches


def _find_chroma_mismatches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (8, 8) mask of the pixels that differ. A greyscale image matches any colour."""
    first = first.astype(int) - _NEUTRAL_CHROMA
    second = second.astype(int) - _NEUTRAL_CHROMA
    are_both_coloured = min(np.abs(first).max(), np.abs(second).max()) > 1
    return (np.abs(first - second).max(axis=-1) > _CHROMA_TOLERANCE) & are_both_coloured


def _is_small_interior_region(mask: np.ndarray) -> bool:
    coordinates = np.argwhere(mask)
    return bool(
        np.ptp(coordinates, axis=0).max() < _MAX_SMALL_SUBJECT_SIZE
        and coordinates.min() > _BORDER_WIDTH
        and coordinates.max() < THUMBNAIL_SIZE - 1 - _BORDER_WIDTH
    )


def _estimate_alignment(query: np.ndarray, match: np.ndarray, window: Window) -> np.ndarray | None:
    """Return the 2 x 3 affine map from `match` to `query`, or None if no plausible map fits."""
    xy_margins = np.array(window)[::-1]
    scale = (1 - xy_margins.sum(axis=1)) / (1 - 2 * INNER_MARGIN)
    # The template excludes the border, so the initial map starts from the template's pixels.
    shift = (
        THUMBNAIL_SIZE * (xy_margins[:, 0] - INNER_MARGIN * scale)
        + (_BORDER_WIDTH + 0.5) * scale
        - 0.5
    )
    matrix = np.column_stack([np.diag(scale), shift]).astype(np.float32)
    interior = slice(_BORDER_WIDTH, -_BORDER_WIDTH)
    try:
        cv2.findTransformECC(
            templateImage=normalise_local_contrast(match)[interior, interior].copy(),
            inputImage=normalise_local_contrast(query),
            warpMatrix=matrix,  # updated in place
            motionType=cv2.MOTION_AFFINE,
            criteria=_ECC_CRITERIA,
            inputMask=np.ones(query.shape, np.uint8),
            gaussFiltSize=1,
        )
    except cv2.error:  # The optimisation diverged.
        return None
    matrix[:, 2] -= matrix[:, :2].sum(axis=1) * _BORDER_WIDTH
    # In a stretched thumbnail, a rotation gives two shear terms of unequal size and opposite sign.
    shear_product = matrix[0, 1] * matrix[1, 0]
    return matrix if -(_MAX_ROTATION_SHEAR**2) < shear_product < _MAX_SYMMETRIC_SHEAR**2 else None


def _find_overlap(matrix: np.ndarray) -> tuple[slice, slice] | None:
    """Return the rows and columns of the match that are in neither image's border.

    Return None if they span less than half of the thumbnail's width or height.
    """
    query_bounds = np.array([[_BORDER_WIDTH - 1], [THUMBNAIL_SIZE - _BORDER_WIDTH + 1]])
    match_bounds = (query_bounds - matrix[:, 2]) / matrix.diagonal()
    clipped_bounds = (
        match_bounds.round().clip(_BORDER_WIDTH, THUMBNAIL_SIZE - _BORDER_WIDTH).astype(int)
    )
    (left, top), (right, bottom) = clipped_bounds
    if min(right - left, bottom - top) < THUMBNAIL_SIZE // 2:
        return None
    return slice(top, bottom), slice(left, right)


def _has_matching_detail(query: np.ndarray, match: np.ndarray, requires_watermark: bool) -> bool:
    """Return whether two aligned images share most detail, and do not show different subjects.

    With `requires_watermark`, the images are known to differ, and a watermark must explain that.
    """
    query = _blur_image(query, _ALIGNED_BLUR_SIGMA)
    match = _blur_image(match, _ALIGNED_BLUR_SIGMA)
    is_correlated, matching_fraction = _correlate_detail(query, match)
    if matching_fraction < _MIN_MATCHING_FRACTION_IF_WATERMARKED:
        return False
    difference = _classify_central_difference(query, match, is_correlated)
    if matching_fraction < _MIN_MATCHING_FRACTION:
        return difference is _CentralDifference.WATERMARK
    if difference is _CentralDifference.NONE:
        return not requires_watermark
    return difference is not _CentralDifference.SUBJECT


def _correlate_detail(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mask of high local correlation, and the fraction of the detail that is in it."""
    first_detail, second_detail = (
        normalise_local_contrast(image, high_pass_sigma=1.0, contrast_sigma=1.5, noise_floor=0.5)
        for image in (first, second)
    )
    covariance = _blur_image(first_detail * second_detail, _CORRELATION_SIGMA)
    first_energy = _blur_image(first_detail * first_detail, _CORRELATION_SIGMA)
    second_energy = _blur_image(second_detail * second_detail, _CORRELATION_SIGMA)
    is_correlated = covariance > _MIN_LOCAL_CORRELATION * np.sqrt(first_energy * second_energy)
    matching_energy = np.minimum(first_energy, second_energy)[is_correlated].sum()
    if matching_energy > _MIN_MATCHING_ENERGY * first.size:
        return is_correlated, matching_energy / min(first_energy.sum(), second_energy.sum())
    return is_correlated, 0


def _classify_central_difference(
    first: np.ndarray, second: np.ndarray, is_correlated: np.ndarray
) -> _CentralDifference:
    """Classify the residual in the centre, after fitting a tone curve to the correlated pixels."""
    powers = (first[..., None] / 255) ** np.arange(_TONE_CURVE_DEGREE + 1)
    tone_curve = np.linalg.lstsq(powers[is_correlated], second[is_correlated])[0]
    residual = powers @ tone_curve - second
    residual -= np.median(residual)

    # Misalignment leaves residuals in proportion to the local contrast. If the rest of the image
    # is aligned exactly, even a small residual at an edge is significant.
    edge_strength = _measure_local_contrast(second) + 4
    alignment_error = np.median(abs(residual) / edge_strength)
    threshold = _MIN_RESIDUAL + _ALIGNMENT_ERROR_FACTOR * alignment_error * edge_strength
    is_changed = abs(residual) > threshold
    centre = slice(_BORDER_WIDTH + 1, -_BORDER_WIDTH - 1)
    central_residuals = residual[centre, centre][is_changed[centre, centre]]
    if len(central_residuals) < 2:
        return _CentralDifference.NONE

    opposite_energy, dominant_energy = sorted(
        np.sum((central_residuals * sign).clip(0) ** 2) for sign in (1, -1)
    )
    covariance = np.cov(np.argwhere(is_changed).T, aweights=residual[is_changed] ** 2, bias=True)
    width, length = np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    is_long = length > max(_MIN_WATERMARK_LENGTH, _MIN_LONG_ASPECT_RATIO * width)
    is_thin = length > max(_MIN_WATERMARK_LENGTH / 2, _MIN_THIN_ASPECT_RATIO * width)
    has_both_signs = opposite_energy > dominant_energy / _MIN_PARTIAL_WATERMARK_POLARITY
    if has_both_signs or not (is_long or is_thin):
        return _CentralDifference.SUBJECT
    if is_long and is_thin and opposite_energy < dominant_energy / _MIN_WATERMARK_POLARITY:
        return _CentralDifference.WATERMARK
    return _CentralDifference.PARTIAL_WATERMARK


def _measure_mean_and_deviation(luma: np.ndarray) -> tuple[float, float]:
    mean, deviation = cv2.meanStdDev(luma)
    return mean.item(), max(deviation.item(), _MIN_STANDARD_DEVIATION)


def _measure_local_contrast(luma: np.ndarray) -> np.ndarray:
    """Return the range of the levels in each pixel's 3 x 3 neighbourhood."""
    return cv2.morphologyEx(luma, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
