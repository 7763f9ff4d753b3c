"""Invariants of every recipe, and the independence of the settings from each other."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gapgen import UsageError
from gapgen.images.canvas import Canvas
from gapgen.recipe import create_recipe
from gapgen.render.pipeline import find_blank_pieces, render_puzzle
from gapgen.render.pixels import compute_depth_map
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from tests.support.cutting import create_canvas_pixels, cut_puzzle, get_masks, map_pixels_to_canvas

deterministic = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@st.composite
def draw_recipe_settings(draw, min_piece_size=16, wear_amounts=(0, 0.05, 1)):
    grid = draw(st.integers(2, 4))
    piece_size = draw(st.integers(min_piece_size, 49))
    return {
        "grid": grid,
        "piece_size": piece_size,
        "shapes": draw(st.sampled_from(["outline", "square"])),
        "cut": draw(st.sampled_from(["grid", "fracture"])),
        "rotate": draw(st.sampled_from(["none", "quarter", "free"])),
        "erosion": draw(st.sampled_from([0, 0.01, 1, piece_size / 8])),
        "wear": draw(st.sampled_from(wear_amounts)),
        "missing": draw(st.integers(0, grid**2 - 2)),
        "distractors": draw(st.integers(0, grid**2)),
    }


def get_upright_pieces_by_cell(puzzle):
    """Return the target pieces in list order, with their quarter rotations undone."""
    return {
        int(cell): np.rot90(piece, -int(rotation // 90))
        for cell, piece, rotation in zip(
            puzzle.positions, puzzle.pieces, puzzle.rotations, strict=True
        )
        if cell >= 0
    }


@deterministic
@given(draw_recipe_settings(), st.integers(0, 10**6))
def test_every_recipe_yields_well_formed_pieces_and_labels(recipe_settings, seed):
    recipe = create_recipe(**recipe_settings)
    puzzle = cut_puzzle(seed, **recipe_settings)
    masks = get_masks(puzzle)
    is_target = puzzle.positions >= 0
    assert puzzle.pieces.shape == (recipe.piece_count, recipe.frame_size, recipe.frame_size, 4)
    assert puzzle.canvas_shape == (recipe.canvas_size,) * 2
    assert np.isin(puzzle.pieces[..., 3], (0, 255)).all()
    assert not puzzle.pieces[~masks].any()
    assert all(ndimage.label(mask)[1] == 1 for mask in masks)
    assert is_target.sum() == recipe.grid**2 - recipe.missing
    assert len(set(puzzle.positions[is_target])) == is_target.sum()
    assert (puzzle.centers[~is_target] == -1).all()
    assert ((puzzle.rotations >= 0) & (puzzle.rotations < 360)).all()
    assert (puzzle.adjacency is None) == (recipe.cut == "grid")


@deterministic
@given(draw_recipe_settings(min_piece_size=32, wear_amounts=(0,)), st.integers(0, 10**6))
def test_pose_maps_each_piece_onto_its_canvas_pixels(recipe_settings, seed):
    recipe = create_recipe(**recipe_settings)
    pixels = create_canvas_pixels(recipe)
    if recipe.rotate != "free":  # without resampling, even white noise must match exactly
        pixels = np.random.default_rng(seed).integers(0, 256, pixels.shape, np.uint8)
    puzzle = cut_puzzle(seed, pixels, **recipe_settings)
    masks = get_masks(puzzle)
    for piece_index in np.flatnonzero(puzzle.positions >= 0):
        colours = puzzle.pieces[piece_index][masks[piece_index], :3]
        points = map_pixels_to_canvas(puzzle, piece_index)
        indices = np.array([points.imag, points.real]) - 0.5
        assert indices.min() > -1 and indices.max() < recipe.canvas_size
        if recipe.rotate == "free":
            expected_channels = [
                ndimage.map_coordinates(channel, indices, order=1, mode="nearest")
                for channel in pixels.astype(float).transpose(2, 0, 1)
            ]
            errors = np.abs(colours - np.transpose(expected_channels))
            # The filters extrapolate near the outline, which flattens a gradient there.
            is_interior = compute_depth_map(masks[piece_index])[masks[piece_index]] > 3
            if is_interior.any():  # erosion can leave a sliver
                assert np.median(errors[is_interior]) < 2
        else:
            assert np.allclose(indices, indices.round())
            assert np.array_equal(colours, pixels[*indices.round().astype(int)])


@pytest.mark.parametrize("cut", ["grid", "fracture"])
def test_rotate_missing_and_distractors_preserve_other_pieces_and_their_order(cut):
    damage = {"cut": cut, "erosion": 2, "wear": 0.6}
    expected_pieces = get_upright_pieces_by_cell(cut_puzzle(**damage))
    puzzle = cut_puzzle(**damage, rotate="quarter", missing=3, distractors=4)
    pieces = get_upright_pieces_by_cell(puzzle)
    assert puzzle.rotations.any()
    assert len(pieces) == 6
    assert list(pieces) == [cell for cell in expected_pieces if cell in pieces]
    for cell, piece in pieces.items():
        assert np.array_equal(piece, expected_pieces[cell])


@pytest.mark.parametrize("cut", ["grid", "fracture"])
def test_erosion_only_removes_pixels_and_wear_only_changes_colours(cut):
    undamaged = cut_puzzle(cut=cut, rotate="free")
    eroded = cut_puzzle(cut=cut, rotate="free", erosion=2)
    worn = cut_puzzle(cut=cut, rotate="free", wear=0.5)
    assert not (get_masks(eroded) & ~get_masks(undamaged)).any()
    is_interior = np.array([compute_depth_map(mask) > 4 for mask in get_masks(eroded)])
    assert np.allclose(eroded.pieces[is_interior], undamaged.pieces[is_interior], rtol=0, atol=5)
    assert np.array_equal(get_masks(worn), get_masks(undamaged))
    for damaged in (eroded, worn):
        assert np.array_equal(damaged.rotations, undamaged.rotations)
        assert np.array_equal(damaged.centers, undamaged.centers)


def test_wear_increases_with_amount_and_differs_between_pieces():
    red = (150, 40, 30)
    pixels = np.full((144, 144, 3), red, np.uint8)
    puzzles = [cut_puzzle(pixels=pixels, shapes="square", wear=wear) for wear in (0, 0.1, 0.5, 1)]
    mean_changes = [np.abs(puzzle.pieces[..., :3] - np.array(red)).mean() for puzzle in puzzles]
    assert mean_changes[0] == 0
    assert all(smaller < larger for smaller, larger in pairwise(mean_changes))
    worn_colours = puzzles[-1].pieces[..., :3]
    assert worn_colours.mean((1, 2)).std(0).max() > 5
    assert (worn_colours.min(-1) > 110).any((1, 2)).all(), "each piece must show bare plaster"
    assert puzzles[-1].blank.all(), "blank must be computed before wear"


def test_find_blank_pieces_matches_rendered_labels():
    pixels = create_canvas_pixels(create_recipe(grid=3, piece_size=48)).copy()
    pixels[:48] = 90
    puzzle = cut_puzzle(pixels=pixels)
    assert np.array_equal(puzzle.blank, puzzle.positions < 3)
    assert np.array_equal(find_blank_pieces(puzzle.pieces), puzzle.blank)


def test_missing_cells_and_distractor_indices_are_uniformly_distributed():
    recipe = create_recipe(grid=2, piece_size=16, shapes="square", missing=1, distractors=2)
    renderer = Renderer.from_recipe(recipe)
    canvas = Canvas(create_canvas_pixels(recipe))
    positions = np.array(
        [
            render_puzzle(
                canvas, renderer, RandomStreams(seed, "puzzle"), [lambda: canvas]
            ).positions
            for seed in range(300)
        ]
    )
    assert np.allclose((positions == -1).mean(0), 2 / 5, atol=0.09)
    assert np.allclose(np.bincount(positions[positions >= 0]) / len(positions), 3 / 4, atol=0.09)


def test_distractors_without_other_images_are_rejected():
    recipe = create_recipe(grid=2, piece_size=16, distractors=1)
    canvas = Canvas(create_canvas_pixels(recipe))
    with pytest.raises(UsageError, match="distractors=1 requires other images"):
        render_puzzle(canvas, Renderer.from_recipe(recipe), RandomStreams(0, "puzzle"))
