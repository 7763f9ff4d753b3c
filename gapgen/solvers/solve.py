"""Running a solver on a split of a dataset."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gapgen.dataset.puzzle_set import PuzzleSet, open_puzzles
from gapgen.metrics.prediction_files import validate_prediction_output, write_predictions
from gapgen.metrics.prediction_set import PredictionSet
from gapgen.metrics.provenance import Provenance
from gapgen.prediction import validate_solution
from gapgen.puzzle import Puzzle
from gapgen.solvers.config import AUTO_SOLVER, SolverConfig
from gapgen.solvers.contamination import find_training_artworks
from gapgen.solvers.interface import Solver, Task
from gapgen.solvers.runner import SolverJob, SolverRunner
from gapgen.utils.hashing import RandomStreams, hash_file, hash_pixels, parse_puzzle_id
from gapgen.utils.plugins import get_qualified_name
from gapgen.utils.progress import logger, track_progress
from gapgen.utils.redaction import redact_urls_in_text
from gapgen.utils.training.model_files import WEIGHTS_FILENAME

_MAX_LISTED_ARTWORKS = 3


def solve(
    dataset: Any,
    solver: str | Solver | type[Solver] = AUTO_SOLVER,
    *,
    split: str = "test",
    out: Path | str | None = None,
    weights: Path | str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, np.ndarray]:
    """Run a solver on each puzzle of a split, for `gapgen evaluate`.

    The solver receives a `Task`, which contains no label and no ID.

    Args:
        dataset: A dataset directory, or USER/NAME[:CONFIG] on the Hub. In Python, also a
            `StoredPuzzles`, a `datasets` split or a list of puzzles.
        solver: auto, seam, mend, puzzleflow, greedy, genetic, chords, or module:Class. In Python,
            also a class or an instance. auto selects the solver that the weights are for, or
            else mend for mating pieces and seam for others.
        split: The split to solve.
        out: The .npz or .jsonl prediction file to write.
        weights: A model directory from `gapgen solver train`, or USER/NAME[@REVISION] on the Hub.
            seam and mend default to their pretrained weights.
        limit: Solve only this many puzzles from the start of the split. They are scored as a
            subset.
        seed: The seed for solvers that draw random numbers.
        device: auto, cpu, cuda or any other torch device.
        workers: The number of processes. By default, a long run on the CPU uses one per core,
            unless the solver is a class or an instance.
        overwrite: Replace the output file if an earlier run wrote it.

    Returns:
        The arrays of an .npz prediction file, for P puzzles of N pieces. `ids` and `pixels` are
        (P,) strings: each puzzle's ID and pixel hash. `provenance` (JSON) and `grid_size` are
        scalars. If the solver predicts them, there are also `predictions`, the (P, N) integer
        cell of each piece; `rotations`, (P, N) float32 degrees counter-clockwise; and `centers`,
        (P, N, 2) float32 (x, y) pixels. If N varies, these three have shape (P,) and dtype object.

    Raises:
        UsageError: An argument is invalid, the solver does not support these puzzles, or `out`
            must not be replaced.
        GapgenError: The dataset or the weights cannot be read, or a solution is invalid.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(source="sample", out="data", grid=2, piece_size=32, workers=1)
        >>> gapgen.solve("data", "greedy", limit=1)["predictions"].shape
        (1, 4)
    """
    puzzles = open_puzzles(dataset, split).select_first(limit)
    output_path = Path(out).expanduser() if out else None
    if output_path:
        validate_prediction_output(output_path, puzzles.ground_truths, overwrite)
    with SolverRunner(workers) as runner:
        config = SolverConfig.from_arguments(solver, weights, device, puzzles.spec)
        arrays = solve_puzzles(puzzles, config, seed, runner).to_arrays()
    if output_path:
        write_predictions(output_path, arrays)
    return arrays


def solve_puzzles(
    puzzles: PuzzleSet, config: SolverConfig, seed: int, runner: SolverRunner
) -> PredictionSet:
    """Run the solver of `config` on `puzzles`, and validate each solution as it arrives."""
    solver = config.create_solver()
    _warn_about_misleading_scores(puzzles, config)
    pixel_hashes: list[str] = []  # of the pieces that the solver actually receives

    def generate_jobs() -> Iterator[SolverJob]:
        for puzzle in puzzles.read_puzzles():
            pixel_hashes.append(hash_pixels(puzzle.pieces))
            puzzle_name, _ = parse_puzzle_id(puzzle.id)
            rng = RandomStreams(seed, puzzle_name)("solve")
            yield SolverJob(_create_task(puzzle, puzzles), rng)

    puzzle_count = len(puzzles.ground_truths)
    outputs = runner.run_jobs(config, solver, generate_jobs(), puzzle_count)
    solutions = []
    has_rotations = False
    has_centers = False
    for row_index, output in enumerate(track_progress(outputs, "Solving", puzzle_count, "puzzles")):
        location = f"The solver's output for row {row_index}"
        solutions.append(validate_solution(output, puzzles.ground_truths[row_index], location))
        has_rotations |= output.rotations is not None
        has_centers |= output.centers is not None
    if puzzles.spec.rotate != "none" and not has_rotations:
        logger.warning(
            "The pieces are rotated, but the solver predicts no rotations: 0 degrees is assumed."
        )

    provenance = Provenance.from_puzzles(
        puzzles,
        solver=config.solver if isinstance(config.solver, str) else get_qualified_name(solver),
        weights=hash_file(config.weights / WEIGHTS_FILENAME) if config.weights else "",
        seed=seed,
    )
    return PredictionSet(
        puzzles=replace(puzzles, pixel_hashes=pixel_hashes),
        solutions=solutions,
        provenance=provenance,
        has_rotations=has_rotations,
        has_centers=has_centers,
    )


def _create_task(puzzle: Puzzle, puzzles: PuzzleSet) -> Task:
    task = Task.from_puzzle(puzzle, puzzles.get_puzzle_spec(puzzle))
    # Only the spec records the piece size of a loose puzzle.
    return task if puzzle.spec or puzzle.grid else replace(task, piece_size=0)


def _warn_about_misleading_scores(puzzles: PuzzleSet, config: SolverConfig) -> None:
    """Warn of a known leak, a distribution shift, or train-test contamination."""
    if puzzles.leak_warning:
        logger.warning(puzzles.leak_warning)
    if not puzzles.spec.grid and not puzzles.is_spec_known:
        logger.warning(
            "The puzzles have no spec, so the solver receives no piece_size or mm_per_pixel. "
            "Pass the dataset's directory or Hub name, or set the spec of each Puzzle."
        )
    if conditions := config.list_untrained_conditions(puzzles.spec):
        logger.warning(
            f"These weights were not trained on {', '.join(conditions)}. Expect low scores."
        )
    if config.weights and (source_ids := find_training_artworks(config.weights, puzzles)):
        artwork_count = len({puzzle.source_id for puzzle in puzzles.ground_truths})
        examples = redact_urls_in_text(", ".join(source_ids[:_MAX_LISTED_ARTWORKS]))
        if len(source_ids) > _MAX_LISTED_ARTWORKS:
            examples += ", ..."
        logger.warning(
            f"These weights were trained on {len(source_ids):,} of the {artwork_count:,} artworks "
            f"to solve, or on near-duplicates of them ({examples}), so the scores will be too high."
        )
