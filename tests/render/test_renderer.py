import numpy as np
import pytest

import gapgen
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams


def test_custom_cut_receives_only_the_unchanged_recipe_and_a_generator():
    recipes = []

    def cut_squares(recipe, rng):
        recipes.append(recipe)
        return gapgen.Cells(recipe, np.ones((4, 16, 16), bool))

    renderer = Renderer.from_recipe(gapgen.Recipe(grid=2, piece_size=16, cut=cut_squares))
    renderer.for_split("test").create_layout(RandomStreams(0, "puzzle"))
    assert recipes == [renderer.recipe]


def test_cut_that_returns_no_layout_is_rejected():
    renderer = Renderer.from_recipe(gapgen.Recipe(cut=lambda recipe, rng: []))
    with pytest.raises(gapgen.UsageError, match=r"gapgen\.Fragments, got list"):
        renderer.create_layout(RandomStreams(0, "puzzle"))
