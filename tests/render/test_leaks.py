"""A piece's outline and blur must reveal neither its rotation nor its position."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from gapgen.render import pipeline
from gapgen.render.pixels import get_bounding_box
from gapgen.validation.shapes.features import measure_features
from tests.support.cutting import cut_puzzle, get_masks
from tests.support.mosaics import cut_source

MAX_CHANCE_AUC = 0.6


def compute_auc(features, labels):
    return cross_val_score(LogisticRegression(), scale(features), labels, scoring="roc_auc").mean()


def extract_spectrum_features(piece):
    """Return each frequency band's log power, and how much of it lies along the axes."""
    offsets = (np.arange(32) - 15.5) / 32
    window = np.cos(np.pi * np.minimum(np.hypot(offsets, offsets[:, None]), 0.5)) ** 2
    patch = piece[8:40, 8:40, :3].mean(-1)
    power = np.abs(np.fft.fft2((patch - patch.mean()) * window)).ravel() ** 2
    frequencies = (np.fft.fftfreq(32) + 1j * np.fft.fftfreq(32)[:, None]).ravel()
    band_indices = (abs(frequencies) * 16).astype(int).clip(0, 9)
    band_power = np.bincount(band_indices, power)
    axial_power = np.bincount(band_indices, power * np.cos(4 * np.angle(frequencies)))
    return [*np.log(band_power), *axial_power / band_power]


def extract_outline_features(mask):
    cropped = mask[get_bounding_box(mask)]
    sides = (cropped[0], cropped[-1], cropped[:, 0], cropped[:, -1])
    longest_straight_side = max(side.sum() for side in sides)
    return [
        *measure_features(mask),
        *cropped.shape,
        longest_straight_side,
        *ndimage.center_of_mass(mask),
    ]


def measure_rotation_auc(enlargement):
    """Return how well the spectrum separates near-diagonal from near-axial rotations.

    The source is white noise, which is isotropic and the hardest image to resample.
    """
    source_size = round(288 / enlargement)
    features = []
    rotations = []
    for seed in range(16):
        noise = np.random.default_rng(seed).integers(
            0, 256, (source_size, source_size, 3), np.uint8
        )
        puzzle = cut_source(noise, seed, grid=6, piece_size=48, shapes="square", rotate="free")
        features.extend(map(extract_spectrum_features, puzzle.pieces))
        rotations.extend(puzzle.rotations)
    is_near_diagonal = (np.array(rotations) + 22.5) // 45 % 2
    return compute_auc(features, is_near_diagonal)


@pytest.mark.parametrize("enlargement", [1, 1.8])
def test_blur_does_not_reveal_rotation(enlargement):
    assert measure_rotation_auc(enlargement) < MAX_CHANCE_AUC


def test_probe_detects_rotation_after_plain_cubic_interpolation(monkeypatch):
    def read_with_cubic_interpolation(canvas, matrix, mask):
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(canvas.pixels, matrix, mask.shape[::-1], flags=flags)

    monkeypatch.setattr(pipeline, "read_rotated_piece", read_with_cubic_interpolation)
    assert measure_rotation_auc(1) > 0.9


def test_grid_mask_is_independent_of_free_rotation():
    first, second = (cut_puzzle(seed, shapes="square", rotate="free") for seed in (0, 1))
    assert (first.rotations != second.rotations).all()
    assert (get_masks(first) == get_masks(second)[0]).all()


def test_freely_rotated_grid_mask_fits_inscribed_circle_of_cell():
    _, rows, columns = np.nonzero(get_masks(cut_puzzle(rotate="free", grid=5)))
    assert 23 < np.hypot(rows - 23.5, columns - 23.5).max() <= 24


def test_fractured_outline_reveals_no_border_corner_distractor_or_rotation():
    settings = {"cut": "fracture", "grid": 4, "distractors": 8, "rotate": "quarter", "erosion": 1}
    puzzles = [cut_puzzle(seed, piece_size=32, **settings) for seed in range(50)]
    masks = np.concatenate([get_masks(puzzle) for puzzle in puzzles])
    features = np.array([extract_outline_features(mask) for mask in masks])
    positions = np.concatenate([puzzle.positions for puzzle in puzzles])
    rotations = np.concatenate([puzzle.rotations for puzzle in puzzles])
    is_target = positions >= 0
    is_outer_row, is_outer_column = np.isin(np.divmod(positions[is_target], 4), (0, 3))
    assert compute_auc(features[is_target], is_outer_row | is_outer_column) < MAX_CHANCE_AUC
    assert compute_auc(features[is_target], is_outer_row & is_outer_column) < MAX_CHANCE_AUC
    assert compute_auc(features, is_target) < MAX_CHANCE_AUC
    assert compute_auc(features, rotations < 180) < MAX_CHANCE_AUC
