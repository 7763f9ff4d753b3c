import numpy as np
import pytest

from gapgen.validation.shapes.descriptors import DESCRIPTORS, measure_descriptors
from tests.validation.shapes.masks import (
    CROSS,
    DISK,
    SQUARE,
    create_degenerate_masks,
    create_lobed_disk,
    create_notched_square,
)


def measure_by_name(mask):
    return dict(zip(DESCRIPTORS, measure_descriptors(mask), strict=True))


def test_square_has_four_right_angles_and_straight_edges():
    descriptors = measure_by_name(SQUARE)
    assert descriptors["corners"] == 4
    assert descriptors["inner_corners"] == 0
    assert descriptors["corner_angle"] == pytest.approx(90, abs=1)
    assert descriptors["corner_sharpness"] == pytest.approx(1, abs=0.02)
    assert descriptors["turn_median_8px"] == pytest.approx(0, abs=1e-6)
    assert descriptors["run_count_3px"] == 4
    assert descriptors["run_longest_3px"] == 127
    assert descriptors["chip_depth"] == 0
    assert descriptors["notches_5px"] == 0
    assert descriptors["box_contact"] == 1


def test_disk_has_constant_curvature_and_no_corners():
    descriptors = measure_by_name(DISK)
    assert descriptors["turn_median_32px"] == pytest.approx(np.degrees(32 / 63), rel=0.03)
    assert descriptors["corners"] == 0


def test_cross_has_convex_and_concave_corners():
    descriptors = measure_by_name(CROSS)
    assert descriptors["corners"] == 8
    assert descriptors["inner_corners"] == 4


def test_notch_depth_and_area_are_measured():
    descriptors = measure_by_name(create_notched_square(depth=20, width=6))
    assert descriptors["chip_depth"] == 20
    assert descriptors["second_chip_depth"] == 0
    assert descriptors["notches_5px"] == pytest.approx(20 * 6, rel=0.1)


@pytest.mark.parametrize(
    ("lobe_count", "expected_band"),
    [(3, "band_3_3"), (7, "band_6_8"), (12, "band_9_16"), (24, "band_17_32")],
)
def test_band_of_the_lobe_count_has_the_highest_energy(lobe_count, expected_band):
    descriptors = measure_by_name(create_lobed_disk(lobe_count, amplitude=2))
    band_names = [name for name in DESCRIPTORS if name.startswith("band")]
    assert max(band_names, key=descriptors.get) == expected_band


def test_small_lobes_increase_roughness():
    lobed_disk = create_lobed_disk(40, amplitude=1.5)
    assert measure_by_name(lobed_disk)["roughness"] > 2 * measure_by_name(DISK)["roughness"]


def test_degenerate_masks_have_finite_descriptors():
    for mask in create_degenerate_masks():
        assert np.isfinite(measure_descriptors(mask)).all()
