"""The layouts that a user-defined cut returns: `Cells` and `Fragments`."""

import numpy as np
import pytest
from shapely import box

import gapgen

RECIPE = gapgen.Recipe(grid=2, piece_size=32)
HALVES = [box(0, 0, 32, 64), box(32, 0, 64, 64)]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (np.ones((3, 32, 32)), r"shape \(4, 32, 32\), got \(3, 32, 32\)"),
        (np.zeros((4, 32, 32)), r"masks\[0\] is empty"),
    ],
)
def test_cells_rejects_invalid_masks(masks, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.Cells(RECIPE, masks)


@pytest.mark.parametrize(
    ("polygons", "options", "message"),
    [
        (HALVES[:1], {}, "at least 2 polygons, got 1"),
        ([HALVES[0], box(40, 0, 41, 1)], {}, r"got 1 for polygons\[1\]"),
        ([HALVES[0], box(32, 0, 65, 64)], {}, "64 x 64 px canvas, got x from 0 to 65"),
        ([HALVES[0], box(10, 0, 64, 64)], {}, "must not overlap"),
        (HALVES, {"adjacency": [True]}, r"adjacency must have shape \(2, 2\)"),
        (HALVES, {"on_grid": True}, "each of the 4 cells, got 2"),
        ([box(x, 0, x + 16, 64) for x in (0, 16, 32, 48)], {"on_grid": True}, "fit a 64 px image"),
    ],
)
def test_fragments_rejects_invalid_arguments(polygons, options, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.Fragments(RECIPE, polygons, **options)


def test_slight_overlap_of_two_fragments_is_not_assigned_to_a_third():
    """The labels of the first two polygons sum to the label of the third."""
    layout = gapgen.Fragments(RECIPE, [box(0, 0, 33, 30), box(32, 0, 64, 30), box(0, 34, 64, 64)])
    areas = [layout.get_mask(piece_index, None).sum() for piece_index in range(3)]
    assert areas[0] + areas[1] == areas[2] == 64 * 30
    assert layout.adjacency.sum(0).tolist() == [1, 1, 0]
