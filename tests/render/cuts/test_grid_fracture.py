import numpy as np
import pytest
import shapely
from scipy import ndimage

from gapgen.images.fragments import fit_mask, read_fragments
from gapgen.puzzle import compute_cell_centers
from gapgen.render.cuts.grid_fracture import generate_patch
from gapgen.validation.shapes.features import FEATURES, measure_features
from tests.support.cutting import cut_puzzle, get_masks, map_pixels_to_canvas


def touches_border(masks):
    return masks[..., [0, -1], :].any() or masks[..., [0, -1]].any()


@pytest.mark.parametrize(("grid", "piece_size"), [(2, 16), (3, 33), (5, 64), (9, 24)])
@pytest.mark.parametrize("seed", range(3))
def test_pieces_tile_a_region_and_adjacency_matches_pixel_contact(grid, piece_size, seed):
    puzzle = cut_puzzle(seed, cut="fracture", grid=grid, piece_size=piece_size, rotate="quarter")
    canvas_masks = np.zeros((grid**2, *puzzle.canvas_shape), bool)
    for piece_index, mask in enumerate(canvas_masks):
        points = map_pixels_to_canvas(puzzle, piece_index)
        mask[points.imag.astype(int), points.real.astype(int)] = True
    union = canvas_masks.any(0)
    assert canvas_masks.sum() == union.sum(), "pieces must not overlap"
    assert np.array_equal(ndimage.binary_fill_holes(union), union), "pieces must leave no gap"
    assert ndimage.label(union)[1] == 1
    assert not touches_border(union)
    expected_adjacency = [
        canvas_masks[:, ndimage.binary_dilation(mask) & ~mask].any(1) for mask in canvas_masks
    ]
    assert np.array_equal(puzzle.adjacency, expected_adjacency)


def test_adjacency_follows_piece_order_with_missing_pieces_and_distractors():
    complete = cut_puzzle(cut="fracture")
    puzzle = cut_puzzle(cut="fracture", missing=2, distractors=3, erosion=3)
    is_target = puzzle.positions >= 0
    complete_indices = np.argsort(complete.positions)[puzzle.positions[is_target]]
    expected = complete.adjacency[np.ix_(complete_indices, complete_indices)]
    assert np.array_equal(puzzle.adjacency[np.ix_(is_target, is_target)], expected)
    assert not puzzle.adjacency[~is_target].any()
    assert not puzzle.adjacency[:, ~is_target].any()


@pytest.mark.parametrize("rotate", ["none", "free"])
def test_pieces_are_unequal_centred_unclipped_and_near_their_cells(rotate):
    puzzle = cut_puzzle(cut="fracture", grid=6, rotate=rotate)
    masks = get_masks(puzzle)
    areas = masks.sum((1, 2))
    upright_areas = get_masks(cut_puzzle(cut="fracture", grid=6)).sum((1, 2))
    assert areas.max() > 2 * areas.min()
    assert np.allclose(areas, upright_areas, rtol=0.03)
    assert np.allclose([ndimage.center_of_mass(mask) for mask in masks], 47.5, atol=1)
    assert not touches_border(masks)
    assert np.abs(puzzle.centers - compute_cell_centers(puzzle.positions, 6, 48)).mean() < 24


def test_majority_of_junctions_are_t_junctions():
    """At a T-junction, one piece has an angle near 180 degrees. Voronoi cells rarely do."""
    largest_angles = []
    for seed in range(4):
        pieces = generate_patch(np.random.default_rng(seed), 5, 5)
        vertices, piece_indices = shapely.get_coordinates(pieces, return_index=True)
        piece_vertices = np.unique(np.column_stack([vertices.round(6), piece_indices]), axis=0)
        points, piece_counts = np.unique(piece_vertices[:, :2], axis=0, return_counts=True)
        for disc in shapely.buffer(shapely.points(points[piece_counts == 3]), 0.1):
            sector_areas = shapely.area(shapely.intersection(pieces, disc))
            largest_angles.append(360 * sector_areas.max() / disc.area)
    assert np.mean(np.array(largest_angles) > 165) > 0.5


def test_shape_features_are_within_ten_percent_of_real_fragments(real_data):
    real_masks = [mask for _, mask in read_fragments(real_data / "repair/silhouettes")][1::2]
    puzzles = [cut_puzzle(seed, cut="fracture", grid=5, piece_size=128) for seed in range(12)]
    generated_masks = np.concatenate([get_masks(puzzle) for puzzle in puzzles])
    generated_means, real_means = (
        np.mean([measure_features(fit_mask(mask, 128)) for mask in masks], 0)
        for masks in (generated_masks, real_masks)
    )
    for name in ("solidity", "circularity", "aspect_ratio"):
        index = FEATURES.index(name)
        assert generated_means[index] == pytest.approx(real_means[index], rel=0.1)
