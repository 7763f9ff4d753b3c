import numpy as np
import pytest

from gapgen import Puzzle, UsageError
from gapgen.dataset.spec_inference import infer_spec


def create_puzzle(positions=(0, 1, 2, 3), piece_size=16, **labels):
    pieces = np.zeros((len(positions), piece_size, piece_size, 4), np.uint8)
    return Puzzle(pieces, positions, grid=2, **labels)


@pytest.mark.parametrize(("degrees", "expected"), [(0, "none"), (270, "quarter"), (45, "free")])
def test_rotation_mode_allows_the_angles_of_every_puzzle(degrees, expected):
    rotated_puzzle = create_puzzle(rotations=[0, 0, 0, degrees])
    assert infer_spec([rotated_puzzle, create_puzzle()]).rotate == expected


def test_counts_that_vary_are_none():
    spec = infer_spec([create_puzzle(), create_puzzle(positions=(0, 1, -1))])
    assert spec.piece_count is None
    assert spec.distractors is None
    assert spec.frame_size == 16


def test_error_names_the_conflicting_layouts():
    with pytest.raises(UsageError, match=r"2 x 2 cells of 16 px.*2 x 2 cells of 24 px"):
        infer_spec([create_puzzle(), create_puzzle(piece_size=24)])
