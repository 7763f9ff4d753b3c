"""Metrics as a numerator and a denominator, so that they can be pooled over puzzles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ERROR_METRIC_UNITS = {
    "translation_error": "px",
    "translation_error_mm": "mm",
    "rotation_error": "degrees",
}
"""The unit of each metric for which lower is better. All other metrics are percentages."""


class Count(NamedTuple):
    """A metric before division. A denominator of 0 means that the metric is undefined."""

    numerator: float
    denominator: float


Counts = dict[str, Count]
"""The count of each metric, by metric name."""


def pool_counts(puzzle_counts: Sequence[Counts]) -> Counts:
    """Sum the numerators and the denominators of each metric over puzzles."""
    return {
        metric: Count(*np.sum([counts[metric] for counts in puzzle_counts], axis=0))
        for metric in puzzle_counts[0]
    }


def compute_metric_values(counts: Counts) -> dict[str, float]:
    """Return each defined metric, in percent or in its unit from `ERROR_METRIC_UNITS`."""
    values = {}
    for metric, (numerator, denominator) in counts.items():
        if denominator:
            scale = 1 if metric in ERROR_METRIC_UNITS else 100
            values[metric] = float(numerator / denominator * scale)
    return values
