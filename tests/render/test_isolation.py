"""A piece's pixels depend only on the source pixels under its final mask."""

import io
from functools import cache, partial

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

import gapgen
from gapgen.framing import Framing
from gapgen.images.augment import create_augmented_canvas
from gapgen.images.canvas import Canvas
from gapgen.images.decode import Photo
from gapgen.images.scans import read_scan
from gapgen.render.pixels import compute_depth_map
from gapgen.render.renderer import Renderer
from tests.support.factories import encode_image
from tests.support.mosaics import (
    cut_cell_mosaic,
    cut_piece_mosaic,
    cut_source,
    flatten_colours,
    label_canvas,
)

MAX_DITHER = 5  # grey levels, after both quantisations of a free rotation at the highest strength
RECIPES = {
    "grid": {},
    "eroded grid": {"erosion": 6},
    "quarter rotations": {"rotate": "quarter", "erosion": 3},
    "free rotations": {"rotate": "free", "erosion": 3},
    "fracture": {"cut": "fracture"},
    "eroded, rotated fracture": {"cut": "fracture", "erosion": 6, "rotate": "free"},
    "loose fracture": {"cut": "fracture", "pieces": 4, "erosion": 3, "rotate": "free"},
}


@cache
def create_photograph(size):
    """Return a photograph whose values do not overflow when 60 is added."""
    return cv2.resize(data.astronaut(), (size, size), interpolation=cv2.INTER_AREA) // 4 * 3


def measure_distance_to_piece(puzzle, piece_index, framing, source_size):
    """Return each source pixel's distance from a piece's mask, in canvas pixels."""
    labels = label_canvas(puzzle)[: framing.height, : framing.width]
    is_outside = np.ones((framing.height, framing.width), bool)
    is_outside[: labels.shape[0], : labels.shape[1]] = labels != piece_index
    left, top, width, height = framing.get_crop(source_size, source_size)
    distances = np.full((source_size, source_size), np.inf)
    distances[top : top + height, left : left + width] = cv2.resize(
        ndimage.distance_transform_edt(is_outside), (width, height)
    )
    return distances


@pytest.mark.parametrize("is_lossy", [False, True])
@pytest.mark.parametrize("source_size", [30, 56, 100, 128, 300])
@pytest.mark.parametrize("recipe_name", RECIPES)
def test_change_outside_mask_does_not_shift_border_colour(recipe_name, source_size, is_lossy):
    settings = {"piece_size": 64} | RECIPES[recipe_name]
    if "pieces" not in settings:
        settings["grid"] = 2
    pixels = create_photograph(source_size)
    original = cut_source(pixels, is_lossy=is_lossy, **settings)
    framing = Renderer.from_recipe(gapgen.Recipe(**settings)).framing
    for piece_index in (0, 1):
        is_far = measure_distance_to_piece(original, piece_index, framing, source_size) > 6
        changed_pixels = np.where(is_far[..., None], pixels + 60, pixels)
        changed = cut_source(changed_pixels, is_lossy=is_lossy, **settings)
        before = original.pieces[piece_index]
        after = changed.pieces[piece_index]
        depth = compute_depth_map(before[..., 3] > 0)
        is_border = (depth > 0) & (depth <= 5)
        assert np.abs(after[is_border].mean(0) - before[is_border].mean(0)).max() < 0.3
        assert np.abs(changed.pieces.astype(int) - original.pieces).max() > 50


@pytest.mark.parametrize("rotate", ["none", "quarter", "free"])
@pytest.mark.parametrize("source_size", [21, 48, 96, 192, 768])
def test_resampling_does_not_mix_cells(source_size, rotate):
    puzzle = cut_cell_mosaic(0, source_size, grid=3, piece_size=48, shapes="square", rotate=rotate)
    assert np.abs(puzzle.pieces.astype(int) - flatten_colours(puzzle).pieces).max() <= MAX_DITHER


def test_chroma_upsampling_does_not_mix_jpeg_cells():
    colours = np.random.default_rng(0).integers(60, 200, (3, 3, 3), np.uint8)
    mosaic = Image.fromarray(colours).resize((96, 96), Image.Resampling.NEAREST)
    jpeg = Image.open(io.BytesIO(encode_image(mosaic, quality=90)))
    puzzle = gapgen.cut(jpeg, grid=3, piece_size=48, shapes="square")
    assert np.abs(puzzle.pieces.astype(int) - flatten_colours(puzzle).pieces).max() <= 1


@pytest.mark.parametrize("rotate", ["none", "free"])
@pytest.mark.parametrize("source_size", [100, 192, 330])
def test_fractured_mosaic_has_flat_pieces(source_size, rotate):
    """A solver can then score no better than with exactly flat pieces."""
    settings = {"grid": 3, "piece_size": 64, "cut": "fracture", "erosion": 3, "rotate": rotate}
    puzzle = cut_piece_mosaic(0, source_size, **settings)
    assert np.abs(puzzle.pieces.astype(int) - flatten_colours(puzzle).pieces).max() <= MAX_DITHER


def test_seam_scores_at_chance_on_mosaics():
    puzzles = [cut_cell_mosaic(seed, 480) for seed in range(16)]
    assert gapgen.evaluate(puzzles, gapgen.solve(puzzles, "seam", workers=1)).aa <= 6


def test_mend_scores_no_better_on_mosaics_than_with_flat_pieces():
    settings = {"grid": 2, "cut": "fracture", "erosion": 3, "rotate": "free"}
    puzzles = [cut_piece_mosaic(seed, 192, **settings) for seed in range(4)]
    mosaic_score, flat_score = (
        gapgen.evaluate(variant, gapgen.solve(variant, "mend", workers=1)).estimates["q_pos"].value
        for variant in (puzzles, list(map(flatten_colours, puzzles)))
    )
    assert mosaic_score <= flat_score + 5


def test_builds_and_endless_puzzles_do_not_mix_cells(tmp_path):
    (tmp_path / "mosaics").mkdir()
    for seed in range(3):
        colours = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
        mosaic = Image.fromarray(colours).resize((96, 96), Image.Resampling.NEAREST)
        mosaic.save(tmp_path / f"mosaics/{seed}.png")
    settings = {"source": tmp_path / "mosaics", "grid": 3, "piece_size": 48, "splits": "train"}
    dataset = gapgen.build(out=tmp_path / "dataset", workers=1, **settings).path
    for rows in (gapgen.StoredPuzzles(dataset, "train"), gapgen.EndlessPuzzles(**settings)):
        puzzle = gapgen.Puzzle.from_row(rows[0])
        assert np.array_equal(puzzle.pieces, flatten_colours(puzzle).pieces)


def test_imported_fragment_is_independent_of_background_colour(tmp_path):
    alpha = cv2.circle(np.zeros((128, 128), np.uint8), (60, 66), 45, 255, cv2.FILLED)
    pieces = []
    for offset in (0, 60):
        colours = create_photograph(128).copy()
        colours[alpha == 0] += offset
        path = tmp_path / f"{offset}.png"
        Image.fromarray(np.dstack([colours, alpha])).save(path)
        pieces.append(read_scan(partial(path.open, "rb"), path.name).create_piece(0.7, 30))
    assert np.array_equal(*pieces)


def test_training_canvases_have_aligned_cells_and_no_filter():
    photo = Photo(create_photograph(400), 400, 400, is_lossy=True)
    rng = np.random.default_rng(0)
    framing = Framing(384, 384, cell_size=128)
    canvases = [create_augmented_canvas(photo, framing, rng) for _ in range(8)]
    assert all(canvas.is_final and round(128 / canvas.scale) % 16 == 0 for canvas in canvases)


def test_lossless_source_at_canvas_size_is_not_filtered():
    pixels = np.random.default_rng(0).integers(0, 256, (192, 192, 3), np.uint8)
    assert Canvas.from_photo(Photo(pixels, 192, 192), Framing(192, 192)).is_final
    puzzle = cut_source(pixels, grid=3, piece_size=64, cut="fracture")
    assembled = np.asarray(gapgen.assemble(puzzle))
    is_opaque = assembled[..., 3] > 0
    assert np.array_equal(assembled[is_opaque, :3], pixels[is_opaque])
