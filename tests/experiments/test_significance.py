from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from gapgen.experiments.significance import apply_holm_correction, compute_paired_p_value


def test_exact_p_value_counts_ties_despite_rounding():
    differences = np.array([1, 2, 3, -3, 4, -1, 5, 2])
    all_signs = np.array(list(product([-1, 1], repeat=len(differences))))
    expected = np.mean(np.abs(all_signs @ differences) >= differences.sum())
    rounding_errors = np.random.default_rng(0).normal(0, 1e-13, len(differences))
    assert compute_paired_p_value(differences / 9 + rounding_errors) == expected


@pytest.mark.parametrize("differences", [[0, 0, 0], [0, 5, 0]])
def test_fewer_than_two_non_zero_differences_give_p_value_one(differences):
    assert compute_paired_p_value(np.array(differences, float)) == 1


def test_sampled_p_value_is_reproducible_and_matches_the_sign_test():
    differences = np.repeat([1.0, -1.0], [60, 40])
    p_value = compute_paired_p_value(differences)
    assert p_value == pytest.approx(stats.binomtest(60, 100).pvalue, abs=0.005)
    assert compute_paired_p_value(differences) == p_value


def test_holm_correction_is_monotonic_and_keeps_the_order():
    assert apply_holm_correction([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_family_wise_error_rate_is_at_most_five_percent():
    rng = np.random.default_rng(0)
    simulation_count = 200
    artwork_count = 50
    false_positive_count = 0
    for _ in range(simulation_count):
        success_rates = rng.beta(0.5, 0.5, artwork_count)
        puzzle_counts = rng.integers(1, 7, artwork_count)
        equal_solvers = rng.binomial(puzzle_counts, success_rates, (4, artwork_count))
        p_values = [
            compute_paired_p_value(first - second, resample_count=500)
            for first, second in combinations(equal_solvers, 2)
        ]
        if apply_holm_correction(p_values).min() < 0.05:
            false_positive_count += 1
    assert 0 < false_positive_count <= 0.05 * simulation_count
