"""Score and time the shipped solvers on one core, and print the tables of docs/solvers.md.

    python -m benchmarks.solvers [NAME ...] [--weights DIRECTORY]

A generated dataset consists of the first puzzles of a build's test split. The real frescoes are in
two halves: solvers are tuned on `DEVELOPMENT_FRESCOES`, and the others are held out.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import cyclopts
import numpy as np

import gapgen
from benchmarks.harness import TableRow, print_table
from benchmarks.inputs import get_data_directory, get_web_image_directory
from gapgen.dataset.puzzle_set import PuzzleSet, open_puzzles
from gapgen.images.fragments import read_fragments
from gapgen.metrics.poses import compute_correct_pose_matrix
from gapgen.metrics.report import Evaluation
from gapgen.prediction import validate_solution
from gapgen.solvers.mend.solver import Mend
from gapgen.vae.curves import extract_curve
from gapgen.vae.real_outlines import sample_curve_masks

DEVELOPMENT_FRESCOES = {f"g{number}" for number in (1, 8, 14, 19, 29, 44, 57, 59, 69, 82)}
JOIN_CONFIDENCE_THRESHOLDS = (0, 0.2, 0.5)
MAX_GENETIC_PUZZLE_COUNT = 40  # The genetic solver is slow.

# The learned solver is the first of each tuple.
GRID_SOLVERS = ("seam", "greedy", "genetic")
SEAM_ONLY = ("seam",)
POSE_SOLVERS = ("mend", "chords")


class UnseenOutlineCut:
    """A cut with the outlines of real pieces that are not in the shape model's training set."""

    def __init__(self) -> None:
        repair_directory = get_data_directory() / "repair"
        training_names = {path.stem for path in (repair_directory / "silhouettes").iterdir()}
        masks_by_name = {
            Path(filename).stem.removesuffix("_intact_mesh"): mask
            for filename, mask in read_fragments(repair_directory / "puzzles")
        }
        unseen_masks = [mask for name, mask in masks_by_name.items() if name not in training_names]
        self.curves = np.array([extract_curve(mask) for mask in unseen_masks])
        print(f"{len(self.curves)} unseen outlines")

    def __call__(self, recipe: gapgen.Recipe, rng: np.random.Generator) -> gapgen.Cells:
        masks = sample_curve_masks(self.curves, rng, recipe.piece_count, recipe.piece_size)
        return gapgen.Cells(recipe, masks)


class GeneratedDataset(NamedTuple):
    settings: dict[str, Any]
    max_puzzle_count: int
    solvers: tuple[str, ...]


_FRACTURE_SETTINGS = {"cut": "fracture", "rotate": "free"}
_WORN_FRACTURE_SETTINGS = _FRACTURE_SETTINGS | {"grid": 3, "erosion": 3, "wear": 0.3}
GENERATED_DATASETS = {
    "gap-3": GeneratedDataset({"grid": 3}, 225, GRID_SOLVERS),
    "gap-5": GeneratedDataset({}, 225, GRID_SOLVERS),
    "damage-1": GeneratedDataset({"recipe": "damage-1"}, 225, GRID_SOLVERS),
    "damage-2": GeneratedDataset({"recipe": "damage-2"}, 100, SEAM_ONLY),
    "damage-3": GeneratedDataset({"recipe": "damage-3"}, 100, SEAM_ONLY),
    "8x8": GeneratedDataset({"grid": 8, "piece_size": 80}, 100, SEAM_ONLY),
    "quarter": GeneratedDataset({"rotate": "quarter"}, 100, SEAM_ONLY),
    "real-masks": GeneratedDataset({"cut": UnseenOutlineCut}, 225, SEAM_ONLY),
    "fracture": GeneratedDataset(_FRACTURE_SETTINGS, 40, POSE_SOLVERS),
    "worn-fracture": GeneratedDataset(_WORN_FRACTURE_SETTINGS, 80, POSE_SOLVERS),
    "damage-4": GeneratedDataset({"recipe": "damage-4"}, 30, POSE_SOLVERS),
    "damage-5": GeneratedDataset({"recipe": "damage-5"}, 15, POSE_SOLVERS),
    "repair": GeneratedDataset({"recipe": "repair"}, 80, POSE_SOLVERS),
}
REAL_DATASETS = ("outlines", "colour")
"""Subdirectories of repair/puzzles in GAPGEN_DATA."""


def score_solvers(*names: str, weights: Path | None = None) -> None:
    """Score and time the solvers.

    Args:
        names: The datasets to solve. The default is all of them.
        weights: The directory of a trained model. With it, only the learned solver runs.
    """
    cv2.setNumThreads(1)

    def iterate_rows() -> Iterator[TableRow]:
        for name in names or (*GENERATED_DATASETS, *REAL_DATASETS):
            if dataset := GENERATED_DATASETS.get(name):
                puzzles = generate_puzzles(dataset)
                yield from iterate_solver_rows(name, puzzles, dataset.solvers, weights)
            else:
                yield from iterate_real_dataset_rows(name, weights)

    print_table("Dataset", "Solver", "Puzzles", "Scores", "Seconds per puzzle", rows=iterate_rows())


def generate_puzzles(dataset: GeneratedDataset) -> PuzzleSet:
    rows = gapgen.EndlessPuzzles(
        **dataset.settings, source=get_web_image_directory(), n="all", max_enlarge=3.4, split="test"
    )
    puzzle_count = min(dataset.max_puzzle_count, len(rows))
    puzzles = [gapgen.Puzzle.from_row(rows[index]) for index in range(puzzle_count)]
    return _create_puzzle_set(puzzles, rows.spec)


def import_real_puzzles(name: str) -> dict[str, PuzzleSet]:
    """Import one of `REAL_DATASETS`, and return each half and the whole."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        source = get_data_directory() / "repair/puzzles" / name
        summary = gapgen.import_dataset(source, Path(scratch_directory, name))
        stored_puzzles = open_puzzles(summary.path, "test")
        puzzles = list(stored_puzzles.read_puzzles())
    subsets = {
        "development": [puzzle for puzzle in puzzles if puzzle.group in DEVELOPMENT_FRESCOES],
        "held-out": [puzzle for puzzle in puzzles if puzzle.group not in DEVELOPMENT_FRESCOES],
        "all": puzzles,
    }
    return {
        subset_name: _create_puzzle_set(subset, stored_puzzles.spec)
        for subset_name, subset in subsets.items()
    }


def iterate_real_dataset_rows(name: str, weights: Path | None) -> Iterator[TableRow]:
    subsets = import_real_puzzles(name)
    for subset_name, puzzles in subsets.items():
        yield from iterate_solver_rows(f"{name}, {subset_name}", puzzles, POSE_SOLVERS, weights)
    puzzle_count = len(subsets["all"].ground_truths)
    yield f"{name}, all", "mend's joins", puzzle_count, score_joins(subsets["all"], weights), ""


def iterate_solver_rows(
    name: str, puzzles: PuzzleSet, solvers: tuple[str, ...], weights: Path | None
) -> Iterator[TableRow]:
    """Yield each solver's scores on `puzzles`, and its CPU seconds per puzzle."""
    for solver in solvers[:1] if weights else solvers:
        subset = puzzles.select_first(MAX_GENETIC_PUZZLE_COUNT if solver == "genetic" else None)
        puzzle_count = len(subset.ground_truths)
        start_time = time.process_time()
        predictions = gapgen.solve(subset, solver, weights=weights, workers=1)
        seconds_per_puzzle = (time.process_time() - start_time) / puzzle_count
        scores = format_scores(gapgen.evaluate(subset, predictions))
        yield name, solver, puzzle_count, scores, seconds_per_puzzle


def format_scores(evaluation: Evaluation) -> str:
    """Return the main metrics, each with its confidence interval and its chance level."""
    if evaluation.spec.mating:
        scores = evaluation
        metrics = ["q_pos", "q_pos_best_anchor", "joins_right"]
    else:
        scores = evaluation.variants.get("any_way_up", evaluation)
        metrics = ["pa", "aa"]
    descriptions = []
    for metric in metrics:
        estimate = scores.estimates[metric]
        interval = f"[{estimate.low:.1f}, {estimate.high:.1f}]"
        chance = scores.chance[metric]
        descriptions.append(f"{metric} {estimate.value:.1f} {interval} chance {chance:.1f}")
    return "; ".join(descriptions)


def score_joins(puzzles: PuzzleSet, weights: Path | None) -> str:
    """Return how many of mend's joins are correct at each of `JOIN_CONFIDENCE_THRESHOLDS`."""
    solver = Mend.load(weights or Mend.shipped)
    confidences = []
    is_join_correct = []
    for puzzle in puzzles.read_puzzles():
        task = gapgen.Task.from_puzzle(puzzle, puzzles.spec)
        solution, joins = solver.solve_with_joins(task, np.random.default_rng(0))
        solution = validate_solution(solution, puzzle, "mend")
        is_pose_correct = compute_correct_pose_matrix(puzzle, solution, puzzles.spec)
        is_pair_correct = is_pose_correct | is_pose_correct.T  # Either piece may be the anchor.
        confidences += [join.confidence for join in joins]
        is_join_correct += [is_pair_correct[join.first, join.second] for join in joins]

    descriptions = []
    for threshold in JOIN_CONFIDENCE_THRESHOLDS:
        outcomes = np.array(is_join_correct)[np.array(confidences) >= threshold]
        descriptions.append(f"{outcomes.sum()} of {len(outcomes)} with confidence >= {threshold}")
    return "; ".join(descriptions)


def _create_puzzle_set(puzzles: list[gapgen.Puzzle], spec: gapgen.Spec) -> PuzzleSet:
    """Return `puzzles` with their dataset's `spec`, instead of one that is inferred from them."""
    return replace(open_puzzles(puzzles, "test"), spec=spec)


if __name__ == "__main__":
    cyclopts.run(score_solvers)
