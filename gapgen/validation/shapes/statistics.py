"""Two-sample statistics between measurements of pieces and of real fragments.

The `piece_values` and `real_values` arguments have one row for each shape and one column for each
measurement. Every score has a noise floor: the same statistic between two random halves of
`real_values`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from gapgen.validation.results import FeatureComparison, PrincipalComponent, Score
from gapgen.validation.sampling import SEED
from gapgen.validation.shapes.features import FEATURES

MAX_SAMPLE_SIZE = 1000
"""The maximum number of fragments that the classifier and the coverage use."""
FLOOR_SPLIT_COUNT = 100
COVERAGE_NEIGHBOUR_COUNT = 5

_FLOOR_QUANTILE = 0.95
_CONFIDENCE_LEVEL = 0.99
_BOOTSTRAP_RESAMPLE_COUNT = 2000
_BOOTSTRAP_BATCH_SIZE = 50
_FOLD_COUNT = 5
_TREE_COUNT = 50
_COVERAGE_SPLIT_COUNT = 20
_MIN_STD = 1e-9  # a column with a lower standard deviation is constant


class PcaResult(NamedTuple):
    components: list[PrincipalComponent]
    piece_coordinates: np.ndarray
    """The projections on the first two components, with shape (pieces, 2)."""
    real_coordinates: np.ndarray


def compare_features(piece_values: np.ndarray, real_values: np.ndarray) -> list[FeatureComparison]:
    """Compare the distributions of each column. The columns are the `FEATURES`."""
    intervals = _bootstrap_relative_differences(piece_values, real_values)
    distances = _compute_distances(piece_values, real_values)
    split_distances = [
        _compute_distances(first_half, second_half)
        for first_half, second_half in _split_into_halves(real_values, FLOOR_SPLIT_COUNT)
    ]
    floors = np.quantile(np.abs(split_distances), _FLOOR_QUANTILE, axis=0)

    comparisons = []
    for column, name in enumerate(FEATURES):
        difference, ks, wasserstein = (
            Score(value=value, floor=floor)
            for value, floor in zip(distances[:, column], floors[:, column], strict=True)
        )
        interval = tuple(intervals[column])
        has_difference = np.isfinite([difference.value, difference.floor, *interval]).all()
        comparisons.append(
            FeatureComparison(
                name=name,
                mean=piece_values[:, column].mean(),
                sd=piece_values[:, column].std(ddof=1),
                real_mean=real_values[:, column].mean(),
                real_sd=real_values[:, column].std(ddof=1),
                difference=difference if has_difference else None,
                interval=interval if has_difference else None,
                ks=ks,
                wasserstein=wasserstein,
            )
        )
    return comparisons


def compute_ks_statistic(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sample Kolmogorov-Smirnov statistic of two 1D samples.

    `scipy.stats.ks_2samp` always computes a p-value too, which takes most of its time.
    """
    pooled = np.concatenate([first, second])
    return np.abs(_evaluate_ecdf(first, pooled) - _evaluate_ecdf(second, pooled)).max()


def compute_two_sample_auc(first: np.ndarray, second: np.ndarray) -> float:
    """Return the ROC AUC of a cross-validated random forest that separates two sets of rows."""
    rows = np.vstack([first, second])
    labels = np.repeat([0, 1], [len(first), len(second)])
    forest = RandomForestClassifier(_TREE_COUNT, min_samples_leaf=3, random_state=SEED)
    folds = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=SEED)
    probabilities = cross_val_predict(forest, rows, labels, cv=folds, method="predict_proba")
    return float(roc_auc_score(labels, probabilities[:, 1]))


def compute_auc_score(piece_values: np.ndarray, real_values: np.ndarray) -> Score:
    """Return the two-sample AUC for classes of equal size. `piece_values` must be shuffled."""
    real_values = np.random.default_rng(SEED).permutation(real_values)[:MAX_SAMPLE_SIZE]
    class_size = min(len(piece_values), len(real_values))
    first_half, second_half = next(_split_into_halves(real_values, 1))
    return Score(
        value=compute_two_sample_auc(piece_values[:class_size], real_values[:class_size]),
        floor=compute_two_sample_auc(first_half, second_half),
    )


def compute_mean_auc_score(samples: list[np.ndarray], real_values: np.ndarray) -> Score | None:
    """Return the mean two-sample AUC of `samples`, or None if a class has too few rows."""
    min_class_size = min(len(real_values) // 2, *map(len, samples))
    if min_class_size < _FOLD_COUNT:
        return None
    sample_aucs = [compute_two_sample_auc(sample, real_values) for sample in samples]
    floor_aucs = [
        compute_two_sample_auc(first_half, second_half)
        for first_half, second_half in _split_into_halves(real_values, len(samples))
    ]
    return Score(value=np.mean(sample_aucs), floor=np.mean(floor_aucs))


def compute_coverage_score(piece_values: np.ndarray, real_values: np.ndarray) -> Score:
    """Return the fraction of real shapes with a piece no farther than their fifth real neighbour.

    Coverage grows with the number of pieces, so pieces are drawn in sets of the same size as the
    halves that give the floor.
    """
    rng = np.random.default_rng(SEED)
    piece_values, real_values = _standardise_columns(piece_values, real_values)
    set_size = min(len(piece_values), len(real_values) // 2, MAX_SAMPLE_SIZE // 2)
    coverages = []
    for first_half, second_half in _split_into_halves(real_values, _COVERAGE_SPLIT_COUNT):
        targets = first_half[:set_size]
        # Column 0 of the sorted distances is each target's distance to itself.
        radii = np.sort(cdist(targets, targets))[:, COVERAGE_NEIGHBOUR_COUNT]
        drawn_pieces = rng.choice(piece_values, set_size, replace=False)
        coverages.append(
            [
                np.mean(cdist(targets, candidates).min(axis=1) <= radii)
                for candidates in (drawn_pieces, second_half[:set_size])
            ]
        )
    piece_coverage, real_coverage = np.mean(coverages, axis=0)
    return Score(value=piece_coverage, floor=real_coverage)


def fit_pca(piece_values: np.ndarray, real_values: np.ndarray) -> PcaResult:
    """Fit a PCA to the standardised real `FEATURES`, and project both sets."""
    piece_values, real_values = _standardise_columns(piece_values, real_values)
    with np.errstate(invalid="ignore"):  # identical fragments have no variance to explain
        pca = PCA(svd_solver="full").fit(real_values)
    variance_ratios = np.nan_to_num(pca.explained_variance_ratio_)
    components = [
        PrincipalComponent(
            explained=round(variance_ratio, 5), loadings=dict(zip(FEATURES, loadings, strict=True))
        )
        for variance_ratio, loadings in zip(variance_ratios, pca.components_.round(4), strict=True)
    ]
    return PcaResult(
        components,
        piece_coordinates=pca.transform(piece_values)[:, :2],
        real_coordinates=pca.transform(real_values)[:, :2],
    )


def _standardise_columns(
    piece_values: np.ndarray, real_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Standardise both arrays with the column means and standard deviations of `real_values`."""
    means = real_values.mean(axis=0)
    stds = real_values.std(axis=0)
    scales = np.where(stds > _MIN_STD, stds, 1)
    return (piece_values - means) / scales, (real_values - means) / scales


def _split_into_halves(
    values: np.ndarray, split_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `split_count` random splits of the rows of `values`.

    The splits have a separate random generator, so that a floor is the same for every dataset.
    """
    rng = np.random.default_rng(SEED + 1)
    half_size = len(values) // 2
    for _ in range(split_count):
        shuffled_values = rng.permutation(values)
        yield shuffled_values[:half_size], shuffled_values[half_size:]


def _bootstrap_relative_differences(
    piece_values: np.ndarray, real_values: np.ndarray
) -> np.ndarray:
    """Return the confidence interval of each column's relative difference, as (columns, 2)."""
    result = stats.bootstrap(
        (piece_values, real_values),
        _compute_relative_differences,
        n_resamples=_BOOTSTRAP_RESAMPLE_COUNT,
        batch=_BOOTSTRAP_BATCH_SIZE,
        confidence_level=_CONFIDENCE_LEVEL,
        method="percentile",
        rng=np.random.default_rng(SEED),
    )
    return np.transpose(result.confidence_interval)


def _compute_relative_differences(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
    """Return the ratio of the means minus 1, or NaN where the mean of `second` is not positive."""
    second_means = second.mean(axis)
    return first.mean(axis) / np.where(second_means > 0, second_means, np.nan) - 1


def _compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the relative difference, KS statistic and Wasserstein distance, as (3, columns)."""
    column_pairs = list(zip(first.T, second.T, strict=True))
    return np.array(
        [
            _compute_relative_differences(first, second, axis=0),
            [compute_ks_statistic(*pair) for pair in column_pairs],
            [stats.wasserstein_distance(*pair) for pair in column_pairs],
        ]
    )


def _evaluate_ecdf(sample: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the fraction of `sample` that is at most each of `points`."""
    levels = np.linspace(0, 1, len(sample) + 1)
    return levels[np.searchsorted(np.sort(sample), points, side="right")]
