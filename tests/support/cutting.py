"""Rendering of puzzles from synthetic images, without a source."""

from functools import partial

import numpy as np

from gapgen.images.canvas import Canvas
from gapgen.recipe import create_recipe
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from tests.support.factories import create_image


def create_canvas_pixels(recipe, seed=0):
    """Return a smooth RGB array with the size of the recipe's canvas."""
    return np.asarray(create_image(seed, (recipe.framing.width, recipe.framing.height)))


def cut_puzzle(seed=0, pixels=None, **settings):
    """Cut `pixels` or a default image, by default into 3 x 3 pieces of 48 px.

    Distractors come from two other images.
    """
    recipe = create_recipe(**{"grid": 3, "piece_size": 48} | settings)

    def create_canvas(image_seed):
        return Canvas(create_canvas_pixels(recipe, image_seed))

    canvas = create_canvas(0) if pixels is None else Canvas(pixels)
    distractor_loaders = [partial(create_canvas, image_seed) for image_seed in (1, 2)]
    streams = RandomStreams(seed, "puzzle")
    return render_puzzle(canvas, Renderer.from_recipe(recipe), streams, distractor_loaders)


def get_masks(puzzle):
    return puzzle.pieces[..., 3] > 0


def map_pixels_to_canvas(puzzle, piece_index):
    """Return the canvas coordinates x + iy of a piece's opaque pixels, from its documented pose."""
    rows, columns = np.nonzero(puzzle.pieces[piece_index, ..., 3])
    half_size = puzzle.pieces.shape[1] / 2
    offsets = (columns + 0.5 - half_size) + 1j * (rows + 0.5 - half_size)
    # With y down, a positive angle rotates clockwise, and so undoes the recorded rotation.
    rotor = np.exp(1j * np.radians(float(puzzle.rotations[piece_index])))
    return offsets * rotor + complex(*puzzle.centers[piece_index])


def create_spec(**settings):
    return Renderer.from_recipe(create_recipe(**settings)).spec
