"""Prediction of a piece's cell from the periodic artifacts of resampling and block compression.

These artifacts form a lattice: they make some pixel rows and columns rougher than others, in a wave
that spans the whole canvas. The wave's frequency and phase are estimated from the other columns of
cells, and the phase inside a cell then identifies its column. Rows are predicted in the same way.
The method needs no information about the source image.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from gapgen.puzzle import Puzzle
from gapgen.render.assembly import assemble
from gapgen.spec import Spec


class ArtifactCue(NamedTuple):
    """The filter that reveals one kind of artifact best."""

    channel_weights: tuple[float, ...]
    """The weights of R, G, B and A that give the image plane to analyse."""
    difference_order: int


_LUMA_WEIGHTS = (1 / 3, 1 / 3, 1 / 3, 0)
_CHROMA_WEIGHTS = (0.7, 0, -0.7, 0)
ARTIFACT_CUES = {
    "resampling": ArtifactCue(_LUMA_WEIGHTS, difference_order=4),
    "compression blocks": ArtifactCue(_LUMA_WEIGHTS, difference_order=2),
    "colour blocks": ArtifactCue(_CHROMA_WEIGHTS, difference_order=2),
}

LOOSE_GRID_SIZE = 4
"""A loose puzzle has no cells, so its canvas is divided into this many rows and columns."""

_MIN_CELL_SIZE = 16
_MIN_CELL_COVERAGE = 0.25
_MIN_FREQUENCY = 1 / 40  # in cycles per pixel; lower frequencies are image content

# Phase estimation.
_FREQUENCY_OVERSAMPLING = 4  # candidate frequencies for each one that the canvas width resolves
_MIN_PHASE_DRIFT = 0.2  # in cycles across the canvas, relative to a wave with the cells' period
_NOISE_WINDOW_CYCLES = 24  # the width of the noise estimate, in cycles per cell
_LOG_OFFSET = np.float32(0.7)  # in grey levels; keeps the logarithm of a zero difference finite
_DETREND_KERNEL_SIZE = (49, 1)
_DETREND_SIGMA = 8

# Detection of regular patterns.
_MAX_LAPLACIAN = 40  # in grey levels; limits the influence of strong edges
_POWER_OFFSET = 0.3  # suppresses peaks with an amplitude below one grey level
_SHARP_PEAK_RATIO = 25  # peak power / background power
_BROAD_PEAK_RATIO = 6
_COARSE_SPECTRUM_SIZE = 81  # frequency bins on each axis, for the detection of broad peaks
_BACKGROUND_BOX_SIZE = (37, 37)
_BACKGROUND_ZOOMS = (1.4, 0.75)
# The mean of six bins on either side, excluding the seven central bins that a peak occupies.
_RIDGE_KERNEL = np.array([1] * 6 + [0] * 7 + [1] * 6, np.float32) / 12


class LatticeResult(NamedTuple):
    source_id: str
    is_correct_by_cue: dict[str, np.ndarray] | None
    """The result of `evaluate_cell_predictions`."""


def analyse_lattice(puzzle: Puzzle, spec: Spec) -> LatticeResult | None:
    """Assemble `puzzle` and predict its cells. Return None if the cells are too small."""
    if spec.grid:
        row_count = spec.rows
        column_count = spec.grid
        cell_size = spec.piece_size
    else:
        row_count = column_count = LOOSE_GRID_SIZE
        cell_size = min(puzzle.canvas_shape) // LOOSE_GRID_SIZE
    if cell_size < _MIN_CELL_SIZE:
        return None
    canvas = np.asarray(assemble(puzzle))[: row_count * cell_size, : column_count * cell_size]
    return LatticeResult(puzzle.source_id, evaluate_cell_predictions(canvas, cell_size))


def evaluate_cell_predictions(canvas: np.ndarray, cell_size: int) -> dict[str, np.ndarray] | None:
    """Predict the row and column of each cell of `canvas` from each of the `ARTIFACT_CUES`.

    Args:
        canvas: A uint8 RGBA image whose height and width are multiples of `cell_size`.
        cell_size: The width and height of a cell, in pixels.

    Returns:
        For each cue, a boolean array of whether each sufficiently covered cell was predicted
        correctly. None if the image has a regular pattern, such as a weave or hatching, because
        the phase of that pattern is a legitimate cue.
    """
    pixels = canvas.astype(np.float32)
    mask = canvas[..., 3] > 0
    planes: dict[tuple[float, ...], np.ndarray] = {
        channel_weights: cv2.transform(pixels, np.array([channel_weights]))
        for channel_weights in (_LUMA_WEIGHTS, _CHROMA_WEIGHTS)
    }
    if any(_has_regular_pattern(plane, mask) for plane in planes.values()):
        return None

    is_covered = _split_into_cells(mask, cell_size).mean(axis=(1, 3)) > _MIN_CELL_COVERAGE
    is_correct_by_cue = {}
    for name, (channel_weights, difference_order) in ARTIFACT_CUES.items():
        plane = planes[channel_weights]
        is_column_correct = _evaluate_columns(plane, mask, cell_size, difference_order)
        is_row_correct = _evaluate_columns(plane.T, mask.T, cell_size, difference_order).T
        is_correct_by_cue[name] = (is_column_correct & is_row_correct)[is_covered]
    return is_correct_by_cue


def _split_into_cells(image: np.ndarray, cell_size: int) -> np.ndarray:
    """Reshape a 2D image to (rows, cell_size, columns, cell_size)."""
    return np.ascontiguousarray(image).reshape(len(image) // cell_size, cell_size, -1, cell_size)


def _evaluate_columns(
    plane: np.ndarray, mask: np.ndarray, cell_size: int, difference_order: int
) -> np.ndarray:
    """Return whether the phase of each cell's roughness predicts its column, as (rows, columns)."""
    profiles = _compute_roughness_profiles(plane, mask, cell_size, difference_order)
    column_count = profiles.shape[1]
    columns = np.arange(column_count)

    fft_length = _FREQUENCY_OVERSAMPLING * column_count * cell_size
    cycles_per_cell = np.arange(fft_length // 2 + 1) * cell_size / fft_length
    # A wave with a whole number of cycles per cell has the same phase in every cell, as the
    # pieces' outlines do, and so cannot identify a column.
    phase_step = abs(cycles_per_cell - cycles_per_cell.round())
    is_informative = (cycles_per_cell >= _MIN_FREQUENCY * cell_size) & (
        phase_step > _MIN_PHASE_DRIFT / column_count
    )
    cell_spectra = fft.rfft(profiles, fft_length)[..., is_informative]

    # These arrays have shape (columns, frequencies), with phases relative to the canvas origin.
    phase_shifts = np.exp(-2j * np.pi * columns[:, None] * cycles_per_cell[is_informative])
    column_spectra = cell_spectra.sum(axis=0) * phase_shifts
    leave_one_out_spectra = column_spectra.sum(axis=0) - column_spectra

    # Dividing by the local noise power lets a faint high-frequency artifact outrank the strong low
    # frequencies of the image content.
    total_power = (abs(column_spectra) ** 2).sum(axis=0)
    window_size = _NOISE_WINDOW_CYCLES * _FREQUENCY_OVERSAMPLING * column_count + 1
    noise_power = cv2.blur(total_power[None], (window_size, 1))[0]
    peak_indices = (abs(leave_one_out_spectra) ** 2 / (noise_power + 1e-9)).argmax(axis=1)

    # The correlation with the other columns' wave, as (rows, true column, candidate column).
    correlations = (
        cell_spectra[:, columns, peak_indices, None]
        * phase_shifts[:, peak_indices].T
        * leave_one_out_spectra[columns, peak_indices, None].conj()
    )
    return correlations.real.argmax(axis=-1) == columns


def _compute_roughness_profiles(
    plane: np.ndarray, mask: np.ndarray, cell_size: int, difference_order: int
) -> np.ndarray:
    """Return the roughness of each pixel column of each cell, relative to nearby pixel columns.

    The result has shape (rows, columns, cell_size - difference_order).
    """
    cells = _split_into_cells(plane, cell_size)
    cell_masks = _split_into_cells(mask, cell_size)
    # A difference is valid if its first, last and central pixels are opaque.
    half_order = difference_order // 2
    is_valid = (
        cell_masks[..., difference_order:]
        & cell_masks[..., :-difference_order]
        & cell_masks[..., half_order:-half_order]
    )
    roughness = np.log(abs(np.diff(cells, difference_order)) + _LOG_OFFSET)
    roughness_sums = np.where(is_valid, roughness, 0).sum(axis=1)
    valid_counts = is_valid.sum(axis=1, dtype=np.float32)
    local_counts = np.maximum(_smooth_profiles(valid_counts), 1e-3)
    return roughness_sums - valid_counts * _smooth_profiles(roughness_sums) / local_counts


def _smooth_profiles(profiles: np.ndarray) -> np.ndarray:
    """Apply a Gaussian blur along the last axis."""
    rows = profiles.reshape(-1, profiles.shape[-1])
    return cv2.GaussianBlur(rows, _DETREND_KERNEL_SIZE, _DETREND_SIGMA).reshape(profiles.shape)


def _has_regular_pattern(plane: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether the power spectrum of `plane` has a peak. A lattice alone causes none."""
    interior_mask = cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8))
    detail = cv2.Laplacian(plane, -1).clip(-_MAX_LAPLACIAN, _MAX_LAPLACIAN) * interior_mask
    spectrum = fft.fftshift(fft.fft2(detail))
    power = np.abs(spectrum) ** 2 / max(np.count_nonzero(interior_mask), 1) + _POWER_OFFSET
    if _has_peak(power, _estimate_local_background(power), _SHARP_PEAK_RATIO):
        return True
    coarse_power = cv2.resize(
        power, (_COARSE_SPECTRUM_SIZE, _COARSE_SPECTRUM_SIZE), interpolation=cv2.INTER_AREA
    )
    return _has_peak(coarse_power, _estimate_radial_background(coarse_power), _BROAD_PEAK_RATIO)


def _has_peak(power: np.ndarray, background: np.ndarray, peak_ratio: float) -> bool:
    """Return whether `power` exceeds `peak_ratio * background` above `_MIN_FREQUENCY`."""
    frequencies_y, frequencies_x = (fft.fftshift(fft.fftfreq(size)) for size in power.shape)
    is_high_frequency = frequencies_y[:, None] ** 2 + frequencies_x**2 >= _MIN_FREQUENCY**2
    return bool((is_high_frequency & (power > peak_ratio * background)).any())


def _estimate_local_background(power: np.ndarray) -> np.ndarray:
    """Return the largest of the horizontal, vertical and box means around each frequency.

    A straight edge causes a ridge, which raises one of the line means. A weave causes an isolated
    peak, which does not.
    """
    horizontal_mean = cv2.filter2D(power, -1, _RIDGE_KERNEL[None])
    vertical_mean = cv2.filter2D(power, -1, _RIDGE_KERNEL[:, None])
    box_mean = cv2.blur(power, _BACKGROUND_BOX_SIZE)
    return np.maximum(np.maximum(horizontal_mean, vertical_mean), box_mean)


def _estimate_radial_background(power: np.ndarray) -> np.ndarray:
    """Return the larger power at a lower and at a higher frequency in the same direction.

    Wavy hatching causes a broad peak, which exceeds both. `power` must be square.
    """
    center = (len(power) // 2, len(power) // 2)
    lower_frequency_power, higher_frequency_power = (
        cv2.warpAffine(
            power,
            cv2.getRotationMatrix2D(center, angle=0, scale=zoom),
            power.shape,
            borderMode=cv2.BORDER_REPLICATE,
        )
        for zoom in _BACKGROUND_ZOOMS
    )
    return np.maximum(lower_frequency_power, higher_frequency_power)
