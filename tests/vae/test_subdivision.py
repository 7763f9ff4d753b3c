"""Decomposing a closed curve into the bend angles of its subdivision, and reconstructing it."""

import numpy as np
import pytest
import shapely

from gapgen.vae import subdivision

ANGLES = np.linspace(0, 2 * np.pi, 1024, endpoint=False)


def create_linear_ring(points):
    return shapely.LinearRing(np.column_stack([points.real, points.imag]))


def test_bend_angles_of_a_circle_halve_at_each_level():
    bends_by_stage = subdivision.decompose_curves(np.exp(1j * ANGLES)[:, None], 5)
    for stage_index, bends in enumerate(bends_by_stage):
        level = stage_index // 2
        assert bends == pytest.approx(np.pi / 4 / 2**level, abs=1e-3)


def test_subdivision_reconstructs_a_decomposed_curve():
    radii = 1 + 0.2 * np.cos(3 * ANGLES + 1) + 0.04 * np.sin(11 * ANGLES)
    curve = radii * np.exp(1j * ANGLES)
    bends_by_stage = subdivision.decompose_curves(curve[:, None], 7)

    polygon = subdivision.create_initial_polygons(1)
    for stage, bends in zip(subdivision.get_stages(7), bends_by_stage, strict=True):
        polygon = subdivision.split_edges(polygon, stage, bends)

    reconstruction = curve[0] + polygon[:, 0] * (curve[len(curve) // 2] - curve[0])
    assert len(reconstruction) == 256
    error = shapely.hausdorff_distance(
        create_linear_ring(curve), create_linear_ring(reconstruction)
    )
    assert error < 0.003
