import pytest

from gapgen.metrics.counts import Count
from gapgen.metrics.intervals import estimate_metrics


def estimate_metric(metric, numerators, artwork_ids):
    puzzle_counts = [{metric: Count(numerator, 1)} for numerator in numerators]
    return estimate_metrics(puzzle_counts, artwork_ids)[metric]


def test_independent_puzzles_get_wilson_interval():
    estimate = estimate_metric("pa", [1] * 300 + [0] * 700, range(1000))
    assert vars(estimate) == pytest.approx({"value": 30, "low": 27.24, "high": 32.91}, abs=0.01)


def test_more_puzzles_from_the_same_artworks_do_not_narrow_the_interval():
    numerators = [1] * 6 + [0] * 14
    artwork_ids = list(range(20))
    original = estimate_metric("pa", numerators, artwork_ids)
    repeated = estimate_metric("pa", numerators * 50, artwork_ids * 50)
    assert vars(repeated) == pytest.approx(vars(original))


def test_zero_successes_have_a_positive_upper_bound():
    estimate = estimate_metric("pa", [0] * 100, range(100))
    assert (estimate.value, estimate.low) == (0, 0)
    assert estimate.high == pytest.approx(3.8, abs=0.1)


def test_error_metric_gets_student_t_interval():
    estimate = estimate_metric("rotation_error", [9, 10, 11], range(3))
    assert estimate.high == pytest.approx(10 + 4.303 / 3**0.5, abs=0.001)


def test_error_metric_of_one_artwork_has_no_upper_bound():
    assert estimate_metric("rotation_error", [9], [0]).high is None
