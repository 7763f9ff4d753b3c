"""Settings without effect are rejected, and every accepted recipe terminates."""

import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.recipe import Recipe, create_recipe, list_shipped_recipes
from gapgen.render.cuts import fracture, grid_fracture, loose_fracture, wall
from gapgen.render.recipe_validation import validate_recipe


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"cut": "fracture"}, "shapes"),
        ({"cut": fracture.Fracture}, "shapes"),
        ({"source": "sample"}, "catalog"),
        ({"source": "hf:user/name"}, "image_size"),
        ({"source": "met"}, "image_column"),
        ({"source": "images.tar.gz"}, "image_column"),
        ({"source": ["a.jpg"]}, "image_column"),
        ({"source": "mine:Source"}, "image_column"),
        ({"source": "sample"}, "keep_column"),
    ],
)
def test_setting_without_effect_is_rejected_but_stays_readable(settings, name):
    value = {"shapes": "paper", "catalog": "api", "image_size": "web"}.get(name, "photo")
    recipe = create_recipe(**settings, **{name: value})
    with pytest.raises(gapgen.UsageError, match=f"{name}=.*{value}.* has no effect"):
        validate_recipe(recipe)


def test_settings_that_can_have_an_effect_are_accepted():
    recipes = [create_recipe(name, source="sample") for name in list_shipped_recipes()]
    recipes += [
        Recipe(cut="mine:Cut", shapes="paper"),
        Recipe(catalog="api", image_size="web"),
        Recipe(source="table.csv", image_column="photo", keep_column="notes"),
        Recipe(source="hf:user/name", image_column="photo"),
    ]
    assert [validate_recipe(recipe) for recipe in recipes] == [None] * len(recipes)


def test_shapes_need_to_affect_only_one_variant():
    variants = [Recipe(cut=cut, shapes="paper") for cut in ("fracture", "grid")]
    validate_recipe(variants[0], variants)
    with pytest.raises(gapgen.UsageError, match="shapes"):
        validate_recipe(variants[1], variants[:1])


def test_cut_rejects_selection_keywords_and_ignores_them_in_a_recipe():
    image = Image.radial_gradient("L")
    recipe = Recipe(grid=2, piece_size=16, shapes="square")
    with pytest.raises(gapgen.UsageError, match=r"max_enlarge=3\.0 has no effect"):
        gapgen.cut(image, recipe, max_enlarge=3)
    build_recipe = create_recipe(recipe, source="sample", max_enlarge=3)
    assert np.array_equal(gapgen.cut(image, build_recipe).pieces, gapgen.cut(image, recipe).pieces)


@pytest.mark.parametrize("pieces", [100, "2-100"])
def test_infeasible_erosion_is_rejected(pieces):
    with pytest.raises(gapgen.UsageError, match=r"pieces=.*100.*erosion=16 and piece_size=128"):
        validate_recipe(Recipe(cut="fracture", pieces=pieces, erosion=16))


def test_exhausted_attempts_name_the_settings(monkeypatch):
    monkeypatch.setattr(fracture, "_MAX_LOOSE_ATTEMPTS", 1)
    recipe = Recipe(cut="fracture", pieces=100, erosion=16)
    with pytest.raises(gapgen.GapgenError, match="pieces=100, erosion=16"):
        fracture.Fracture()(recipe, np.random.default_rng(0))


def test_extreme_recipes_are_rejected_or_cut_in_few_attempts(monkeypatch):
    monkeypatch.setattr(fracture, "_MAX_LOOSE_ATTEMPTS", 300)
    monkeypatch.setattr(grid_fracture, "_MAX_WALLS", 10)
    monkeypatch.setattr(loose_fracture, "_MAX_WALLS", 10)
    monkeypatch.setattr(wall, "_MAX_SPLIT_ATTEMPTS", 300)
    layouts = [{"pieces": count} for count in (2, 10, 100)] + [{"grid": 2}, {"grid": "2x20"}]
    rejected_count = 0
    for seed, layout in enumerate(layouts):
        rng = np.random.default_rng(seed)
        for piece_size, erosion in [(16, 0), (16, 2), (128, 16)]:
            recipe = Recipe(cut="fracture", piece_size=piece_size, erosion=erosion, **layout)
            try:
                validate_recipe(recipe)
            except gapgen.UsageError:
                rejected_count += 1
            else:
                assert len(fracture.Fracture()(recipe, rng).centers) == recipe.piece_count
    assert rejected_count == 2
