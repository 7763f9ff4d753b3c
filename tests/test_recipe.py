"""Parsing and validation of recipe settings."""

import pickle

import pytest

from gapgen.errors import UsageError
from gapgen.recipe import Recipe, create_recipe


@pytest.mark.parametrize(
    ("grid", "stored_grid", "shape"),
    [(3, 3, (3, 3)), ("3x3", 3, (3, 3)), ("4 X 6", "4x6", (4, 6)), ((4, 6), "4x6", (4, 6))],
)
def test_grid_is_normalised(grid, stored_grid, shape):
    recipe = create_recipe(grid=grid)
    assert recipe.grid == stored_grid
    assert (recipe.rows, recipe.columns) == shape


@pytest.mark.parametrize(
    ("pieces", "stored_pieces", "piece_range"),
    [("7", 7, (7, 7)), ((7, 7), 7, (7, 7)), ("2 - 8", "2-8", (2, 8)), (0, 0, (25, 25))],
)
def test_pieces_is_normalised(pieces, stored_pieces, piece_range):
    recipe = create_recipe(cut="fracture", pieces=pieces)
    assert recipe.pieces == stored_pieces
    assert recipe.piece_range == piece_range


def test_parsed_layout_is_not_part_of_the_recipes_state():
    recipe = Recipe(grid="4x6")
    assert recipe.piece_range == (24, 24)

    assert recipe.model_copy(update={"grid": 2}).piece_range == (4, 4)
    assert Recipe.model_construct(pieces="2-8").piece_range == (2, 8)
    assert pickle.loads(pickle.dumps(recipe)) == Recipe(grid="4x6")
    assert dict(recipe).keys() == Recipe.model_fields.keys()


def test_every_setting_has_a_description():
    assert [name for name, field in Recipe.model_fields.items() if not field.description] == []


def test_misspelled_keyword_suggests_the_setting():
    with pytest.raises(UsageError, match=r"Did you mean 'grid'\?"):
        create_recipe(gird=3)


def test_misspelled_toml_key_suggests_the_setting(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text("peice-size = 64")
    with pytest.raises(UsageError, match=r"Did you mean 'piece_size'\?"):
        create_recipe(path)


def test_source_sample_is_rejected_if_it_also_names_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample").mkdir()
    with pytest.raises(UsageError, match=r"Pass \./sample"):
        create_recipe(source="sample")
    assert create_recipe(source="./sample").source == str(tmp_path / "sample")
