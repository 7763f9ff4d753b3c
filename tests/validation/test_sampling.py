import numpy as np

from gapgen.puzzle import Puzzle
from gapgen.validation.sampling import RowSelection, SampledPuzzle, select_rows
from tests.support.cutting import create_spec


def measure_rectangle(frame_size, spec):
    """Return the area and aspect ratio that the sample records for a 100 x 25 px piece."""
    pieces = np.zeros((2, frame_size, frame_size, 4), np.uint8)
    pieces[:, 50:75, 10:110] = 255
    sampled_puzzle = SampledPuzzle.from_puzzle(Puzzle(pieces, [0, 1], grid=5), "train", spec)
    area, _, aspect_ratio = sampled_puzzle.features[0, :3]
    assert sampled_puzzle.get_mask(0).sum() == area
    return area, aspect_ratio


def test_128_px_grid_piece_is_measured_unscaled():
    assert measure_rectangle(128, create_spec()) == (100 * 25, 4)


def test_fracture_piece_is_scaled_with_its_aspect_ratio():
    assert measure_rectangle(256, create_spec(cut="fracture")) == (128 * 32, 4)


def test_large_dataset_is_sampled_reproducibly():
    spec = create_spec(grid=5, piece_size=128)
    selection = select_rows(10_000, spec)
    assert len(selection.shape_rows) == 5000 / 25
    assert len(selection.lattice_rows) == 80
    assert selection.lattice_rows <= selection.shape_rows
    assert select_rows(10_000, spec) == selection


def test_sliced_selection_is_relative_to_its_start():
    selection = RowSelection(shape_rows=frozenset({9, 10, 19, 20}), lattice_rows=frozenset({9, 19}))
    assert selection.slice_rows(10, 20) == RowSelection(frozenset({0, 9}), frozenset({9}))
