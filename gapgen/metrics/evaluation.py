"""Scoring predictions against the ground truth of a split."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from gapgen.dataset.puzzle_set import PuzzleSet
from gapgen.dataset.spec_inference import get_matching_spec, resolve_spec
from gapgen.images.output import save_image, validate_image_output
from gapgen.metrics.counts import Counts, compute_metric_values, pool_counts
from gapgen.metrics.drawing import draw_best_and_worst
from gapgen.metrics.grid import GRID_METRICS, compute_chance_scores
from gapgen.metrics.intervals import estimate_metrics
from gapgen.metrics.poses import list_spec_dependent_metrics
from gapgen.metrics.prediction_set import PredictionSet, PredictionSource, load_predictions
from gapgen.metrics.provenance import Provenance
from gapgen.metrics.public_text import get_public_metadata, redact_source_ids, redact_text
from gapgen.metrics.report import Evaluation, Scores
from gapgen.metrics.result_files import PuzzleResult, validate_result_output, write_result
from gapgen.metrics.scorer import STRICT_RULE, CountsByRule, PuzzleScorer
from gapgen.prediction import Direction, Solution, validate_solution
from gapgen.puzzle import Puzzle
from gapgen.spec import Spec
from gapgen.utils.progress import logger, track_progress

# The numbers of random solutions from which chance scores are estimated. Poses score more slowly.
_GRID_SAMPLES_PER_SPLIT = 2000
_GRID_SAMPLES_PER_PUZZLE = 40
_POSE_SAMPLES_PER_SPLIT = 200
_POSE_SAMPLES_PER_PUZZLE = 12


def evaluate(
    dataset: Any,
    predictions: PredictionSource,
    *,
    split: str = "test",
    direction: Direction | None = None,
    picture: Path | str | None = None,
    out: Path | str | None = None,
    name: str | None = None,
) -> Evaluation:
    """Score a solver's predictions.

    Args:
        dataset: A dataset directory, or USER/NAME on the Hub. In Python, also a `StoredPuzzles`,
            a `datasets` split or a list of puzzles.
        predictions: An .npz or .npy file in row order, or a CSV or JSON Lines file with puzzle
            IDs. In Python, also a dict of arrays, as `solve` returns, or a bare array of shape
            (puzzles, pieces).
        split: The split that was solved.
        direction: Whether the predictions list the cell of each piece or the piece in each cell.
            Required for a bare array or an .npy file. Otherwise the default is piece-to-cell.
        picture: An image file to write, which shows the best and the worst predictions.
        out: A .json result file to write, with the scores of each puzzle, for `gapgen compare`.
        name: The solver's name in the result. Defaults to the solver that the predictions
            record, or else to the name of their file.

    Returns:
        Each metric, with its 95% confidence interval and the score of a random solution.

    Raises:
        UsageError: An argument is invalid, or an output would replace a file that gapgen did not
            write.
        GapgenError: The dataset or the predictions cannot be read, or a puzzle's prediction is
            missing, repeated or malformed, or was made on other pixels.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(source="sample", out="data", grid=2, piece_size=32, workers=1)
        >>> evaluation = gapgen.evaluate("data", gapgen.solve("data", "greedy"))
        >>> evaluation.name, evaluation.chance["aa"]
        ('greedy', 25.0)
    """
    if picture is not None:
        validate_image_output(picture)
    if out is not None:
        validate_result_output(out)
    prediction_set = load_predictions(dataset, predictions, split, direction)
    default_name = Path(predictions).stem if isinstance(predictions, Path | str) else "predictions"
    solver_name = name or prediction_set.solver_name or default_name
    evaluation = score_predictions(prediction_set, solver_name)
    if picture is not None:
        save_image(draw_best_and_worst(prediction_set, evaluation.per_puzzle), picture)
    if out is not None:
        write_result(out, evaluation.to_dict(), evaluation.per_puzzle)
    return evaluation


def score(
    puzzle: Puzzle | Mapping[str, Any], solution: Solution, spec: Spec | None = None
) -> dict[str, float]:
    """Score one solution in memory.

    Args:
        puzzle: The ground truth, as a `Puzzle` or a dataset row.
        solution: The predicted placement of the puzzle's pieces.
        spec: The dataset's spec. The default is the one that `puzzle` contains. Without either,
            the pose metrics that depend on erosion, piece size or scale are omitted.

    Returns:
        The value of each metric that applies: `pa`, `aa` and `sra` if `solution` has positions,
        `distractors_left_out`, and for mating pieces the pose metrics, such as `q_pos`. Values
        are in percent, apart from the errors in pixels, millimetres or degrees.

    Raises:
        UsageError: `puzzle` is neither a `Puzzle` nor a valid row.
        GapgenError: `solution` is malformed, or does not fit `puzzle`.

    Examples:
        >>> import gapgen
        >>> import numpy as np
        >>> puzzle = gapgen.Puzzle(np.zeros((4, 32, 32, 4), np.uint8), [0, 1, 2, 3], grid=2)
        >>> gapgen.score(puzzle, gapgen.Solution([1, 0, 2, 3]))
        {'pa': 0.0, 'aa': 50.0, 'sra': 25.0}
    """
    puzzle = Puzzle.from_row(puzzle)
    solution = validate_solution(solution, puzzle, "solution")
    is_spec_known = bool(spec or get_matching_spec(puzzle))
    spec = spec or resolve_spec([puzzle])
    omitted_metrics = [] if is_spec_known else list_spec_dependent_metrics(spec)
    if omitted_metrics:
        logger.warning(_describe_omitted_metrics(omitted_metrics, "spec=SPEC"))
    return PuzzleScorer(puzzle, spec, omitted_metrics=omitted_metrics).compute_scores(solution)


def score_predictions(predictions: PredictionSet, solver_name: str) -> Evaluation:
    """Score validated predictions under every rule that applies to them."""
    puzzles = predictions.puzzles
    omitted_metrics = [] if puzzles.is_spec_known else list_spec_dependent_metrics(puzzles.spec)
    puzzle_counts, random_counts = _count_predicted_and_random_solutions(
        predictions, omitted_metrics
    )
    scores_by_rule = {}
    for rule in puzzle_counts[0]:
        chance = compute_metric_values(pool_counts([counts[rule] for counts in random_counts]))
        if rule == STRICT_RULE and predictions.has_positions:
            chance |= _compute_exact_chance_scores(puzzles)
        rule_counts = [counts[rule] for counts in puzzle_counts]
        scores_by_rule[rule] = _create_scores(rule_counts, puzzles.ground_truths, chance)
    strict_scores = scores_by_rule.pop(STRICT_RULE)
    strict_counts = [counts[STRICT_RULE] for counts in puzzle_counts]

    warnings = list(predictions.warnings)
    if puzzles.leak_warning:
        warnings.insert(0, puzzles.leak_warning)
    if omitted_metrics:
        remedy = (
            "the dataset's directory or Hub name, or a list of "
            "dataclasses.replace(Puzzle.from_row(row), spec=SPEC)"
        )
        warnings.append(_describe_omitted_metrics(omitted_metrics, remedy))
        logger.warning(warnings[-1])
    artwork_labels = redact_source_ids(puzzle.group for puzzle in puzzles.ground_truths)
    puzzle_results = [
        _create_puzzle_result(puzzle, artwork_labels[puzzle.group], pixel_hash, counts)
        for puzzle, pixel_hash, counts in zip(
            puzzles.ground_truths, puzzles.resolve_pixel_hashes(), puzzle_counts, strict=True
        )
    ]
    return Evaluation(
        **vars(strict_scores),
        name=solver_name,
        split=puzzles.split,
        spec=puzzles.spec,
        subset_of=puzzles.subset_of,
        dataset_provenance=Provenance.from_puzzles(puzzles),
        prediction_provenance=predictions.provenance,
        warnings=warnings,
        variants=scores_by_rule,
        departments=_score_departments(strict_counts, puzzles.ground_truths),
        per_puzzle=puzzle_results,
    )


def _describe_omitted_metrics(metrics: Sequence[str], remedy: str) -> str:
    return (
        f"{', '.join(metrics)} are not computed: they need the erosion, piece size and scale from "
        f"the dataset's spec, which the puzzles do not contain. Pass {remedy}, where SPEC is "
        "gapgen.StoredPuzzles(DATASET, SPLIT).spec or a gapgen.Spec."
    )


def _count_predicted_and_random_solutions(
    predictions: PredictionSet, omitted_metrics: Sequence[str]
) -> tuple[list[CountsByRule], list[CountsByRule]]:
    """Return the counts of each predicted solution, and those of seeded random solutions.

    Both are computed in one pass, because pose metrics need each puzzle's pixels and outlines.
    """
    puzzles = predictions.puzzles
    ground_truths: Iterable[Puzzle] = puzzles.ground_truths
    if puzzles.spec.mating:
        ground_truths = track_progress(
            puzzles.read_puzzles(), "Scoring", len(puzzles.ground_truths), "puzzles"
        )
    use_grid_metrics = predictions.has_positions
    rng = np.random.default_rng(0)
    puzzle_counts = []
    random_counts = []
    for puzzle, solution, sample_count in zip(
        ground_truths, predictions.solutions, _allocate_random_samples(puzzles), strict=True
    ):
        scorer = PuzzleScorer(
            puzzle, puzzles.get_puzzle_spec(puzzle), use_grid_metrics, omitted_metrics
        )
        puzzle_counts.append(scorer.count_metrics(solution))
        for _ in range(sample_count):
            random_counts.append(scorer.count_metrics(scorer.sample_random_solution(rng)))
    return puzzle_counts, random_counts


def _allocate_random_samples(puzzles: PuzzleSet) -> list[int]:
    """Return the number of random solutions for each puzzle, spread evenly over the split."""
    is_mating = puzzles.spec.mating
    total = _POSE_SAMPLES_PER_SPLIT if is_mating else _GRID_SAMPLES_PER_SPLIT
    max_per_puzzle = _POSE_SAMPLES_PER_PUZZLE if is_mating else _GRID_SAMPLES_PER_PUZZLE
    cumulative_counts = np.linspace(0, total, len(puzzles.ground_truths) + 1).round()
    return np.diff(cumulative_counts).clip(max=max_per_puzzle).astype(int).tolist()


def _compute_exact_chance_scores(puzzles: PuzzleSet) -> dict[str, float]:
    """Return the expected PA, AA and SRA of a random solution, averaged over `puzzles`."""
    puzzle_scores = [
        compute_chance_scores(puzzles.spec, len(puzzle.pieces), puzzle.distractors)
        for puzzle in puzzles.ground_truths
    ]
    return {metric: mean(scores[metric] for scores in puzzle_scores) for metric in GRID_METRICS}


def _create_scores(
    puzzle_counts: Sequence[Counts], puzzles: Sequence[Puzzle], chance: dict[str, float]
) -> Scores:
    artwork_ids = [puzzle.group for puzzle in puzzles]
    return Scores(
        puzzles=len(puzzles),
        artworks=len(set(artwork_ids)),
        estimates=estimate_metrics(puzzle_counts, artwork_ids),
        chance=chance,
    )


def _create_puzzle_result(
    puzzle: Puzzle, artwork_label: str, pixel_hash: str, counts_by_rule: CountsByRule
) -> PuzzleResult:
    counts = {
        metric if rule == STRICT_RULE else f"{metric}_{rule}": count
        for rule, rule_counts in counts_by_rule.items()
        for metric, count in rule_counts.items()
    }
    scores = compute_metric_values(counts)
    return PuzzleResult(
        id=puzzle.id,
        artwork=artwork_label,
        pixels=pixel_hash,
        pieces=len(puzzle.pieces),
        scores=scores,
        weights={metric: float(counts[metric].denominator) for metric in scores},
        metadata=get_public_metadata(puzzle),
    )


def _score_departments(
    puzzle_counts: Sequence[Counts], puzzles: Sequence[Puzzle]
) -> dict[str, Scores]:
    """Score each department, largest first. The result is empty if no puzzle has a department."""
    if not any(puzzle.metadata.get("department") for puzzle in puzzles):
        return {}
    rows_by_department = defaultdict(list)
    for row_index, puzzle in enumerate(puzzles):
        department = redact_text(puzzle.metadata.get("department") or "Unknown")
        rows_by_department[department].append(row_index)
    scores = {}
    for department in sorted(
        rows_by_department, key=lambda name: (-len(rows_by_department[name]), name)
    ):
        row_indices = rows_by_department[department]
        scores[department] = _create_scores(
            [puzzle_counts[index] for index in row_indices],
            [puzzles[index] for index in row_indices],
            chance={},
        )
    return scores
