"""Detecting predicted poses that follow another convention than the dataset's."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gapgen.dataset.puzzle_set import PuzzleSet
from gapgen.metrics.grid import ROTATION_TOLERANCE_DEGREES, compute_angle_difference
from gapgen.metrics.poses import compute_correct_pose_matrix
from gapgen.prediction import Solution, get_placed_mask
from gapgen.puzzle import Puzzle

_MAX_SAMPLED_PUZZLES = 50
_MIN_ACCURACY_GAIN = 0.1
# In a few puzzles, one of the conventions may gain by chance. McNemar's test rules that out.
_MIN_Z_SCORE = 3


class _Convention(NamedTuple):
    """The differences between a solver's convention and the dataset's."""

    is_radians: bool
    is_clockwise: bool
    is_transposed: bool
    is_y_up: bool

    def convert_solution(self, solution: Solution, puzzle: Puzzle) -> Solution:
        """Convert `solution` from this convention to the dataset's."""
        rotations = np.degrees(solution.rotations) if self.is_radians else solution.rotations
        centers = solution.centers[:, ::-1] if self.is_transposed else solution.centers
        if self.is_y_up:
            is_placed = get_placed_mask(solution, puzzle)
            centers = np.where(is_placed[:, None], centers * (1, -1), centers)
        return Solution(solution.positions, -rotations if self.is_clockwise else rotations, centers)

    def __str__(self) -> str:
        descriptions = (
            "rotations in radians",
            "the opposite rotation sign",
            "x and y swapped",
            "y pointing up",
        )
        return " and ".join(text for text, is_set in zip(descriptions, self, strict=True) if is_set)


def get_convention_warnings(
    puzzles: PuzzleSet, solutions: Sequence[Solution], has_centers: bool
) -> list[str]:
    """Return a warning if `solutions` are far more accurate in another pose convention.

    The accuracy is that of the joins if centers are scored, and otherwise that of the rotations.
    It is measured on a sample of the puzzles, and no pixels are read.
    """
    uses_centers = has_centers and puzzles.spec.mating
    if not uses_centers and puzzles.spec.rotate == "none":
        return []
    step = -(-len(solutions) // _MAX_SAMPLED_PUZZLES)
    sample = list(zip(puzzles.ground_truths[::step], solutions[::step], strict=True))

    def check_sample(convention: _Convention) -> np.ndarray:
        """Return whether each sampled join or rotation is correct in `convention`."""
        checks = []
        for puzzle, solution in sample:
            converted = convention.convert_solution(solution, puzzle)
            if uses_centers:
                is_correct = compute_correct_pose_matrix(puzzle, converted, puzzles.spec)
                checks.append(is_correct[np.triu(puzzle.adjacency)])
            else:
                errors = compute_angle_difference(converted.rotations, puzzle.rotations)
                checks.append(errors[puzzle.is_target_piece] <= ROTATION_TOLERANCE_DEGREES)
        return np.concatenate(checks)

    axis_options = (False, True) if uses_centers else (False,)
    flags = product((False, True), (False, True), axis_options, axis_options)
    # The dataset's convention is first, and a tie goes to the convention with fewer differences.
    conventions = sorted(map(_Convention._make, flags), key=sum)
    checks_by_convention = {convention: check_sample(convention) for convention in conventions}
    best_convention = max(conventions, key=lambda item: checks_by_convention[item].sum())
    actual = checks_by_convention[conventions[0]]
    best = checks_by_convention[best_convention]
    if not _is_far_more_accurate(best, actual):
        return []
    return [
        f"Read with {best_convention}, these predictions have {best.mean():.1%} of the "
        f"{'joins' if uses_centers else 'rotations'} correct, and not {actual.mean():.1%}. If that "
        "is their convention, convert them: rotations are the degrees by which each piece was "
        "rotated counter-clockwise, and centers are (x, y) with y pointing down."
    ]


def _is_far_more_accurate(candidate: np.ndarray, actual: np.ndarray) -> bool:
    """Compare two bool arrays that say which of the same items are correct."""
    gain = int(candidate.sum() - actual.sum())
    if gain <= _MIN_ACCURACY_GAIN * len(actual):
        return False
    return bool(candidate.all() or gain >= _MIN_Z_SCORE * np.sqrt(np.sum(candidate != actual)))
