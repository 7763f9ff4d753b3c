"""Validation of one solution against a 2 x 2 puzzle."""

import numpy as np
import pytest

from gapgen import GapgenError, Puzzle, Solution
from gapgen.prediction import get_placed_mask, parse_prediction, validate_solution


def create_puzzle(positions=(0, 1, 2, 3), **labels):
    pieces = np.zeros((len(positions), 8, 8, 4), np.uint8)
    return Puzzle(pieces, positions, grid=2, **labels)


def test_validation_fills_in_rotations_and_cell_centers():
    solution = validate_solution(Solution([3, 2, 1, 0]), create_puzzle(), "solution")
    assert solution.positions.tolist() == [3, 2, 1, 0]
    assert solution.rotations.tolist() == [0, 0, 0, 0]
    assert solution.centers.tolist() == [[12, 12], [4, 12], [12, 4], [4, 4]]


def test_validation_rejects_other_types():
    with pytest.raises(GapgenError, match=r"output must be a gapgen\.Solution, got list"):
        validate_solution([0, 1, 2, 3], create_puzzle(), "output")


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("predictions", [0, 1, 2, 2], "cell 2 occurs 2 times"),
        ("predictions", [1, 2, 3, 4], "cell indices from 0 to 3, got 4"),
        ("predictions", [-1, 0, 1, 2], "got -1"),
        ("predictions", [0.5, 1, 2, 3], r"got 0\.5"),
        ("predictions", [np.nan, 1, 2, 3], "finite numbers .* got nan"),
        ("predictions", [None] * 4, "got dtype object"),
        ("predictions", list("0123"), "got strings"),
        ("predictions", [0, 1, 2], r"shape \(4,\), got \(3,\)"),
        ("centers", [[0, 0], [0]], "got a ragged list"),
        ("rotations", None, r"shape \(4,\), got \(\)"),
        ("targets", [3, 2, 1, 0], "differ from the dataset's positions"),
    ],
)
def test_malformed_field_is_rejected_with_its_location(field, values, message):
    fields = {"predictions": [0, 1, 2, 3], field: values}
    with pytest.raises(GapgenError, match=f"line 7: {field} .*{message}"):
        parse_prediction(fields, create_puzzle(), "line 7")


def test_cell_to_piece_layout_is_inverted_and_must_list_every_piece():
    puzzle = create_puzzle([0, 1, 3])
    solution = parse_prediction({"predictions": [[2, -1], [0, 1]]}, puzzle, "", "cell-to-piece")
    assert solution.positions.tolist() == [2, 3, 0]
    with pytest.raises(GapgenError, match="piece 1 has none"):
        parse_prediction({"predictions": [2, -1, 0, -1]}, puzzle, "", "cell-to-piece")


def test_centers_replace_positions_only_for_mating_pieces():
    solution = Solution(centers=np.zeros((4, 2)))
    mating_puzzle = create_puzzle(adjacency=np.zeros((4, 4)))
    assert validate_solution(solution, mating_puzzle, "").positions is None
    with pytest.raises(GapgenError, match=r"predictions .* are missing"):
        validate_solution(solution, create_puzzle(), "")


def test_center_of_minus_one_leaves_a_piece_out_only_if_there_are_distractors():
    solution = Solution(centers=np.array([[-1, -1], [-1, 5], [5, 5]]))
    assert get_placed_mask(solution, create_puzzle([0, 1, -1])).tolist() == [False, True, True]
    assert get_placed_mask(solution, create_puzzle([0, 1, 2])).all()
