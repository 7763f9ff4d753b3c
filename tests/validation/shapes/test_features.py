import cv2
import numpy as np
import pytest

from gapgen.validation.shapes.features import FEATURES, measure_features
from tests.validation.shapes.masks import (
    CROSS,
    DISK,
    SQUARE,
    X,
    Y,
    create_degenerate_masks,
    create_lobed_disk,
    create_notched_square,
)


def measure_by_name(mask):
    return dict(zip(FEATURES, measure_features(mask), strict=True))


def test_square_has_exact_features():
    area = 128**2
    perimeter = 4 * 127
    assert measure_by_name(SQUARE) == pytest.approx(
        {
            "area": area,
            "perimeter": perimeter,
            "aspect_ratio": 1,
            "solidity": 1,
            "circularity": 4 * np.pi * area / perimeter**2,
            "compactness": perimeter**2 / area,
            "vertices": 4,
            "concavities": 0,
        }
    )


def test_disk_has_analytic_features():
    features = measure_by_name(DISK)
    assert features["area"] == pytest.approx(np.pi * 60**2, rel=0.005)
    # On average, an 8-connected path is 8 (sqrt 2 - 1) / pi times as long as a smooth one.
    assert features["perimeter"] == pytest.approx(2 * 59.5 * 8 * (2**0.5 - 1), rel=0.01)
    assert features["aspect_ratio"] == pytest.approx(1, abs=0.01)
    assert features["solidity"] > 0.98
    assert features["concavities"] == 0


def test_aspect_ratio_is_rotation_invariant():
    rotated_x = 0.8 * X + 0.6 * Y
    rotated_y = 0.8 * Y - 0.6 * X
    features = measure_by_name((np.abs(rotated_x) < 54) & (np.abs(rotated_y) < 18))
    assert features["aspect_ratio"] == pytest.approx(3, rel=0.04)
    assert features["vertices"] == 4


def test_cross_has_analytic_features():
    features = measure_by_name(CROSS)
    contour_area = 2 * 127 * 39 - 39**2
    hull_area = 127**2 - 2 * 44**2
    assert features["area"] == 2 * 128 * 40 - 40**2
    assert features["solidity"] == pytest.approx(contour_area / hull_area, rel=1e-3)
    assert features["vertices"] == 12
    assert features["concavities"] == 4


@pytest.mark.parametrize(("depth", "expected_count"), [(1, 0), (2, 0), (3, 1), (40, 1)])
def test_concavity_must_be_deeper_than_two_pixels(depth, expected_count):
    assert measure_by_name(create_notched_square(depth))["concavities"] == expected_count


@pytest.mark.parametrize("lobe_count", range(5, 12))
def test_concavity_count_matches_opencv(lobe_count):
    mask = create_lobed_disk(lobe_count, amplitude=5)
    [contour], _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    defects = cv2.convexityDefects(contour, cv2.convexHull(contour, returnPoints=False))
    depths = defects[..., 3] / 256  # OpenCV returns fixed-point values
    assert measure_by_name(mask)["concavities"] == (depths > 2).sum() == lobe_count


def test_degenerate_masks_have_finite_features():
    for mask in create_degenerate_masks():
        assert np.isfinite(measure_features(mask)).all()
