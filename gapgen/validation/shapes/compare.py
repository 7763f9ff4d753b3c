"""The comparison of sampled pieces with real fragments, and the checks that are based on it."""

import numpy as np

from gapgen.spec import Spec
from gapgen.validation.reference import (
    MIN_SHAPE_COUNT,
    Reference,
    measure_features_and_descriptors,
)
from gapgen.validation.results import (
    Check,
    Normalisation,
    ReferenceComparison,
    ShapeResults,
    Status,
)
from gapgen.validation.sampling import PieceSample
from gapgen.validation.shapes import statistics
from gapgen.validation.shapes.features import FEATURES, MASK_SIZE

_CHECKED_FEATURES = ("area", "solidity", "circularity")
_MAX_RELATIVE_DIFFERENCE = 0.1
# The number of pieces, and of fragments, that the checks, the classifier and the coverage require.
_MIN_TEST_SAMPLE_SIZE = 20


def get_normalisation(spec: Spec) -> Normalisation:
    """Return how real fragments must be scaled to be comparable with the pieces of `spec`."""
    return "aspect kept" if spec.mating else "stretched"


def compare_shapes(pieces: PieceSample, reference: Reference, spec: Spec) -> ShapeResults | None:
    """Compare `pieces` with `reference` and its subsets. Return None with too few pieces."""
    if len(pieces) < MIN_SHAPE_COUNT:
        return None
    classifier_count = min(len(pieces), len(reference.fragments), statistics.MAX_SAMPLE_SIZE)
    classifier_inputs = None
    if spec.piece_size >= MASK_SIZE and classifier_count >= _MIN_TEST_SAMPLE_SIZE:
        masks = (pieces.get_mask(index) for index in range(classifier_count))
        classifier_inputs = np.array([measure_features_and_descriptors(mask) for mask in masks])
    return ShapeResults(
        pieces=len(pieces),
        normalised=get_normalisation(spec),
        reference=reference.description,
        notes=_list_caveats(spec),
        comparisons=[
            _compare_with_fragment_set(pieces.features, classifier_inputs, fragment_set)
            for fragment_set in (reference, *reference.subsets)
        ],
        components=statistics.fit_pca(pieces.features, reference.features).components,
    )


def check_shapes(shapes: ShapeResults | None, spec: Spec) -> list[Check]:
    """Check the mean of each of `_CHECKED_FEATURES`. Only `spec.lifelike` shapes can fail."""
    checks = []
    for feature_name in _CHECKED_FEATURES:
        status, detail = _evaluate_feature(feature_name, shapes, spec)
        checks.append(Check(name=f"Mean {feature_name} against real", status=status, detail=detail))
    return checks


def _compare_with_fragment_set(
    piece_features: np.ndarray, classifier_inputs: np.ndarray | None, reference: Reference
) -> ReferenceComparison:
    """Compare pieces with one set of fragments.

    Args:
        piece_features: The features of all sampled pieces.
        classifier_inputs: The features and descriptors of a random subset of those pieces, or None
            to omit the classifier and the coverage.
        reference: The fragments.
    """
    auc = None
    extended_auc = None
    coverage = None
    if classifier_inputs is not None:
        classifier_features = classifier_inputs[:, : len(FEATURES)]
        auc = statistics.compute_auc_score(classifier_features, reference.features)
        extended_auc = statistics.compute_auc_score(classifier_inputs, reference.measurements)
        coverage = statistics.compute_coverage_score(piece_features, reference.features)
    return ReferenceComparison(
        name=reference.name,
        fragments=len(reference.fragments),
        features=statistics.compare_features(piece_features, reference.features),
        auc=auc,
        auc_extended=extended_auc,
        coverage=coverage,
    )


def _list_caveats(spec: Spec) -> list[str]:
    caveats = []
    if spec.piece_size < MASK_SIZE:
        caveats.append(
            f"Pieces of {spec.piece_size} px were enlarged to {MASK_SIZE} px, which distorts their "
            "edges. Perimeter, circularity, compactness, vertices and concavities are not "
            "comparable with the reference, and the classifier and coverage are not checked."
        )
    if not spec.mating and spec.rotate == "free":
        caveats.append(
            "Each mask was shrunk to fit its cell at every angle, so area and perimeter are below "
            "those of the reference, and the classifier can tell the two apart by size alone."
        )
    return caveats


def _evaluate_feature(
    feature_name: str, shapes: ShapeResults | None, spec: Spec
) -> tuple[Status, str]:
    """Return the status and the detail of one feature's check against the whole reference."""
    min_size = _MIN_TEST_SAMPLE_SIZE
    if shapes is None or min(shapes.pieces, shapes.comparisons[0].fragments) < min_size:
        return "not checked", f"needs {min_size} pieces and {min_size} real fragments"
    if feature_name == "circularity" and spec.piece_size < MASK_SIZE:
        return "not checked", f"needs pieces of at least {MASK_SIZE} px"
    feature = shapes.comparisons[0].features[FEATURES.index(feature_name)]
    if feature.difference is None or feature.interval is None:
        return "not checked", "the real mean is 0"

    low, high = feature.interval
    detail = f"{feature.difference.value:+.1%}, 99% interval {low:+.1%} to {high:+.1%}"
    if not spec.lifelike:
        return "reported", f"{detail}; only the default shapes, unaltered, are judged"
    is_outside_limit = low > _MAX_RELATIVE_DIFFERENCE or high < -_MAX_RELATIVE_DIFFERENCE
    status: Status = "failed" if is_outside_limit else "passed"
    return status, f"{detail}; limit {_MAX_RELATIVE_DIFFERENCE:.0%}"
