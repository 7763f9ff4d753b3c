import numpy as np
import pytest
import torch

import gapgen
from gapgen.recipe import create_recipe
from tests.support.cutting import create_canvas_pixels, cut_puzzle, get_masks


def assemble_array(puzzle, *arguments, **prediction):
    return np.asarray(gapgen.assemble(puzzle, *arguments, **prediction))


@pytest.mark.parametrize("cut", ["grid", "fracture"])
@pytest.mark.parametrize(("rotate", "tolerance"), [("none", 0), ("quarter", 0), ("free", 1.5)])
def test_ground_truth_reproduces_canvas_without_distractors(cut, rotate, tolerance):
    """`tolerance` is in percent for the area, and in 8-bit levels for the colours."""
    pixels = create_canvas_pixels(create_recipe(grid=3, piece_size=48))
    puzzle = cut_puzzle(pixels=pixels, cut=cut, rotate=rotate, missing=1, distractors=2)
    assembly = assemble_array(puzzle)
    is_opaque = assembly[..., 3] == 255
    expected_area = get_masks(puzzle)[puzzle.positions >= 0].sum()
    assert is_opaque.sum() == pytest.approx(expected_area, rel=tolerance / 100)
    assert np.abs(assembly[is_opaque, :3] - pixels[is_opaque].astype(int)).mean() <= tolerance
    assert not assembly[~is_opaque].any()
    assert np.array_equal(assemble_array(puzzle, puzzle.positions), assembly)


def test_tensor_prediction_moves_rotates_and_omits_pieces():
    puzzle = cut_puzzle(shapes="square")
    positions = torch.tensor([4, 4, *[-1] * 7])
    rotations = torch.full((9,), 90.0, requires_grad=True)
    assembly = assemble_array(puzzle, positions, rotations)
    assert np.array_equal(assembly[48:96, 48:96], np.rot90(puzzle.pieces[1], -1))
    assert np.count_nonzero(assembly[..., 3]) == 48 * 48


def test_pieces_outside_canvas_are_clipped():
    puzzle = cut_puzzle(shapes="square")
    assembly = assemble_array(puzzle, centers=[(0, 24), (1e30, 5), *[(-1, -1)] * 7])
    assert np.array_equal(assembly[:48, :24], puzzle.pieces[0, :, 24:])
    assert np.count_nonzero(assembly[..., 3]) == 48 * 24


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        ({"positions": [0, 1]}, r"positions must have shape \(9,\), got \(2,\)"),
        ({"positions": [9] * 9}, "positions must be integers from -1 to 8, got 9"),
        ({"positions": [0.5] * 9}, "positions must be integers from -1 to 8, got 0.5"),
        ({"rotations": [np.nan] * 9}, "rotations must be finite, got nan"),
        ({"centers": [0] * 9}, r"centers must have shape \(9, 2\)"),
        ({"centers": "middle"}, "centers must be a numeric array"),
    ],
)
def test_malformed_prediction_is_rejected(prediction, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.assemble(cut_puzzle(shapes="square"), **prediction)


def test_batch_or_incomplete_row_is_rejected():
    row = cut_puzzle(shapes="square").to_columns()
    with pytest.raises(gapgen.UsageError, match="batch"):
        gapgen.assemble({name: value[None] for name, value in row.items()})
    with pytest.raises(gapgen.UsageError, match="adjacency"):
        gapgen.assemble({"pieces": row["pieces"]})
