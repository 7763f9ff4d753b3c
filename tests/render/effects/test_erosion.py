import numpy as np
import pytest
from scipy import ndimage

from gapgen.render.effects.erosion import erode_mask

SQUARE = np.pad(np.ones((128, 128), bool), 2)
DISC = np.hypot(*np.indices((132, 132)) - 65.5) < 62


def sample_eroded_masks(mask, depth):
    rngs = map(np.random.default_rng, range(20))
    return np.array([erode_mask(mask, depth, 128, rng) for rng in rngs])


@pytest.mark.parametrize("depth", [0.5, 2, 6, 16])
def test_outline_recedes_by_depth_on_average(depth):
    square_depths = 64 - np.sqrt(sample_eroded_masks(SQUARE, depth).sum((1, 2))) / 2
    disc_depths = 62 - np.sqrt(sample_eroded_masks(DISC, depth).sum((1, 2)) / np.pi)
    assert square_depths.mean() == pytest.approx(depth, rel=0.05)
    assert disc_depths.mean() == pytest.approx(depth, rel=0.15)


def test_erosion_is_uneven_along_sides_and_deepest_at_corners():
    is_outline = SQUARE & ~ndimage.binary_erosion(SQUARE)
    masks = sample_eroded_masks(SQUARE, 3)
    depths = np.array([ndimage.distance_transform_edt(~mask) for mask in masks])
    side_depths = depths[:, [2, 129], 30:100]
    corner_depths = depths[:, [2, 2, 129, 129], [2, 129, 2, 129]]
    assert depths[:, is_outline].mean() == pytest.approx(3, rel=0.2)
    assert side_depths.std() > 1
    assert side_depths.max() > 8
    assert corner_depths.mean() > 2.5 * side_depths.mean()


def test_eroding_through_a_neck_leaves_one_component_without_holes():
    dumbbell = SQUARE.copy()
    dumbbell[:62, 60:70] = dumbbell[68:, 60:70] = False
    for mask in sample_eroded_masks(dumbbell, 8):
        assert ndimage.label(mask)[1] == 1
        assert np.array_equal(ndimage.binary_fill_holes(mask), mask)
