"""A solver's solution to one puzzle, and its validation against that puzzle."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gapgen.errors import GapgenError
from gapgen.puzzle import Puzzle, are_fields_equal, compute_cell_centers, to_numpy

Direction = Literal["piece-to-cell", "cell-to-piece"]
"""Whether a prediction lists the cell of each piece, or the piece in each cell."""

_MAX_MAGNITUDE = 1e9


@dataclass(frozen=True)
class Solution:
    """A solver's placement of the N pieces of one puzzle, in the conventions of `Puzzle`.

    Each attribute is a list, a NumPy array, a torch tensor or None, in the order of the pieces.
    A grid puzzle needs `positions`. For mating pieces, `centers` and `rotations` are sufficient.

    Attributes:
        positions: Integers of shape (N,): the cell of each piece, as `row * grid + column`, or -1
            for a piece that is left out as a distractor. Must be None for a loose puzzle.
        rotations: Floats of shape (N,): the counter-clockwise angle, in degrees, by which each
            piece's image is rotated from its solved orientation. Defaults to zeros.
        centers: Floats of shape (N, 2): the (x, y) canvas coordinates, in pixels, of the centre
            of each piece's image. y points down. Defaults to the centres of the cells. Without
            `positions`, (-1, -1) leaves a piece out as a distractor.

    Examples:
        >>> import gapgen
        >>> gapgen.Solution(positions=[2, 0, 3, 1], rotations=[0, 90, 0, 0]).positions
        [2, 0, 3, 1]
    """

    positions: Any = None
    rotations: Any = None
    centers: Any = None

    def __eq__(self, other: object) -> bool:
        return are_fields_equal(self, other)


def validate_solution(solution: object, puzzle: Puzzle, location: str) -> Solution:
    """Validate a solver's return value by the rules of `parse_prediction`."""
    if not isinstance(solution, Solution):
        raise GapgenError(f"{location} must be a gapgen.Solution, got {type(solution).__name__}.")
    attributes = {
        "predictions": solution.positions,
        "rotations": solution.rotations,
        "centers": solution.centers,
    }
    fields = {
        name: to_numpy(value) if hasattr(value, "shape") else value
        for name, value in attributes.items()
        if value is not None
    }
    return parse_prediction(fields, puzzle, location)


def parse_prediction(
    fields: Mapping[str, Any],
    puzzle: Puzzle,
    location: str,
    direction: Direction = "piece-to-cell",
) -> Solution:
    """Return the validated solution that the fields of a prediction file describe.

    Args:
        fields: Unvalidated `predictions`, `targets`, `rotations` and `centers`, each optional.
            Other keys are ignored.
        puzzle: The ground truth. Its pixels are not read.
        location: The prefix of error messages, such as a file name and a line number.
        direction: The convention of `predictions` and `targets`.

    Returns:
        A solution of NumPy arrays, in which `rotations` and `centers` are always set.
        `positions` is piece-to-cell, or None if only poses were predicted.

    Raises:
        GapgenError: A field is missing or malformed, or does not fit `puzzle`.
    """
    try:
        return _parse_fields(fields, puzzle, direction)
    except GapgenError as error:
        raise GapgenError(f"{location}: {error}") from None


def get_placed_mask(solution: Solution, puzzle: Puzzle) -> np.ndarray:
    """Return an (N,) bool array that is False for the pieces a validated solution leaves out."""
    if solution.positions is not None:
        return solution.positions >= 0
    if puzzle.distractors:
        return (solution.centers != -1).any(axis=1)
    # Without distractors no piece may be left out, so (-1, -1) is an ordinary coordinate.
    return np.ones(len(solution.centers), bool)


def _parse_fields(fields: Mapping[str, Any], puzzle: Puzzle, direction: Direction) -> Solution:
    piece_count = len(puzzle.pieces)
    if not puzzle.grid and fields.keys() & {"predictions", "targets"}:
        raise GapgenError("a loose puzzle has no cells. Provide only centers and rotations.")
    if "targets" in fields:
        targets = _parse_positions(fields["targets"], "targets", puzzle, direction)
        if not np.array_equal(targets, puzzle.positions):
            raise GapgenError(
                "targets differ from the dataset's positions, so the predictions are for another "
                "dataset, split, row order or direction."
            )

    rotations = np.zeros(piece_count)
    if "rotations" in fields:
        rotations = _parse_array(fields["rotations"], "rotations", (piece_count,))
    centers = None
    if "centers" in fields:
        centers = _parse_array(fields["centers"], "centers", (piece_count, 2))

    if "predictions" not in fields:
        if centers is None or puzzle.adjacency is None:
            raise GapgenError(
                "predictions (the cell of each piece) are missing. Only for mating pieces can "
                "centers replace them."
            )
        return Solution(None, rotations, centers)
    positions = _parse_positions(fields["predictions"], "predictions", puzzle, direction)
    if centers is None:
        centers = compute_cell_centers(positions, puzzle.grid, puzzle.piece_size)
    return Solution(positions, rotations, centers)


def _parse_positions(values: Any, name: str, puzzle: Puzzle, direction: Direction) -> np.ndarray:
    """Return the cell of each piece, inverting `values` if `direction` is cell-to-piece."""
    piece_count = len(puzzle.pieces)
    cell_count = puzzle.rows * puzzle.grid
    has_distractors = puzzle.distractors > 0
    if direction == "piece-to-cell":
        numbers = _parse_array(values, name, (piece_count,))
        return _parse_unique_indices(
            numbers, name, "cell", cell_count, allow_unassigned=has_distractors
        )

    numbers = _parse_array(values, name, (cell_count,), puzzle.shape).ravel()
    can_have_empty_cells = has_distractors or cell_count > piece_count
    layout = _parse_unique_indices(
        numbers, name, "piece", piece_count, allow_unassigned=can_have_empty_cells
    )
    filled_cells = np.flatnonzero(layout >= 0)
    positions = np.full(piece_count, -1)
    positions[layout[filled_cells]] = filled_cells
    if not has_distractors and (positions < 0).any():
        raise GapgenError(
            f"{name} must assign every piece to a cell, but piece {positions.argmin()} has none."
        )
    return positions


def _parse_array(values: Any, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """Return `values` as a finite float64 array that has one of `shapes`."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise GapgenError(f"{name} must have shape {shapes[0]}, got a ragged list.") from None
    if array.shape not in shapes:
        raise GapgenError(f"{name} must have shape {shapes[0]}, got {array.shape}.")
    if array.dtype.kind == "U":
        raise GapgenError(f"{name} must contain numbers, got strings. Remove the quotes.")
    if array.dtype.kind not in "iuf":
        raise GapgenError(f"{name} must contain numbers, got dtype {array.dtype}.")
    numbers = array.astype(float)
    is_valid = np.abs(numbers) < _MAX_MAGNITUDE
    if not is_valid.all():
        raise GapgenError(
            f"{name} must contain finite numbers of magnitude below {_MAX_MAGNITUDE:g}, "
            f"got {numbers[~is_valid][0]:g}."
        )
    return numbers


def _parse_unique_indices(
    numbers: np.ndarray, name: str, item_name: str, item_count: int, *, allow_unassigned: bool
) -> np.ndarray:
    """Return `numbers` as unique integers below `item_count`.

    With `allow_unassigned`, -1 is also accepted, any number of times.
    """
    min_index = -1 if allow_unassigned else 0
    is_invalid = (numbers % 1 != 0) | (numbers < min_index) | (numbers >= item_count)
    if is_invalid.any():
        raise GapgenError(
            f"{name} must contain {item_name} indices from {min_index} to {item_count - 1}, "
            f"got {numbers[is_invalid][0]:g}."
        )
    indices = numbers.astype(int)
    occurrences = np.bincount(indices[indices >= 0], minlength=1)
    if occurrences.max() > 1:
        raise GapgenError(
            f"{name} must be unique, but {item_name} {occurrences.argmax()} occurs "
            f"{occurrences.max()} times."
        )
    return indices
