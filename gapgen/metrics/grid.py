"""Grid metrics of one puzzle, and their expected values for a random solution.

PA (perfect accuracy) counts puzzles, AA (absolute accuracy) counts pieces, and SRA (spatial
relationship accuracy) counts ordered pairs of neighbours.
"""

import math
from collections import Counter

import numpy as np

from gapgen.metrics.counts import Count, Counts
from gapgen.prediction import Solution
from gapgen.spec import Spec

GRID_METRICS = ("pa", "aa", "sra")

ROTATION_TOLERANCE_DEGREES = 10.0
"""The largest rotation error of a correct piece."""

GridShape = tuple[int, int]
"""The numbers of rows and columns."""

# A layout contains the index of the piece in each cell, or one of these labels.
_EMPTY_CELL = -1
_WRONG_ROTATION = -2
_BLANK_PIECE = -3

_CORRECT_ROTATION_PROBABILITY = {
    "none": 1,
    "quarter": 1 / 4,
    "free": 2 * ROTATION_TOLERANCE_DEGREES / 360,
}


def compute_angle_difference(first_degrees: np.ndarray, second_degrees: np.ndarray) -> np.ndarray:
    """Return the absolute difference between angles, from 0 to 180 degrees."""
    return np.abs((first_degrees - second_degrees + 180) % 360 - 180)


def count_grid_metrics(
    solution: Solution,
    ground_truth: Solution,
    shape: GridShape,
    is_blank: np.ndarray | None = None,
) -> Counts:
    """Count PA, AA and SRA. A piece is correct only if its rotation is within tolerance.

    Args:
        solution: The predicted `positions` and `rotations`, as arrays of shape (N,).
        ground_truth: The true `positions` and `rotations`.
        shape: The shape of the grid.
        is_blank: An (N,) bool array of the pieces that are interchangeable, at any rotation.
    """
    true_labels = np.arange(len(ground_truth.positions))
    rotation_errors = compute_angle_difference(solution.rotations, ground_truth.rotations)
    has_correct_rotation = rotation_errors <= ROTATION_TOLERANCE_DEGREES
    if is_blank is not None:
        true_labels = np.where(is_blank, _BLANK_PIECE, true_labels)
        has_correct_rotation |= is_blank
    predicted_labels = np.where(has_correct_rotation, true_labels, _WRONG_ROTATION)

    true_layout = _create_layout(ground_truth.positions, true_labels, shape)
    predicted_layout = _create_layout(solution.positions, predicted_labels, shape)
    is_correct = predicted_layout == true_layout
    is_occupied = true_layout != _EMPTY_CELL
    true_pairs = _count_neighbour_pairs(true_layout)
    correct_pairs = true_pairs & _count_neighbour_pairs(predicted_layout)
    return {
        "pa": Count(float(is_correct.all()), 1),
        "aa": Count(float(is_correct[is_occupied].sum()), float(is_occupied.sum())),
        "sra": Count(correct_pairs.total(), true_pairs.total()),
    }


def count_best_orientation(solution: Solution, ground_truth: Solution, shape: GridShape) -> Counts:
    """Count PA, AA and SRA for the best rotation of the whole solution by 90-degree steps."""
    candidates = []
    rotated_shape = shape
    for _ in range(4):
        if rotated_shape == shape:  # a non-square grid fits only at 0 and 180 degrees
            candidates.append(count_grid_metrics(solution, ground_truth, shape))
        solution = _rotate_solution(solution, rotated_shape)
        rotated_shape = rotated_shape[::-1]
    return max(candidates, key=lambda counts: (counts["aa"], counts["sra"]))


def compute_chance_scores(spec: Spec, piece_count: int, distractor_count: int) -> dict[str, float]:
    """Return the expected PA, AA and SRA, in percent, of a uniformly random solution.

    The solution leaves out `distractor_count` random pieces, and assigns random cells and
    rotations to the others.
    """
    cell_count = spec.cells
    target_count = piece_count - distractor_count
    rotation_probability = _CORRECT_ROTATION_PROBABILITY[spec.rotate]
    layout_count = math.comb(piece_count, target_count) * math.perm(cell_count, target_count)

    # A true pair of neighbours is correct if both pieces are placed, in any two cells that are
    # adjacent along the pair's axis.
    both_placed_probability = (
        target_count * (target_count - 1) / max(piece_count * (piece_count - 1), 1)
    )
    vertical_pairs = cell_count - spec.grid
    horizontal_pairs = cell_count - spec.rows
    mean_correct_pairs = (vertical_pairs**2 + horizontal_pairs**2) / (
        vertical_pairs + horizontal_pairs
    )
    cell_pair_count = cell_count * (cell_count - 1)
    unrotated_sra = 100 * both_placed_probability * mean_correct_pairs / cell_pair_count
    return {
        "pa": 100 / layout_count * rotation_probability**target_count,
        "aa": 100 * target_count / piece_count / cell_count * rotation_probability,
        "sra": unrotated_sra * rotation_probability**2,
    }


def _rotate_solution(solution: Solution, shape: GridShape) -> Solution:
    """Rotate the whole assembly 90 degrees counter-clockwise, which transposes `shape`."""
    row_count, column_count = shape
    rows, columns = np.divmod(solution.positions, column_count)
    rotated_positions = (column_count - 1 - columns) * row_count + rows
    positions = np.where(solution.positions < 0, -1, rotated_positions)
    return Solution(positions, solution.rotations - 90)


def _create_layout(positions: np.ndarray, labels: np.ndarray, shape: GridShape) -> np.ndarray:
    """Return an array of `shape` that contains the label of the piece in each cell."""
    is_placed = positions >= 0
    layout = np.full(math.prod(shape), _EMPTY_CELL)
    layout[positions[is_placed]] = labels[is_placed]
    return layout.reshape(shape)


def _count_neighbour_pairs(layout: np.ndarray) -> Counter[tuple[int, int, int]]:
    """Count each (axis, first label, second label) among the adjacent occupied cells."""
    return Counter(
        (axis, first, second)
        for axis, lines in enumerate((layout, layout.T))
        for first, second in zip(lines[:-1].ravel().tolist(), lines[1:].flat, strict=True)
        if _EMPTY_CELL not in (first, second)
    )
