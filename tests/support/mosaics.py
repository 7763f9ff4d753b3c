"""Puzzles from mosaics, in which each cell or piece has an unrelated flat colour."""

import io
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

import gapgen
from gapgen.images.canvas import Canvas
from gapgen.images.decode import Photo
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from tests.support.cutting import map_pixels_to_canvas
from tests.support.factories import encode_image


def cut_source(pixels, seed=0, is_lossy=False, **settings):
    """Cut source pixels with a layout that depends on `seed` and `settings` alone."""
    renderer = Renderer.from_recipe(gapgen.Recipe(**settings))
    photo = Photo(pixels, pixels.shape[1], pixels.shape[0], is_lossy=is_lossy)
    canvas = Canvas.from_photo(photo, renderer.framing)
    return render_puzzle(canvas, renderer, RandomStreams(seed, "mosaic"))


def label_canvas(puzzle):
    """Return the index of the piece that covers each canvas pixel, or -1."""
    labels = np.full(puzzle.canvas_shape, -1)
    for index in range(len(puzzle.pieces)):
        points = map_pixels_to_canvas(puzzle, index)
        rows = points.imag.astype(int).clip(0, labels.shape[0] - 1)
        columns = points.real.astype(int).clip(0, labels.shape[1] - 1)
        labels[rows, columns] = index
    return labels


def cut_cell_mosaic(seed, source_size, grid=5, is_jpeg=False, **settings):
    """Cut an image of `source_size` px in which each cell has a random colour."""
    colours = np.random.default_rng(seed).integers(0, 256, (grid, grid, 3), np.uint8)
    image = Image.fromarray(colours).resize((source_size,) * 2, Image.Resampling.NEAREST)
    if is_jpeg:
        image = Image.open(io.BytesIO(encode_image(image, quality=90)))
    return replace(gapgen.cut(image, grid=grid, seed=seed, **settings), source_id=str(seed))


def cut_piece_mosaic(seed, source_size, **settings):
    """Give each source pixel the colour of the nearest piece, and cut it as a lossy file."""
    black = np.zeros((source_size, source_size, 3), np.uint8)
    labels = label_canvas(cut_source(black, seed, **settings))
    nearest_indices = ndimage.distance_transform_edt(
        labels < 0, return_distances=False, return_indices=True
    )
    colours = np.random.default_rng(seed).integers(0, 256, (labels.max() + 1, 3), np.uint8)
    mosaic = colours[labels[tuple(nearest_indices)]]
    pixels = cv2.resize(mosaic, black.shape[:2], interpolation=cv2.INTER_NEAREST_EXACT)
    return replace(cut_source(pixels, seed, is_lossy=True, **settings), source_id=str(seed))


def flatten_colours(puzzle):
    """Return the puzzle with each piece filled with its own median colour."""
    pieces = puzzle.pieces.copy()
    for piece in pieces:
        is_opaque = piece[..., 3] > 0
        piece[is_opaque] = np.median(piece[is_opaque], axis=0)
    return replace(puzzle, pieces=pieces)
