"""Per-piece cues that are unrelated to the image content, and so should not predict any label."""

from functools import cache

import cv2
import numpy as np

from gapgen.validation.shapes.features import compute_polygon_edges, trace_contour

_COARSE_MASK_SIZE = 6
_POLYGON_TOLERANCE = 1.0
_MAX_PATCH_SIZE = 48
# In cycles per pixel. The highest frequency of a pixel grid is 0.71, along its diagonals.
_BAND_FREQUENCIES = np.linspace(0.1, 0.66, 8)
_MIN_BAND_SIGMA = 0.03


def compute_cues(
    pieces: np.ndarray, shape_features: np.ndarray, *, is_rotated: bool
) -> dict[str, np.ndarray]:
    """Return the cues of one puzzle by name, each with one row for each piece.

    Args:
        pieces: The uint8 RGBA pieces, with shape (pieces, size, size, 4).
        shape_features: The `FEATURES` of each piece.
        is_rotated: Whether to add the "frame" and "blur" cues, which only rotation probes use, to
            the "shape" cue.
    """
    masks = pieces[..., 3] > 0
    frame_cues = np.array([_measure_framing(mask) for mask in masks])
    silhouette_cues = np.array([_measure_silhouette(mask) for mask in masks])
    cues = {"shape": np.hstack([shape_features, frame_cues, silhouette_cues])}
    if is_rotated:
        spectra = np.array([_measure_radial_spectrum(piece) for piece in pieces])
        cues["frame"] = frame_cues
        cues["blur"] = spectra - np.median(spectra, axis=0)
    return cues


def _measure_framing(mask: np.ndarray) -> list[float]:
    """Return the centroid's distance from the image centre, and the border's foreground count."""
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    image_center = (len(mask) - 1) / 2
    offset_x = moments["m10"] / moments["m00"] - image_center
    offset_y = moments["m01"] / moments["m00"] - image_center
    border_pixel_count = mask[[0, -1]].sum() + mask[:, [0, -1]].sum()
    return [np.hypot(offset_x, offset_y), border_pixel_count]


def _measure_silhouette(mask: np.ndarray) -> np.ndarray:
    """Return measurements that depend on the position and orientation of `mask` in its image."""
    pixels = mask.view(np.uint8)
    left, top, width, height = cv2.boundingRect(pixels)
    box_values = [left, top, left + width, top + height, width, height]

    box = mask[top : top + height, left : left + width]
    contact_counts = [np.count_nonzero(edge) for edge in (box[0], box[-1], box[:, 0], box[:, -1])]

    moments = cv2.moments(pixels, binaryImage=True)
    area = moments["m00"]
    centroid = [moments["m10"] / area, moments["m01"] / area]
    normalised_moments = [value for name, value in moments.items() if name.startswith("nu")]

    edges = compute_polygon_edges(trace_contour(mask), _POLYGON_TOLERANCE)
    edge_lengths = np.abs(edges)
    # Multiplying the angles by 4 makes parallel and perpendicular edges add up in phase.
    rectilinearity = (edge_lengths * np.exp(4j * np.angle(edges))).sum()

    coarse_mask = cv2.resize(
        pixels * 255, (_COARSE_MASK_SIZE, _COARSE_MASK_SIZE), interpolation=cv2.INTER_AREA
    )
    return np.array(
        [
            *box_values,
            *contact_counts,
            max(contact_counts),
            area,
            *centroid,
            *normalised_moments,
            edge_lengths.max(),
            rectilinearity.real,
            rectilinearity.imag,
            *coarse_mask.ravel(),
        ]
    )


def _measure_radial_spectrum(piece: np.ndarray) -> np.ndarray:
    """Return the log power of a central patch in each frequency band, and its differences.

    The power is summed over all directions, because lines in the image are a legitimate
    orientation cue. Only blur from resampling should affect the result.
    """
    patch_size = min(_MAX_PATCH_SIZE, len(piece) // 3)
    start = (len(piece) - patch_size) // 2
    patch = piece[start : start + patch_size, start : start + patch_size].astype(np.float64)
    window = np.where(patch[..., 3] > 0, _create_radial_window(patch_size), 0)
    grey = patch[..., :3].mean(axis=-1)
    grey -= (grey * window).sum() / max(window.sum(), 1e-9)
    power = np.abs(np.fft.fft2(grey * window)) ** 2
    log_band_powers = np.log(_create_band_weights(patch_size) @ power.ravel() + 1)
    return np.concatenate([log_band_powers, np.diff(log_band_powers)])


@cache
def _create_radial_window(size: int) -> np.ndarray:
    """Return a circular Hann window with shape (size, size)."""
    coordinates = (np.arange(size) + 0.5) / size - 0.5
    radii = np.hypot(coordinates, coordinates[:, None])
    return np.cos(np.pi * np.minimum(radii, 0.5)) ** 2


@cache
def _create_band_weights(size: int) -> np.ndarray:
    """Return each band's weight at each frequency of a 2D FFT, with shape (bands, size * size).

    The bands are Gaussian, because hard edges would favour some directions on a frequency grid.
    """
    frequencies = np.fft.fftfreq(size)
    radial_frequencies = np.hypot(frequencies, frequencies[:, None]).ravel()
    offsets = radial_frequencies - _BAND_FREQUENCIES[:, None]
    return np.exp(-0.5 * (offsets / max(_MIN_BAND_SIGMA, 1 / size)) ** 2)
