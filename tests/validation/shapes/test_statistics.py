import numpy as np
import pytest
from scipy import stats

from gapgen.validation.shapes.statistics import (
    compare_features,
    compute_auc_score,
    compute_coverage_score,
    compute_ks_statistic,
    fit_pca,
)


def draw_features(seed, row_count=200, mean=10):
    """Return eight independent normal features with a standard deviation of 1."""
    return np.random.default_rng(seed).normal(mean, 1, (row_count, 8))


@pytest.mark.parametrize("decimals", [0, 1, 8])
@pytest.mark.parametrize(("first_size", "second_size"), [(2, 2), (31, 32), (300, 64)])
def test_ks_statistic_matches_scipy_with_and_without_ties(first_size, second_size, decimals):
    rng = np.random.default_rng(0)
    first = rng.normal(size=first_size).round(decimals)
    second = rng.normal(size=second_size).round(decimals)
    expected = stats.ks_2samp(first, second, method="asymp").statistic
    assert compute_ks_statistic(first, second) == pytest.approx(expected, abs=1e-12)


def test_each_feature_is_compared_with_its_reference_column():
    piece_values = draw_features(0, 300, mean=11)
    real_values = draw_features(1)
    for column, comparison in enumerate(compare_features(piece_values, real_values)):
        pieces = piece_values[:, column]
        real = real_values[:, column]
        expected_ks = stats.ks_2samp(pieces, real, method="asymp").statistic
        expected_wasserstein = stats.wasserstein_distance(pieces, real)
        expected_difference = pieces.mean() / real.mean() - 1
        assert comparison.ks.value == pytest.approx(expected_ks, rel=1e-4)
        assert comparison.wasserstein.value == pytest.approx(expected_wasserstein, rel=1e-4)
        assert comparison.difference.value == pytest.approx(expected_difference, rel=1e-4)
        assert comparison.sd == pytest.approx(pieces.std(ddof=1), rel=1e-4)


def test_intervals_and_floors_match_asymptotic_formulas():
    comparisons = compare_features(draw_features(0, 800), draw_features(1))
    half_width = np.mean([np.diff(comparison.interval) / 2 for comparison in comparisons])
    difference_floor = np.mean([comparison.difference.floor for comparison in comparisons])
    ks_floor = np.mean([comparison.ks.floor for comparison in comparisons])
    # The critical values are those of the normal distribution at 99% and 95%, and of KS at 95%.
    assert half_width == pytest.approx(2.576 * np.sqrt(1 / 800 + 1 / 200) / 10, rel=0.1)
    assert difference_floor == pytest.approx(1.96 * np.sqrt(2 / 100) / 10, rel=0.15)
    assert ks_floor == pytest.approx(1.36 * np.sqrt(2 / 100), rel=0.15)


@pytest.mark.filterwarnings("ignore:The BCa confidence interval cannot be calculated")
def test_relative_difference_is_none_if_real_mean_is_zero():
    real_values = draw_features(1)
    real_values[:, 7] = 0
    comparison = compare_features(draw_features(0), real_values)[7]
    assert comparison.difference is None
    assert comparison.interval is None
    assert comparison.ks.value == 1


def test_auc_exceeds_chance_only_for_different_distributions():
    real_values = draw_features(1)
    equal_score = compute_auc_score(draw_features(0), real_values)
    shifted_score = compute_auc_score(draw_features(0, mean=11), real_values)
    assert equal_score.value == pytest.approx(0.5, abs=0.08)
    assert shifted_score.value > 0.9
    assert equal_score.floor == shifted_score.floor == pytest.approx(0.5, abs=0.12)


def test_coverage_is_low_only_without_diversity():
    real_values = draw_features(1)
    diverse_score = compute_coverage_score(draw_features(0, 1000), real_values)
    assert diverse_score.value == pytest.approx(diverse_score.floor, abs=0.04)
    assert diverse_score.floor == pytest.approx(1 - 0.5**5, abs=0.03)
    repeated_values = np.repeat(draw_features(0, 3), 300, axis=0)
    assert compute_coverage_score(repeated_values, real_values).value < 0.4


def test_first_principal_component_combines_correlated_features():
    real_values = draw_features(1, 2000)
    real_values[:, 1:4] = real_values[:, :1] * [2, 3, 50]
    pca = fit_pca(real_values[:5], real_values)
    loadings = list(pca.components[0].loadings.values())
    assert pca.components[0].explained == pytest.approx(0.5, abs=0.01)
    assert loadings == pytest.approx([0.5] * 4 + [0] * 4, abs=0.03)
    assert sum(component.explained for component in pca.components) == pytest.approx(1, abs=1e-3)
    assert pca.piece_coordinates == pytest.approx(pca.real_coordinates[:5])
