"""Fit the loose fracture to real puzzles, and score it on held-out frescoes.

    python -m benchmarks.realism REAL

REAL is a dataset from `gapgen import`. The fit matches means and spreads, through a linear model of
how they depend on the logarithms of the parameters. It prints the cross-validated scores, and then
the parameters that fit all frescoes, which are the shipped ones.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np
from sklearn.model_selection import GroupKFold

from benchmarks.harness import print_table
from gapgen.dataset.puzzle_set import open_puzzles
from gapgen.images.canvas import Canvas
from gapgen.images.fragments import fit_mask
from gapgen.puzzle import Puzzle
from gapgen.recipe import Recipe, create_recipe
from gapgen.render.cuts.fracture import Fracture
from gapgen.render.cuts.fracture_parameters import FractureParameters
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from gapgen.validation.shapes.assemblies import ASSEMBLY_STATISTICS, measure_assembly
from gapgen.validation.shapes.features import FEATURES, MASK_SIZE, measure_features
from gapgen.validation.shapes.statistics import compute_two_sample_auc


class ParameterSearch(NamedTuple):
    initial_value: float
    log_std: float = 0.4
    """The standard deviation of the logarithms of the trial values."""


SEARCH_SPACE = {
    "unit_length": ParameterSearch(0.75, log_std=0.15),
    "unit_length_log_std": ParameterSearch(0.28),
    "split_area_log_std": ParameterSearch(1.4),
    "crack_offset_std": ParameterSearch(0.17),
    "crack_angle_std": ParameterSearch(0.3),
    "contact_exponent": ParameterSearch(3.5),
    "area_exponent": ParameterSearch(1),
    "min_roundness": ParameterSearch(0.54, log_std=0.15),
    "long_wave_slope": ParameterSearch(0.045),
    "short_wave_slope": ParameterSearch(0.075),
    "kink_slope": ParameterSearch(0.1),
    "gap_log_std": ParameterSearch(1),
    "gap_taper_std": ParameterSearch(1),
    "corner_loss": ParameterSearch(6),
    "uneven_erosion": ParameterSearch(0.42),
    "erosion": ParameterSearch(2.9, log_std=0.3),
}
"""The fields of `FractureParameters`, and the recipe's erosion. The initial values were chosen on
half of the frescoes."""

INITIAL_LOG_PARAMETERS = np.log([search.initial_value for search in SEARCH_SPACE.values()])
LOG_STDS = np.array([search.log_std for search in SEARCH_SPACE.values()])
RIDGE_PENALTY = 0.06  # on the distance from INITIAL_LOG_PARAMETERS
ASSEMBLY_MEAN_WEIGHT = 3
ITERATION_COUNT = 2
FOLD_COUNT = 4
DRAW_COUNT = 8
RECIPE = create_recipe("repair", rotate="none", fade=0)
BLANK_CANVAS = Canvas(np.zeros((RECIPE.canvas_size, RECIPE.canvas_size, 3), np.uint8))


class PuzzleMeasurements(NamedTuple):
    assembly_statistics: np.ndarray
    """The puzzle's `ASSEMBLY_STATISTICS`."""
    piece_features: np.ndarray
    """One row for each piece: its `FEATURES`, followed by the logarithm of its area."""

    @property
    def piece_count(self) -> int:
        return len(self.piece_features)


@dataclass
class TrialFracture(Fracture):
    """The loose fracture with trial parameters and a fixed number of pieces."""

    piece_count: int
    parameters: FractureParameters

    def sample_piece_count(self, recipe: Recipe, rng: np.random.Generator) -> int:
        return self.piece_count


def fit_fracture(real: Path, *, trials: int = 456, cross_validate: bool = True) -> None:
    """Cross-validate over frescoes, and then fit the parameters to all of them.

    Args:
        real: The directory of an imported dataset of real puzzles.
        trials: Number of parameter vectors to try in each iteration.
        cross_validate: Print the scores on held-out frescoes before the final fit.
    """
    puzzles = list(open_puzzles(real, "test").read_puzzles())
    real_puzzles = [measure_puzzle(puzzle) for puzzle in puzzles]
    if cross_validate:
        frescoes = [puzzle.group for puzzle in puzzles]
        print_scores(real_puzzles, generate_held_out_draws(real_puzzles, frescoes, trials))
    fitted_values = convert_to_values(fit_log_parameters(real_puzzles, trials, "all"))
    shipped_values = asdict(FractureParameters()) | {"erosion": create_recipe("repair").erosion}
    rows = ((name, value, shipped_values[name]) for name, value in fitted_values.items())
    print_table("Parameter", "Fitted", "Shipped", rows=rows)


def convert_to_values(log_parameters: np.ndarray) -> dict[str, float]:
    """Return the value of each parameter of `SEARCH_SPACE` by name."""
    return dict(zip(SEARCH_SPACE, np.exp(log_parameters).tolist(), strict=True))


def measure_puzzle(puzzle: Puzzle) -> PuzzleMeasurements:
    masks = puzzle.pieces[..., 3] > 0
    piece_features = [
        [*measure_features(fit_mask(mask, MASK_SIZE)), np.log(mask.sum())] for mask in masks
    ]
    assembly_statistics = measure_assembly(puzzle)[1:]  # Element 0 is the piece count.
    return PuzzleMeasurements(assembly_statistics, np.array(piece_features))


def simulate_puzzle(
    log_parameters: np.ndarray, piece_count: int, puzzle_name: str
) -> PuzzleMeasurements:
    """Generate and measure one puzzle. `puzzle_name` seeds its random streams."""
    values = convert_to_values(log_parameters)
    recipe = RECIPE.model_copy(update={"erosion": values.pop("erosion")})
    cut = TrialFracture(piece_count, FractureParameters(**values))
    renderer = Renderer(recipe, cut, effects=())
    return measure_puzzle(render_puzzle(BLANK_CANVAS, renderer, RandomStreams(0, puzzle_name)))


def compute_moments(
    puzzles: Sequence[PuzzleMeasurements], real_puzzles: Sequence[PuzzleMeasurements]
) -> np.ndarray:
    """Return each puzzle's contribution to the means and the mean absolute deviations.

    The measurements are standardised by those of `real_puzzles`. The shape is (puzzles, moments).
    """
    real_assemblies = np.array([puzzle.assembly_statistics for puzzle in real_puzzles])
    real_pieces = np.concatenate([puzzle.piece_features for puzzle in real_puzzles])
    rows = []
    for puzzle in puzzles:
        assembly_scores = _standardise_values(puzzle.assembly_statistics, real_assemblies)
        piece_scores = _standardise_values(puzzle.piece_features, real_pieces)
        relative_piece_count = puzzle.piece_count * len(real_puzzles) / len(real_pieces)
        moments = (
            ASSEMBLY_MEAN_WEIGHT * assembly_scores,
            np.abs(assembly_scores),
            relative_piece_count * piece_scores.mean(0),
            relative_piece_count * np.abs(piece_scores).mean(0),
        )
        rows.append(np.concatenate(moments))
    return np.array(rows)


def fit_log_parameters(
    real_puzzles: Sequence[PuzzleMeasurements], trial_count: int, run_name: str
) -> np.ndarray:
    """Return the log parameters whose moments best match those of `real_puzzles`.

    Each iteration samples `trial_count` parameter vectors around the estimate, regresses the
    moments on all trials so far, and takes a ridge-regularised Gauss-Newton step. `run_name` seeds
    the generated puzzles.
    """
    rng = np.random.default_rng(0)
    piece_counts = np.resize([puzzle.piece_count for puzzle in real_puzzles], trial_count).tolist()
    target_moments = compute_moments(real_puzzles, real_puzzles).mean(0)
    ridge = RIDGE_PENALTY * np.eye(len(SEARCH_SPACE))

    def simulate_moments(parameter_rows: np.ndarray) -> np.ndarray:
        puzzles = [
            simulate_puzzle(log_parameters, piece_count, f"{run_name} {rng.random()}")
            for log_parameters, piece_count in zip(parameter_rows, piece_counts, strict=True)
        ]
        return compute_moments(puzzles, real_puzzles)

    estimate = INITIAL_LOG_PARAMETERS
    parameter_batches = []
    moment_batches = []
    for _ in range(ITERATION_COUNT):
        trials = estimate + LOG_STDS * rng.standard_normal((trial_count, len(estimate)))
        parameter_batches.append(trials)
        moment_batches.append(simulate_moments(trials))
        slopes = _regress_slopes(np.concatenate(parameter_batches), np.concatenate(moment_batches))

        estimate_moments = simulate_moments(np.tile(estimate, (trial_count, 1))).mean(0)
        residuals = target_moments - estimate_moments
        descent_direction = slopes @ residuals - ridge @ (estimate - INITIAL_LOG_PARAMETERS)
        estimate = estimate + np.linalg.solve(slopes @ slopes.T + ridge, descent_direction)
    return estimate


def generate_held_out_draws(
    real_puzzles: Sequence[PuzzleMeasurements], frescoes: Sequence[str], trial_count: int
) -> list[list[PuzzleMeasurements]]:
    """Return `DRAW_COUNT` draws, each with one generated puzzle for each real puzzle.

    A generated puzzle has as many pieces as its real one, and parameters that were fitted without
    that puzzle's fresco.
    """
    log_parameters_by_index = {}
    for train_indices, test_indices in GroupKFold(FOLD_COUNT).split(real_puzzles, groups=frescoes):
        train_puzzles = [real_puzzles[index] for index in train_indices]
        log_parameters = fit_log_parameters(train_puzzles, trial_count, f"fold {test_indices[0]}")
        log_parameters_by_index |= dict.fromkeys(test_indices.tolist(), log_parameters)
    return [
        [
            simulate_puzzle(log_parameters_by_index[index], puzzle.piece_count, f"{index} {draw}")
            for index, puzzle in enumerate(real_puzzles)
        ]
        for draw in range(DRAW_COUNT)
    ]


def print_scores(
    real_puzzles: Sequence[PuzzleMeasurements], draws: Sequence[Sequence[PuzzleMeasurements]]
) -> None:
    """Print the mean assembly statistics, and the AUC of classifying real against generated."""
    real_statistics = np.array([puzzle.assembly_statistics for puzzle in real_puzzles])
    draw_statistics = np.array([[puzzle.assembly_statistics for puzzle in draw] for draw in draws])
    real_means = real_statistics.mean(0).tolist()
    generated_means = draw_statistics.mean((0, 1)).tolist()
    mean_rows = (
        (description, real_mean, generated_mean, f"{generated_mean / real_mean - 1:+.1%}")
        for description, real_mean, generated_mean in zip(
            ASSEMBLY_STATISTICS.values(), real_means, generated_means, strict=True
        )
    )
    print_table("Statistic", "Real", "Generated", "Difference", rows=mean_rows)

    real_features = _stack_shape_features(real_puzzles)
    draw_features = [_stack_shape_features(draw) for draw in draws]
    aucs_by_unit = {
        "puzzles": [compute_two_sample_auc(real_statistics, values) for values in draw_statistics],
        "pieces": [compute_two_sample_auc(real_features, values) for values in draw_features],
    }
    auc_rows = ((unit, np.mean(aucs), np.std(aucs)) for unit, aucs in aucs_by_unit.items())
    print_table("AUC on", "Mean", "SD", rows=auc_rows)


def _standardise_values(values: np.ndarray, reference_rows: np.ndarray) -> np.ndarray:
    return (values - reference_rows.mean(0)) / reference_rows.std(0)


def _regress_slopes(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the least-squares slopes, with shape (input columns, output columns)."""
    return np.linalg.lstsq(inputs - inputs.mean(0), outputs - outputs.mean(0))[0]


def _stack_shape_features(puzzles: Sequence[PuzzleMeasurements]) -> np.ndarray:
    """Return the `FEATURES` of all pieces, without their log areas."""
    return np.concatenate([puzzle.piece_features[:, : len(FEATURES)] for puzzle in puzzles])


if __name__ == "__main__":
    cyclopts.run(fit_fracture)
