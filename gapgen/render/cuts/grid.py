"""The grid cut: one mask from a shape model in each cell."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gapgen.credits import get_shapes_credit
from gapgen.recipe import OUTLINE_0_1, REAL_SHAPES_PREFIX, Recipe
from gapgen.render.cuts.layout import Cells
from gapgen.spec import Credit
from gapgen.vae.shapes import load_shapes

_OUTLINE_MODELS = ("outline", OUTLINE_0_1)


@dataclass(frozen=True)
class Grid:
    """The built-in cut `grid`, which samples its masks from the recipe's `shapes`."""

    split: str = "train"
    """The split of the puzzles. Real outlines are partitioned by split; models ignore it."""

    stream_name: ClassVar[str] = "masks"

    def __call__(self, recipe: Recipe, rng: np.random.Generator) -> Cells:
        sampler = load_shapes(recipe.shapes, self.split)
        masks = sampler.sample(rng, recipe.rows * recipe.columns, recipe.piece_size)
        return Cells(recipe, masks, upright=not _is_rotation_invariant(recipe.shapes))

    def credit(self, recipe: Recipe) -> Credit:
        """Return the value of the protocol's `credit`, which here depends on the recipe."""
        return get_shapes_credit(recipe.shapes)

    def is_lifelike(self, recipe: Recipe) -> bool:
        """Return whether validation should require the masks to match real fragments."""
        return recipe.shapes in _OUTLINE_MODELS


def _is_rotation_invariant(shapes: str) -> bool:
    """Return whether a quarter rotation is known to preserve the distribution of the masks."""
    return shapes in (*_OUTLINE_MODELS, "square") or shapes.startswith(REAL_SHAPES_PREFIX)
