"""All metrics of one puzzle, under the strict scoring rule and the lenient ones."""

from collections.abc import Collection

import numpy as np

from gapgen.images.geometry.pose import to_xy
from gapgen.metrics.counts import Count, Counts, compute_metric_values
from gapgen.metrics.grid import count_best_orientation, count_grid_metrics
from gapgen.metrics.poses import PoseScorer
from gapgen.prediction import Solution, get_placed_mask
from gapgen.puzzle import Puzzle, compute_cell_centers
from gapgen.spec import Spec

STRICT_RULE = "strict"

CountsByRule = dict[str, Counts]
"""The counts under `STRICT_RULE`, and under each lenient rule that applies."""

_RANDOM_ROTATION_STEP_DEGREES = {"none": 360, "quarter": 90, "free": 0.01}


class PuzzleScorer:
    """Scores validated solutions to one puzzle.

    Args:
        puzzle: The ground truth. Its pixels are read only if `spec.mating` is set.
        spec: The spec of the puzzle's dataset.
        use_grid_metrics: Whether to count PA, AA and SRA for solutions that have `positions`.
        omitted_metrics: The pose metrics to leave out of the counts.
    """

    def __init__(
        self,
        puzzle: Puzzle,
        spec: Spec,
        use_grid_metrics: bool = True,
        omitted_metrics: Collection[str] = (),
    ) -> None:
        self._omitted_metrics = omitted_metrics
        self._puzzle = puzzle
        self._spec = spec
        self._use_grid_metrics = use_grid_metrics
        self._pose_scorer = PoseScorer(puzzle, spec) if spec.mating else None

    def compute_scores(self, solution: Solution) -> dict[str, float]:
        """Return the value of each metric under the strict rule."""
        return compute_metric_values(self.count_metrics(solution)[STRICT_RULE])

    def count_metrics(self, solution: Solution) -> CountsByRule:
        """Count the metrics of `solution` under every rule that applies."""
        puzzle = self._puzzle
        is_rejected_distractor = ~puzzle.is_target_piece & ~get_placed_mask(solution, puzzle)
        counts = {"distractors_left_out": Count(is_rejected_distractor.sum(), puzzle.distractors)}
        if self._pose_scorer:
            counts |= {
                metric: count
                for metric, count in self._pose_scorer.count_metrics(solution).items()
                if metric not in self._omitted_metrics
            }
        if solution.positions is None or not self._use_grid_metrics:
            return {STRICT_RULE: counts}

        ground_truth = Solution(puzzle.positions, puzzle.rotations)
        shape = puzzle.shape
        counts_by_rule = {
            STRICT_RULE: count_grid_metrics(solution, ground_truth, shape) | counts,
            "forgiving_blanks": count_grid_metrics(solution, ground_truth, shape, puzzle.blank),
        }
        if self._spec.rotate != "none":
            with_true_rotations = Solution(solution.positions, puzzle.rotations)
            counts_by_rule |= {
                "ignoring_rotations": count_grid_metrics(with_true_rotations, ground_truth, shape),
                "any_way_up": count_best_orientation(solution, ground_truth, shape),
            }
        return counts_by_rule

    def sample_random_solution(self, rng: np.random.Generator) -> Solution:
        """Return a random solution, from which chance scores are estimated.

        The rotations and the pieces that are left out are random. The other pieces get random
        cells or, if only poses are scored, random directions from the largest piece.
        """
        puzzle = self._puzzle
        piece_count = len(puzzle.pieces)
        is_placed = rng.permutation(piece_count) >= puzzle.distractors
        step = _RANDOM_ROTATION_STEP_DEGREES[self._spec.rotate]
        rotations = rng.uniform(0, 360, piece_count) // step * step

        if self._pose_scorer is None or (puzzle.grid and self._use_grid_metrics):
            positions = np.full(piece_count, -1)
            positions[is_placed] = rng.permutation(self._spec.cells)[: is_placed.sum()]
            centers = compute_cell_centers(positions, puzzle.grid, puzzle.piece_size)
            return Solution(positions, rotations, centers)

        # Each piece is modelled as a disc of the same area, which touches the largest disc.
        radii = np.where(is_placed, np.sqrt(self._pose_scorer.piece_areas / np.pi), 0)
        directions = np.exp(2j * np.pi * rng.random(piece_count))
        centers = to_xy((radii + radii.max()) * directions)
        centers[radii.argmax()] = 0
        centers[~is_placed] = -1
        return Solution(None, rotations, centers)
