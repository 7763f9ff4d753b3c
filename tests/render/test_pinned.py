"""The pixels and labels of a few recipes match pinned arrays, up to the libraries' rounding.

After a change that is meant to alter them, increment `CANVAS_REVISION` and run this file.
"""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import gapgen

PINS_PATH = Path(__file__).with_name("pinned.npz")
RECIPES = {
    "default": {},
    "worn": {"erosion": 2, "wear": 0.5, "rotate": "quarter", "missing": 1, "distractors": 1},
    "paper": {"shapes": "paper", "rotate": "quarter", "fit": "stretch"},
    "free": {"rotate": "free", "erosion": 1},
    "fracture": {"cut": "fracture"},
    "excavated": {"cut": "fracture", "rotate": "free", "erosion": 1, "wear": 0.3, "distractors": 2},
}
LABELS = ("positions", "rotations", "centers")


def render_recipe(recipe_name):
    image = Image.fromarray(data.coffee()).reduce(4)
    distractor_image = Image.fromarray(data.astronaut()).reduce(4)
    settings = {"grid": 3, "piece_size": 32} | RECIPES[recipe_name]
    if "cut" not in settings:
        settings.setdefault("shapes", "outline-0.1")
    return gapgen.cut(image, others=[distractor_image], **settings)


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_recipe_matches_pinned_pixels_and_labels(recipe_name):
    puzzle = render_recipe(recipe_name)
    with np.load(PINS_PATH) as pins:
        for label in LABELS:
            assert getattr(puzzle, label) == pytest.approx(pins[f"{recipe_name} {label}"])
        difference = np.abs(puzzle.pieces.astype(int) - pins[f"{recipe_name} pieces"])
    assert np.mean(difference > 4) < 0.002


if __name__ == "__main__":
    arrays = {
        f"{recipe_name} {column}": getattr(render_recipe(recipe_name), column)
        for recipe_name in RECIPES
        for column in ("pieces", *LABELS)
    }
    np.savez_compressed(PINS_PATH, **arrays)
