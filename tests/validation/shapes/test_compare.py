from dataclasses import replace

import numpy as np
import pytest

from gapgen.puzzle import Puzzle
from gapgen.vae.shapes import load_shapes
from gapgen.validation.reference import load_shipped_reference
from gapgen.validation.sampling import PieceSample, SampledPuzzle
from gapgen.validation.shapes import statistics
from gapgen.validation.shapes.compare import check_shapes, compare_shapes
from tests.support.cutting import create_spec


def sample_default_masks(size, count=200):
    return load_shapes("outline").sample(np.random.default_rng(0), count, size)


def create_piece_sample(masks, spec):
    pieces = np.repeat(masks[..., None], 4, axis=-1).astype(np.uint8) * 255
    puzzle = Puzzle(pieces, np.arange(len(pieces)), grid=5)
    return PieceSample([SampledPuzzle.from_puzzle(puzzle, "train", spec)])


@pytest.fixture(scope="module")
def reference():
    return replace(load_shipped_reference("stretched"), subsets=())


@pytest.fixture
def check_masks(reference, monkeypatch):
    """Return a function that gives the statuses of the area, solidity and circularity checks."""
    # The classifier and the floors are slow, and affect no status.
    monkeypatch.setattr(statistics, "MAX_SAMPLE_SIZE", 0)
    monkeypatch.setattr(statistics, "FLOOR_SPLIT_COUNT", 1)

    def get_statuses(masks, **settings):
        spec = create_spec(piece_size=masks.shape[1], **settings)
        shapes = compare_shapes(create_piece_sample(masks, spec), reference, spec)
        return [check.status for check in check_shapes(shapes, spec)]

    return get_statuses


@pytest.mark.parametrize(
    ("size", "circularity_status"),
    [(16, "not checked"), (64, "not checked"), (128, "passed"), (200, "passed")],
)
def test_default_shapes_pass_at_any_size(check_masks, size, circularity_status):
    assert check_masks(sample_default_masks(size)) == ["passed", "passed", circularity_status]


def test_downscaled_shapes_fail_area_check(check_masks):
    masks = np.pad(sample_default_masks(112, count=50), ((0, 0), (8, 8), (8, 8)))
    assert check_masks(masks) == ["failed", "passed", "passed"]


def test_slit_shapes_fail_circularity_check(check_masks):
    masks = sample_default_masks(128, count=50)
    masks[:, :70, 64] = False
    assert check_masks(masks) == ["passed", "passed", "failed"]


def test_crosses_fail_solidity_check(check_masks):
    masks = np.zeros((30, 128, 128), bool)
    masks[:, 42:86] = True
    masks[:, :, 42:86] = True
    _, solidity_status, _ = check_masks(masks)
    assert solidity_status == "failed"


def test_check_passes_if_interval_overlaps_the_limit(check_masks):
    # The mean area is 14% too large, but its variance is high.
    masks = np.ones((20, 128, 128), bool)
    masks[10:, 52:] = False
    area_status, _, _ = check_masks(masks)
    assert area_status == "passed"


@pytest.mark.parametrize(
    "settings", [{"shapes": "paper"}, {"erosion": 2}, {"cut": "fracture"}, {"rotate": "free"}]
)
def test_non_default_shapes_are_reported_and_cannot_fail(check_masks, settings):
    assert check_masks(np.ones((20, 128, 128), bool), **settings) == ["reported"] * 3


@pytest.mark.parametrize("piece_count", [3, 19])
def test_fewer_than_20_pieces_are_not_checked(check_masks, piece_count):
    assert check_masks(np.ones((piece_count, 128, 128), bool)) == ["not checked"] * 3


def test_classifier_and_coverage_separate_128_px_squares_from_real_fragments(reference):
    spec = create_spec(piece_size=128)
    pieces = create_piece_sample(np.ones((20, 128, 128), bool), spec)
    [comparison] = compare_shapes(pieces, reference, spec).comparisons
    assert comparison.auc.value > 0.95
    assert comparison.auc_extended.value > 0.95
    assert comparison.coverage.value < comparison.coverage.floor / 2
