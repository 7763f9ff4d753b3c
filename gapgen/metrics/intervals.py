"""Metrics pooled over a split, with 95% confidence intervals.

Puzzles that are cut from one artwork are not independent, so the artwork is the sampling unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from gapgen.metrics.counts import ERROR_METRIC_UNITS, Counts

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_MIN_VARIANCE = 1e-12  # a smaller variance is rounding error


@dataclass(frozen=True)
class Estimate:
    """A metric and its 95% confidence interval, in percent or in the unit of an error metric.

    Attributes:
        value: The metric, pooled over puzzles.
        low: The lower bound.
        high: The upper bound. None for an error metric that was measured on a single artwork.
    """

    value: float
    low: float
    high: float | None


class _RatioStatistics(NamedTuple):
    ratio: float
    variance: float
    t_quantile: float


def estimate_metrics(
    puzzle_counts: Sequence[Counts], artwork_ids: Sequence[str]
) -> dict[str, Estimate]:
    """Estimate each metric that is defined for any puzzle. `artwork_ids` has one ID per puzzle."""
    _, artwork_indices = np.unique(artwork_ids, return_inverse=True)
    estimates = {}
    for metric in puzzle_counts[0]:
        metric_counts = [counts[metric] for counts in puzzle_counts]
        numerators = np.bincount(artwork_indices, [count.numerator for count in metric_counts])
        denominators = np.bincount(artwork_indices, [count.denominator for count in metric_counts])
        is_defined = denominators > 0
        if is_defined.any():
            estimator = _estimate_mean if metric in ERROR_METRIC_UNITS else _estimate_percentage
            estimates[metric] = estimator(numerators[is_defined], denominators[is_defined])
    return estimates


def _compute_ratio_statistics(numerators: np.ndarray, denominators: np.ndarray) -> _RatioStatistics:
    """Return the ratio of the sums over artworks, its variance, and Student's t quantile."""
    artwork_count = len(numerators)
    degrees_of_freedom = max(artwork_count - 1, 1)
    ratio = float(numerators.sum() / denominators.sum())
    residual_sum_of_squares = np.square(numerators - ratio * denominators).sum()
    variance = (
        residual_sum_of_squares * artwork_count / degrees_of_freedom / denominators.sum() ** 2
    )
    t_quantile = stats.t.ppf(_UPPER_QUANTILE, degrees_of_freedom)
    return _RatioStatistics(ratio, float(variance), float(t_quantile))


def _estimate_mean(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
    """Return the mean of a non-negative error, with Student's t interval."""
    mean, variance, t_quantile = _compute_ratio_statistics(numerators, denominators)
    if len(numerators) == 1:
        return Estimate(mean, low=0, high=None)
    margin = t_quantile * variance**0.5
    return Estimate(mean, low=max(mean - margin, 0), high=mean + margin)


def _estimate_percentage(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
    """Return a percentage, with Wilson's interval at the effective sample size.

    The effective sample size is the number of independent trials that would have the variance
    that was observed between artworks.
    """
    proportion, variance, t_quantile = _compute_ratio_statistics(numerators, denominators)
    if variance > _MIN_VARIANCE:
        effective_sample_size = proportion * (1 - proportion) / variance
    else:
        effective_sample_size = len(numerators)
    shrinkage = t_quantile**2 / effective_sample_size
    midpoint = proportion + shrinkage / 2
    margin = (shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) ** 0.5
    low = (midpoint - margin) / (1 + shrinkage)
    high = (midpoint + margin) / (1 + shrinkage)
    # Despite rounding, the interval must lie within [0, 1] and contain the proportion.
    return Estimate(
        100 * proportion,
        low=100 * min(max(low, 0), proportion),
        high=100 * max(min(high, 1), proportion),
    )
