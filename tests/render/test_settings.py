"""The limits of the recipe's rendering settings, and their values in the shipped recipes."""

import pytest

from gapgen import UsageError
from gapgen.recipe import create_recipe, list_shipped_recipes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"erosion": 16.5}, r"erosion.*\b16\b(?!\.5)"),
        ({"erosion": float("nan")}, "erosion"),
        ({"wear": 1.1}, "wear"),
        ({"grid": 3, "missing": 8}, r"missing.*\b7\b"),
        ({"grid": 3, "distractors": 10}, r"distractors.*\b9\b"),
        ({"cut": "fracture", "piece_size": 1024}, "megapixels"),
        ({"pieces": 5}, "pieces.*fracture"),
        ({"pieces": 5, "cut": "fracture", "grid": 3}, "pieces.*grid"),
        ({"pieces": "8-2", "cut": "fracture"}, "range such as"),
        ({"pieces": "2-999", "cut": "fracture"}, "2 to 100"),
        ({"pieces": "2-8", "cut": "fracture", "mean_pieces": 9}, "mean_pieces"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        create_recipe(**settings)


@pytest.mark.parametrize("setting", ["erosion", "wear", "missing", "distractors"])
def test_damage_increases_across_shipped_recipes(setting):
    names = sorted(name for name in list_shipped_recipes() if name.startswith("damage-"))
    values = [getattr(create_recipe(name), setting) for name in names]
    assert len(values) >= 3
    assert values == sorted(values)
    assert values[-1] > values[0]
