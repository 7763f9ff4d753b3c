"""Images of predicted assemblies, in which the incorrect pieces are outlined."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
from PIL import Image

from gapgen.images.geometry.pose import to_complex, to_xy
from gapgen.metrics.grid import ROTATION_TOLERANCE_DEGREES, compute_angle_difference
from gapgen.metrics.poses import compute_correct_pose_matrix, select_anchor
from gapgen.metrics.prediction_set import PredictionSet
from gapgen.metrics.report import get_metric_title
from gapgen.metrics.result_files import PuzzleResult
from gapgen.prediction import Solution, get_placed_mask
from gapgen.puzzle import Puzzle
from gapgen.render.drawing import create_contact_sheet, draw_assembly, draw_solved
from gapgen.spec import Spec

_EXAMPLES_PER_COLUMN = 3
_PANEL_SIZE = 320


def draw_solution(puzzle: Puzzle, solution: Solution, spec: Spec, max_size: int) -> Image.Image:
    """Draw the assembly of a validated solution, at most `max_size` pixels wide and high."""
    rotations = solution.rotations
    centers = solution.centers
    canvas_shape: tuple[int, int] | None = None
    if puzzle.adjacency is None:
        canvas_shape = puzzle.canvas_shape
        rotation_errors = compute_angle_difference(rotations, puzzle.rotations)
        is_incorrect = solution.positions != puzzle.positions
        is_incorrect |= rotation_errors > ROTATION_TOLERANCE_DEGREES
    else:
        # Mating pieces may be assembled at any angle, so align the anchor, as scoring does.
        anchor = select_anchor(puzzle, solution)
        alignment_degrees = puzzle.rotations[anchor] - rotations[anchor]
        rotations = rotations + alignment_degrees
        centers = to_xy(to_complex(centers) * np.exp(1j * np.radians(alignment_degrees)))
        is_incorrect = ~compute_correct_pose_matrix(puzzle, solution, spec)[anchor]
    is_placed = get_placed_mask(solution, puzzle)
    return draw_assembly(
        puzzle.pieces, rotations, centers, is_placed, max_size, canvas_shape, is_incorrect
    )


def get_ranking_scores(scores: Mapping[str, float]) -> dict[str, float]:
    """Return the scores by which puzzles are ranked: Q_pos if present, or else AA and SRA."""
    metrics = ["q_pos"] if "q_pos" in scores else ["aa", "sra"]
    return {metric: scores.get(metric, 0) for metric in metrics}


def format_score_caption(scores: Mapping[str, float]) -> str:
    """Format the ranking scores, such as `AA 78, SRA 67`."""
    return ", ".join(
        f"{get_metric_title(metric)} {value:.0f}"
        for metric, value in get_ranking_scores(scores).items()
    )


def rank_worst_first(results: Sequence[PuzzleResult]) -> list[int]:
    """Return the indices of `results` in ascending order of their ranking scores."""
    sort_keys = [list(get_ranking_scores(result.scores).values()) for result in results]
    return sorted(range(len(results)), key=sort_keys.__getitem__)


def draw_best_and_worst(predictions: PredictionSet, results: Sequence[PuzzleResult]) -> Image.Image:
    """Draw the best predictions on the left and the worst on the right, with their ground truth."""
    ranking = rank_worst_first(results)
    midpoint = len(ranking) // 2
    best_rows = _select_distinct_artworks(ranking[midpoint:][::-1], results)
    worst_rows = _select_distinct_artworks(ranking[:midpoint], results)
    labels = dict.fromkeys(best_rows, "Best") | dict.fromkeys(worst_rows, "Worst")

    spec = predictions.puzzles.spec
    panels = {}
    for row_index, puzzle in enumerate(predictions.puzzles.read_puzzles()):
        if row_index in labels:
            caption = f"{labels[row_index]}: {format_score_caption(results[row_index].scores)}"
            solution = predictions.solutions[row_index]
            panels[row_index] = [
                (caption, draw_solution(puzzle, solution, spec, _PANEL_SIZE)),
                (f"Truth of row {row_index}", draw_solved(puzzle, _PANEL_SIZE)),
            ]
    best_panels = [panels[row_index] for row_index in best_rows]
    worst_panels = [panels[row_index] for row_index in worst_rows]
    sheet_rows = [
        [*best, *worst] for best, worst in zip_longest(best_panels, worst_panels, fillvalue=())
    ]
    return create_contact_sheet(sheet_rows)


def _select_distinct_artworks(row_indices: list[int], results: Sequence[PuzzleResult]) -> list[int]:
    """Return the first `_EXAMPLES_PER_COLUMN` of `row_indices` whose artworks all differ."""
    first_row_by_artwork: dict[str, int] = {}
    for row_index in row_indices:
        first_row_by_artwork.setdefault(results[row_index].artwork, row_index)
    return list(first_row_by_artwork.values())[:_EXAMPLES_PER_COLUMN]
