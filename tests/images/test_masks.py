"""Rasterising outlines, and making masks solid."""

import numpy as np
import pytest
import shapely
from scipy.ndimage import gaussian_filter

from gapgen.images.masks import fill_box, rasterise_outlines


@pytest.mark.parametrize("size", [16, 77])
def test_rasterise_sets_the_pixels_whose_centres_are_inside(size):
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    outlines = np.random.default_rng(0).uniform(0.3, 1, (6, 32)) * np.exp(1j * angles)
    outlines[3:] = outlines[3:, ::-1]
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    for outline, mask in zip(outlines, rasterise_outlines(outlines, size), strict=True):
        polygon = shapely.Polygon(np.column_stack([outline.real, outline.imag]))
        left, top, right, bottom = polygon.bounds
        expected = shapely.contains_xy(polygon, left + x * (right - left), top + y * (bottom - top))
        assert np.array_equal(mask, expected)


def test_rasterise_sets_every_pixel_of_a_rectangle():
    rectangle = [0, 3, 3 + 1j, 1j]
    assert rasterise_outlines(np.array([rectangle, rectangle]), 16).all()


def test_fill_box_is_idempotent_and_makes_any_mask_solid(assert_fills_box):
    rng = np.random.default_rng(0)
    masks = [np.zeros((16, 16), bool), np.eye(16, dtype=bool)]
    for _ in range(300):
        noise = gaussian_filter(rng.normal(size=(16, 21)), rng.uniform(0.1, 2))
        masks.append(noise > np.quantile(noise, rng.uniform(0.1, 0.95)))
    for mask in masks:
        original_mask = mask.copy()
        filled_mask = fill_box(mask)
        assert_fills_box(filled_mask)
        assert np.array_equal(mask, original_mask)
        assert np.array_equal(fill_box(filled_mask), filled_mask)


def test_fill_box_extends_a_sharp_tip_by_one_pixel():
    y, x = np.mgrid[-8:9, -8:9]
    diamond = np.abs(x) + np.abs(y) <= 8
    truncated_diamond = diamond.copy()
    truncated_diamond[0] = False
    truncated_diamond[:, -1] = False
    assert np.array_equal(fill_box(truncated_diamond), diamond)
