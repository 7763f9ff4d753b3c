"""Cutting a single in-memory image into a puzzle."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from PIL import Image

from gapgen.errors import UsageError
from gapgen.framing import Framing
from gapgen.images.canvas import Canvas
from gapgen.images.decode import MAX_PIXELS, Photo, convert_to_photo
from gapgen.keywords import RecipeKeywords
from gapgen.puzzle import Puzzle
from gapgen.recipe import (
    REAL_SHAPES_PREFIX,
    RENDER_SETTINGS,
    Recipe,
    create_recipe,
    reject_settings,
)
from gapgen.render.pipeline import render_puzzle
from gapgen.render.recipe_validation import validate_cut_settings
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams, hash_bytes
from gapgen.utils.signatures import document_settings

_CUT_SETTINGS = {*RENDER_SETTINGS, "seed", "grid", "pieces", "mean_pieces", "piece_size", "fit"}


@document_settings(Recipe)
def cut(
    image: Image.Image,
    recipe: Recipe | Path | str | None = None,
    *,
    others: Sequence[Image.Image] = (),
    **settings: Unpack[RecipeKeywords],
) -> Puzzle:
    """Fit an image to the canvas as `build` does, and cut it into a puzzle.

    The result depends only on the pixels and the settings, including `seed`. Settings that select
    artworks, such as `source` and `max_enlarge`, are ignored in `recipe`, so that the recipe of a
    build can be reused. As keyword arguments, they are an error.

    Args:
        image: A PIL image in any mode.
        recipe: A `Recipe`, a TOML file of settings, or the name of a shipped recipe.
        others: The PIL images from which distractors are cut. They are required if `distractors`
            is positive, and must not include `image`.
        **settings: Fields of `Recipe`, which override those of `recipe`.

    Returns:
        The shuffled pieces, as a uint8 RGBA array of shape (pieces, size, size, 4), with their
        ground truth.

    Raises:
        UsageError: A setting is invalid or has no effect, an image is empty, too large or
            unreadable, or `others` is missing.

    Examples:
        >>> import gapgen
        >>> from PIL import Image
        >>> image = Image.radial_gradient("L")
        >>> puzzle = gapgen.cut(image, grid=2, piece_size=32)
        >>> puzzle.pieces.shape, sorted(puzzle.positions.tolist())
        ((4, 32, 32, 4), [0, 1, 2, 3])
    """
    recipe = create_recipe(recipe, **settings)
    unused_names = settings.keys() - _CUT_SETTINGS
    if recipe.shapes.startswith(REAL_SHAPES_PREFIX):
        unused_names.discard("only")  # It selects the split of the real outlines.
    reject_settings(recipe, unused_names, "in gapgen.cut, which selects no images")
    validate_cut_settings(recipe)
    if not isinstance(others, Sequence):
        raise UsageError(f"others must be a list of PIL images, got {type(others).__name__}.")
    if recipe.distractors and (not others or any(other is image for other in others)):
        raise UsageError(
            f"distractors={recipe.distractors} requires other images to cut them from. "
            "Pass others=[...], without the image itself."
        )
    distractor_images = others if recipe.distractors else ()
    _validate_image(image, "image")
    for index, distractor_image in enumerate(distractor_images):
        _validate_image(distractor_image, f"others[{index}]")

    renderer = Renderer.from_recipe(recipe)
    framing = renderer.framing
    photo = _load_photo(image, framing)
    distractor_loaders = [partial(_create_canvas, other, framing) for other in distractor_images]
    streams = RandomStreams(recipe.seed, hash_bytes(photo.pixels.tobytes()))
    puzzle = render_puzzle(Canvas.from_photo(photo, framing), renderer, streams, distractor_loaders)
    return replace(puzzle, spec=renderer.spec)


def _validate_image(image: Image.Image, parameter_name: str) -> None:
    if not isinstance(image, Image.Image):
        raise UsageError(
            f"{parameter_name} must be a PIL image, got {type(image).__name__}. "
            "Open a file with PIL.Image.open."
        )
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UsageError(
            f"{parameter_name} must be non-empty and have at most {MAX_PIXELS // 10**6} "
            f"megapixels, got {image.width} x {image.height} px."
        )


def _create_canvas(image: Image.Image, framing: Framing) -> Canvas:
    return Canvas.from_photo(_load_photo(image, framing), framing)


def _load_photo(image: Image.Image, framing: Framing) -> Photo:
    try:
        image.load()
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot decode the image: {error}") from None
    return convert_to_photo(image, framing.longer_side)
