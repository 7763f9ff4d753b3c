"""Paired significance tests between solvers, with the artwork as the sampling unit."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from gapgen.metrics.result_files import PuzzleResult

SIGNIFICANCE_LEVEL = 0.05

_RESAMPLE_COUNT = 20_000
_BATCH_SIZE = 500  # resamples in memory at a time
_EPSILON = 1e-12
_TIE_TOLERANCE = 1e-9  # relative; sums that differ by less are equal apart from rounding


def compute_artwork_contributions(results: Sequence[PuzzleResult], metric: str) -> np.ndarray:
    """Split the pooled score into one summand per artwork, ordered by artwork ID."""
    _, artwork_indices = np.unique([result.artwork for result in results], return_inverse=True)
    weights = np.array([result.weights.get(metric, 0) for result in results])
    scores = np.array([result.scores.get(metric, 0) for result in results])
    return np.bincount(artwork_indices, scores * weights) / max(weights.sum(), _EPSILON)


def compute_paired_p_value(differences: np.ndarray, resample_count: int = _RESAMPLE_COUNT) -> float:
    """Return the two-sided p-value of a sign-flip test on the sum of `differences`.

    The test is exact if there are at most `resample_count` ways to flip the signs of the non-zero
    differences. Otherwise it uses that many seeded random flips.
    """
    differences = differences[np.abs(differences) > _EPSILON]
    if len(differences) < 2:
        return 1.0  # no flip changes the absolute sum
    extreme_threshold = abs(differences.sum()) * (1 - _TIE_TOLERANCE)
    observed_signs = np.ones(len(differences))
    rng = np.random.default_rng(0)

    def compute_statistic(signs: np.ndarray, axis: int) -> np.ndarray:
        # Clipping turns near-ties into exact ties, as SciPy's own tolerance is much smaller.
        return np.abs(np.inner(signs, differences)).clip(max=extreme_threshold)

    def sample_signs(size: tuple[int, int]) -> np.ndarray:
        return 2 * rng.integers(2, size=size, dtype=bool).view(np.int8) - 1

    options = {"alternative": "greater", "n_resamples": resample_count, "batch": _BATCH_SIZE}
    if 2 ** len(differences) <= resample_count:
        result = stats.permutation_test(
            (observed_signs,), compute_statistic, permutation_type="samples", **options
        )
    else:
        # `permutation_test` samples each sign by shuffling a pair, which is over 10 times slower.
        result = stats.monte_carlo_test(observed_signs, sample_signs, compute_statistic, **options)
    return float(result.pvalue)


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Adjust `p_values` for multiple comparisons by Holm's method, keeping their order."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
